"""Every method on every episode of every dataset: a loop over the public Lightning classes."""

import gc
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lightning.fabric import Fabric
from tqdm import tqdm

from lira_pl.adapters import list_adapters
from lira_pl.adapters.recipes import Recipe
from lira_pl.callbacks.base import GridCallback
from lira_pl.callbacks.console import ConsoleTable
from lira_pl.callbacks.result_files import ResultFiles
from lira_pl.callbacks.resuming import TimedCheckpoint
from lira_pl.callbacks.series import Series
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.datamodules.few_shot import FewShotDataModule
from lira_pl.errors import LiraError, listed
from lira_pl.experiments.run_config import chosen_recipes, input_paths, resolved_config
from lira_pl.hardware import adapter_device
from lira_pl.modules.checkpoints import CHECKPOINT_KEY
from lira_pl.modules.few_shot import FewShotModule
from lira_pl.modules.processes import episode_trainer, wait_for_all
from lira_pl.modules.scoring import clock
from lira_pl.report.naming import parse_display_names
from lira_pl.report.record import Record
from lira_pl.report.rows import EpisodeKey
from lira_pl.settings.experiments import Evaluation, TrainingRun
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.source import Source

log = logging.getLogger(__name__)

_SECONDS_PER_CHECKPOINT = 5  # Saving takes longer than several epochs of a small adapter.
_SECONDS_PER_COLLECTION = 1.0  # A collection takes longer than a small episode.


class Job(NamedTuple):
    """One method on one episode."""

    recipe: Recipe
    series: Series
    shots: int
    seed: int

    @property
    def key(self) -> EpisodeKey:
        return self.series.config_hash, self.shots, self.seed


