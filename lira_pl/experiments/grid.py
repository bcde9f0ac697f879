"""Every method on every episode of every dataset."""

import gc
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lira_pl.adapters import Task
from lira_pl.adapters.constants import recipes
from lira_pl.adapters.lira.fine_tuned import LiraF
from lira_pl.adapters.registry import Recipe
from lira_pl.callbacks.base import Episode, GridCallback, Series
from lira_pl.callbacks.console import ConsoleTable
from lira_pl.callbacks.result_files import ResultFiles
from lira_pl.callbacks.resuming import LastCheckpoint
from lira_pl.datamodules.episodes import EpisodeDataModule
from lira_pl.errors import LiraError, listed
from lira_pl.experiments.identity import is_tuned, resolved_config, series_of
from lira_pl.hardware import adapter_device
from lira_pl.modules.evaluation import AdapterModule, clock
from lira_pl.modules.fine_tuning import FusionModule
from lira_pl.modules.processes import episode_trainer, launch, wait_for_all
from lira_pl.report.store import ResultStore
from lira_pl.settings.experiments import Evaluation, Training
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.source import Source
from lira_pl.storage.outputs import require_writable

log = logging.getLogger(__name__)

_EPOCHS_PER_CHECKPOINT = 50
_SECONDS_PER_COLLECTION = 1.0  # A collection takes longer than a small episode.


class EpisodeGrid:
    """Ranks share out the encoding, then the episodes. Rank 0 merges and logs."""

    def __init__(self, settings: Evaluation):
        self.settings = settings
        self.recipes = _recipes(settings)
        self.fabric = launch(settings.accelerator, settings.devices)
        self.device = adapter_device(self.fabric.device)
        require_writable(settings.out / "results.csv")
        self.store = ResultStore(settings.out)
        config = resolved_config(settings, self.recipes)
        self.files = ResultFiles(self.store, config, settings.save_predictions)
        self.callbacks: list[GridCallback] = [self.files, ConsoleTable(settings.out)]
        if settings.wandb != "disabled" and self.fabric.is_global_zero:
            from lira_pl.callbacks.dashboard import Dashboard  # Importing wandb takes a second.
            from lira_pl.callbacks.tracking import Tracker

            tracker = Tracker(settings, settings.out)
            self.callbacks.append(Dashboard(tracker, self.store, settings.wandb_mistakes))

    def run(self) -> None:
        reader = SourceReader(
            **self.settings.reader_arguments() | {"accelerator": str(self.fabric.device)}
        )
        # Every dataset is checked before the first is encoded, and let go of once it is done.
        waiting = [self._episodes(reader.open(data)) for data in self.settings.data]
        while waiting:
            self._run_dataset(waiting.pop(0))
        if self.fabric.is_global_zero:
            for callback in self.callbacks:
                callback.on_grid_end()
        wait_for_all(self.fabric)

    def _episodes(self, source: Source) -> EpisodeDataModule:
        settings = self.settings
        for recipe in self.recipes:
            recipe.require_features(bool(source.encoder_adapter))
        tuned = any(is_tuned(self.settings, recipe) for recipe in self.recipes)
        return EpisodeDataModule(
            source, settings.shots, settings.seeds, tuned, settings.skip_unreadable
        )

    def _run_dataset(self, data: EpisodeDataModule) -> None:
        source, fabric = data.source, self.fabric
        pairs = [(series_of(self.settings, source, recipe), recipe) for recipe in self.recipes]
        every_series = {series.config_hash: (series, recipe) for series, recipe in pairs}
        jobs = [
            (Episode(series, shots, seed), recipe)
            for seed in data.seeds  # Outermost, since a seed's support features are read once.
            for series, recipe in every_series.values()
            for shots in data.shots
        ]
        rank, ranks = fabric.global_rank, fabric.world_size
        unfinished = self._unfinished(jobs)
        if done := len(jobs) - len(unfinished):
            log.info("%s: %d of %d episodes were finished already.", source.name, done, len(jobs))
        if ranks > 1:
            unfinished = fabric.broadcast(unfinished)
            if unfinished:
                data.encode_share(rank, ranks)
            wait_for_all(fabric)
            self._run_episodes(data, [jobs[index] for index in unfinished[rank::ranks]])
            wait_for_all(fabric)
            if rank == 0:
                unfinished = self._unfinished(jobs)  # What did not reach this machine's disk.
        if rank == 0:
            self._run_episodes(data, [jobs[index] for index in unfinished])
            finished = [(s, list(self._records(s, data))) for s, _ in every_series.values()]
            for callback in self.callbacks:
                callback.on_dataset_end(data, finished)

    def _unfinished(self, jobs: Sequence[tuple[Episode, Recipe]]) -> list[int]:
        return [
            index
            for index, (episode, recipe) in enumerate(jobs)
            if not self.files.is_finished(episode, with_history=self._is_trained(recipe))
        ]

    def _records(self, series: Series, data: EpisodeDataModule) -> Iterator[Any]:
        for shots in data.shots:
            yield from (self.files.record(Episode(series, shots, seed)) for seed in data.seeds)

    def _run_episodes(
        self, data: EpisodeDataModule, jobs: Sequence[tuple[Episode, Recipe]]
    ) -> None:
        if jobs:
            data.setup()
        quiet, collected = not self.fabric.is_global_zero, clock()
        for episode, recipe in tqdm(jobs, "Episodes", delay=2, mininterval=1, disable=quiet):
            self._run_episode(data, episode, recipe)
            # A Trainer and its module refer to each other, so their tensors would pile up.
            if clock() - collected >= _SECONDS_PER_COLLECTION:
                gc.collect()
                collected = clock()

    def _run_episode(self, data: EpisodeDataModule, episode: Episode, recipe: Recipe) -> None:
        task = data.task(episode.shots, episode.seed, self.device)
        checkpoints = self.store.path(*episode.key).with_suffix(".checkpoints")
        start = clock()
        module = self._fit(recipe, task, checkpoints)
        seconds = clock() - start
        for callback in self.callbacks:
            callback.on_episode_fitted(episode, len(task.labels), seconds)
        trainer = episode_trainer(self.device, callbacks=list(self.callbacks))
        trainer.test(module, datamodule=data, verbose=False)

    def _fit(self, recipe: Recipe, task: Task, checkpoints: Path) -> AdapterModule:
        adapter = recipe.build()
        if not (isinstance(adapter, LiraF) and self._is_trained(recipe)):
            adapter.fit(task if is_tuned(self.settings, recipe) else replace(task, validation=None))
            return AdapterModule(adapter, task.classes)
        module = FusionModule(adapter, task)
        saver = LastCheckpoint(checkpoints, every_n_epochs=_EPOCHS_PER_CHECKPOINT)
        trainer = episode_trainer(
            self.device, max_epochs=adapter.epochs, callbacks=[saver], enable_checkpointing=True
        )
        trainer.fit(module, ckpt_path=saver.resumable, weights_only=True)
        trainer.save_checkpoint(saver.file)
        return module

    def _is_trained(self, recipe: Recipe) -> bool:
        return isinstance(self.settings, Training) and issubclass(recipe.kind, LiraF)


def _recipes(settings: Evaluation) -> list[Recipe]:
    chosen = recipes(settings.methods, settings.constants)
    if settings.constants:
        takers = dict.fromkeys(recipe.name for recipe in chosen if recipe.constants)
        log.warning("--constants applies to: %s.", listed(takers) or "none of these methods")
    for recipe in chosen if settings.tuning == "validation" else ():
        if searched := recipe.changed & set(getattr(recipe.kind, "validation_grid", ())):
            raise LiraError(
                f"--tuning validation would replace {recipe.name}'s {listed(sorted(searched))}. "
                "Leave out the one or the other."
            )
    if settings.encoder_adapter and not any(recipe.build().needs_adapted for recipe in chosen):
        # It was given to be used, so each method that can use it runs both ways.
        if not (adapted := [one for recipe in chosen if (one := recipe.on_adapted_features())]):
            raise LiraError("None of these methods can use --encoder-adapter. Add tip++ or lira.")
        chosen += adapted
    return chosen