class EpisodeGrid:
    """Processes share out the encoding, and then the episodes. The first merges and logs."""

    def __init__(self, settings: Evaluation):
        self.settings, self.recipes = settings, chosen_recipes(settings)
        self.names = parse_display_names(settings.display_names)
        known = {*list_adapters(), *(recipe.name for recipe in self.recipes)}
        # This is no error, since the folder may hold a user's method from an earlier run.
        if unknown := [method for method in self.names if method not in known]:
            log.warning("--display-names: this run has no method called %s.", listed(unknown))
        self.files = ResultFiles(
            settings.out,
            save_predictions=settings.save_predictions,
            save_probabilities=settings.save_probabilities,
            display_names=self.names,
            inputs=input_paths(settings),
        )
        self.files.config = resolved_config(settings, self.recipes)
        self.callbacks: list[GridCallback] = [self.files, ConsoleTable(settings.out, self.names)]

    def run(self, fabric: Fabric) -> None:
        settings, self.fabric, self.device = self.settings, fabric, adapter_device(fabric.device)
        if settings.wandb != "disabled" and fabric.is_global_zero:
            self.callbacks.append(self._dashboard())
        reader = SourceReader.of(settings, accelerator=str(fabric.device))
        # Every dataset is checked before the first is encoded, and let go of once it is done.
        waiting = [self._sampler(reader.open(data)) for data in settings.data]
        while waiting:
            self._run_dataset(waiting.pop(0))
        if fabric.is_global_zero:
            for callback in self.callbacks:
                callback.on_grid_end()
        wait_for_all(fabric)

    def _dashboard(self) -> GridCallback:
        from lira_pl.callbacks.dashboard import Dashboard  # Importing wandb takes a second.
        from lira_pl.callbacks.tracking import Tracker

        settings = self.settings
        tracker = Tracker(
            settings.out, settings.wandb, settings.wandb_project, settings.wandb_entity
        )
        return Dashboard(tracker, with_mistakes=settings.wandb_mistakes, display_names=self.names)

    def _sampler(self, source: Source) -> EpisodeSampler:
        settings = self.settings
        for recipe in self.recipes:
            recipe.require_features(bool(source.encoder_adapter))
        tuned = settings.tuning == "validation" and any(r.kind.tunable for r in self.recipes)
        options = tuned, settings.skip_unreadable, settings.unlabelled
        return EpisodeSampler(source, settings.shots, settings.seeds, *options)

    def _run_dataset(self, sampler: EpisodeSampler) -> None:
        pairs = [(recipe, Series.of(recipe, sampler)) for recipe in self.recipes]
        distinct = {series.config_hash: (recipe, series) for recipe, series in pairs}.values()
        jobs = [
            Job(recipe, series, shots, seed)
            for seed in sampler.seeds  # Outermost, since a seed's support features are read once.
            for recipe, series in distinct
            for shots in sampler.shots
        ]
        if self.settings.force and self.fabric.is_global_zero:
            for job in jobs:  # All at once, so that an interrupted run resumes without the flag.
                self.files.store.path(*job.key).unlink(missing_ok=True)
                (self._checkpoints(job) / "last.ckpt").unlink(missing_ok=True)
        unfinished = self._unfinished(jobs)
        if done := len(jobs) - len(unfinished):
            name = sampler.source.name
            log.info("%s: %d of %d episodes were finished already.", name, done, len(jobs))
        if self.fabric.world_size > 1:
            self._run_share(sampler, [jobs[at] for at in self.fabric.broadcast(unfinished)])
            unfinished = self._unfinished(jobs)  # What did not reach this machine's disk.
        if self.fabric.is_global_zero:
            self._run_jobs(sampler, [jobs[at] for at in unfinished])
            finished = [(series, self._records(series, sampler)) for _, series in distinct]
            for callback in self.callbacks:
                callback.on_dataset_end(sampler, finished)

    def _unfinished(self, jobs: Sequence[Job]) -> list[int]:
        """An episode that `eval` fitted has no loss curve, so `train` runs it again."""
        records = (self.files.finished_record(*job.key) for job in jobs)
        return [
            at
            for at, (job, record) in enumerate(zip(jobs, records, strict=True))
            if not record or (self._trains(job.recipe) and not record.history)
        ]

    def _records(self, series: Series, sampler: EpisodeSampler) -> list[Record]:
        records = []
        for key in [(series.config_hash, k, seed) for k in sampler.shots for seed in sampler.seeds]:
            if not (record := self.files.finished_record(*key)):
                path = self.files.store.path(*key)
                raise LiraError(f"{path} was removed during the run. Run the command again.")
            records.append(record)
        return records

    def _run_share(self, sampler: EpisodeSampler, jobs: Sequence[Job]) -> None:
        rank, ranks = self.fabric.global_rank, self.fabric.world_size
        if jobs:
            sampler.encode_share(rank, ranks)
        wait_for_all(self.fabric)
        self._run_jobs(sampler, jobs[rank::ranks])
        wait_for_all(self.fabric)

    def _run_jobs(self, sampler: EpisodeSampler, jobs: Sequence[Job]) -> None:
        if jobs:
            sampler.setup()
        quiet, collected = not self.fabric.is_global_zero, clock()
        for job in tqdm(jobs, "Episodes", delay=2, mininterval=1, disable=quiet):
            self._run_job(sampler, job)
            # A Trainer and its module refer to each other, so their tensors would pile up.
            if clock() - collected >= _SECONDS_PER_COLLECTION:
                gc.collect()
                collected = clock()

    def _run_job(self, sampler: EpisodeSampler, job: Job) -> None:
        data = FewShotDataModule(sampler, shots=job.shots, seed=job.seed)
        recipe = sampler.recipe_to_run(job.recipe)
        module = FewShotModule(recipe.build(), whole_epoch_steps=True, log_metrics=False)
        if self._trains(recipe):
            folder = self._checkpoints(job)
            saver = TimedCheckpoint(folder, [CHECKPOINT_KEY], _SECONDS_PER_CHECKPOINT)
            trainer = episode_trainer(self.device, [saver], max_epochs=module.adapter.epochs)
            trainer.fit(module, datamodule=data, ckpt_path=saver.resumable, weights_only=True)
            trainer.save_checkpoint(saver.file)
        self.files.series = job.series
        episode_trainer(self.device, [self.files]).test(module, datamodule=data, verbose=False)

    def _checkpoints(self, job: Job) -> Path:
        return self.files.store.path(*job.key, ".checkpoints")

    def _trains(self, recipe: Recipe) -> bool:
        return isinstance(self.settings, TrainingRun) and recipe.is_trainable
