"""Every method on every episode of every dataset: a loop over the public Lightning classes."""

import gc
import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
from lira_pl.datamodules.query_sets import open_targets
from lira_pl.errors import LiraError, listed
from lira_pl.experiments.forecast import TimeForecast
from lira_pl.experiments.jobs import Job, shared_out
from lira_pl.experiments.run_config import chosen_recipes, input_paths, resolved_config
from lira_pl.hardware import adapter_device
from lira_pl.modules.checkpoints import CHECKPOINT_KEY
from lira_pl.modules.few_shot import FewShotModule
from lira_pl.modules.measuring import module_options
from lira_pl.modules.processes import episode_trainer, wait_for_all
from lira_pl.modules.scoring import clock
from lira_pl.report.choosing import require_objective
from lira_pl.report.measures import describe
from lira_pl.report.naming import parse_display_names
from lira_pl.report.record import Record
from lira_pl.report.rows import VALIDATION
from lira_pl.settings.experiments import Evaluation, SupportOptions, TrainingRun
from lira_pl.sources.opening import SourceReader

log = logging.getLogger(__name__)

_SECONDS_PER_CHECKPOINT = 5  # Saving takes longer than several epochs of a small adapter.
_SECONDS_PER_COLLECTION = 1.0  # A collection takes longer than a small episode.


class EpisodeGrid:
    """Processes share out the encoding, and then the episodes. The first merges and logs."""

    def __init__(self, settings: Evaluation):
        self.settings, self.recipes = settings, chosen_recipes(settings)
        self.options = module_options(settings)
        self.scorings = [FewShotModule("zero-shot", **one).scoring_identity for one in self.options]
        self._check_objective()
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
            objective=settings.objective,
            inputs=input_paths(settings),
        )
        self.files.config = resolved_config(settings, self.recipes)
        console = ConsoleTable(settings.out, self.names, settings.objective)
        self.callbacks: list[GridCallback] = [self.files, console]

    def _check_objective(self) -> None:
        if self.settings.objective:
            options = FewShotModule("zero-shot", **self.options[0]).options
            measures = {name: describe(name) for name in options.built_in_columns}
            measures |= {one.name: describe(one.name, one.identity) for one in options.metrics}
            require_objective(self.settings.objective, measures)

    def run(self, fabric: Fabric) -> None:
        settings, self.fabric, self.device = self.settings, fabric, adapter_device(fabric.device)
        if settings.wandb != "disabled" and fabric.is_global_zero:
            self.callbacks.append(self._dashboard())
        reader = SourceReader.of(settings, accelerator=str(fabric.device))
        # Every dataset is checked before the first is encoded, and let go of once it is done.
        waiting = [self._sampler(reader, data) for data in settings.data]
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
        return Dashboard(
            tracker,
            with_mistakes=settings.wandb_mistakes,
            display_names=self.names,
            objective=settings.objective,
        )

    def _sampler(self, reader: SourceReader, data: str) -> EpisodeSampler:
        settings, source = self.settings, reader.open(data)
        for recipe in self.recipes:
            recipe.require_features(bool(source.encoder_adapter))
        tuned = settings.tuning == "validation" and any(r.kind.tunable for r in self.recipes)
        options = tuned, settings.skip_unreadable, settings.unlabelled
        if "val" not in source.labels and (choosing := self._choosing()):
            message = f"{source.name} has no validation split on which to choose a setting"
            if settings.objective:
                raise LiraError(f"{message}. Add one, or leave out --objective.")
            log.warning("%s of %s. Do not choose by the test figures.", message, listed(choosing))
        support = SupportOptions.of(settings)
        targets = open_targets(source, data, settings.test_data or ())
        sampler = EpisodeSampler(source, settings.shots, settings.seeds, *options, support, targets)
        for recipe in self.recipes:
            sampler.require_raw_inputs(recipe.kind)
        return sampler

    def _choosing(self) -> list[str]:
        """The methods to score on validation: those with several settings, or a sweep's trial."""
        always = self.settings.objective or os.environ.get("WANDB_SWEEP_ID")
        variants = Counter(recipe.name for recipe in self.recipes)
        return [name for name in variants if always or variants[name] > 1]

    def _run_dataset(self, sampler: EpisodeSampler) -> None:
        choosing = self._choosing() if "val" in sampler.query_sets else []
        distinct = {}
        for recipe in self.recipes:
            for options, scoring in zip(self.options, self.scorings, strict=True):
                each = Series.each_of(recipe, sampler, scoring)
                distinct[each[0].config_hash] = recipe, options, each, recipe.name in choosing
        jobs = [
            Job(*method, shots, seed)
            for seed in sampler.seeds  # Outermost, since a seed's support features are read once.
            for method in distinct.values()
            for shots in sampler.shots
        ]
        if self.settings.force and self.fabric.is_global_zero:
            for job in jobs:  # All at once, so that an interrupted run resumes without the flag.
                for key in job.keys:
                    self.files.store.path(*key).unlink(missing_ok=True)
                (self._checkpoints(job) / "last.ckpt").unlink(missing_ok=True)
        unfinished = self._unfinished(jobs)
        if done := len(jobs) - len(unfinished):
            name = sampler.source.name
            log.info("%s: %d of %d episodes were finished already.", name, done, len(jobs))
        if self.fabric.world_size > 1:
            self._run_share(sampler, [jobs[at] for at in self.fabric.broadcast(unfinished)])
            unfinished = self._unfinished(jobs)  # What did not reach this machine's disk.
        if self.fabric.is_global_zero:
            self._run_jobs(sampler, [[jobs[at] for at in unfinished]])
            every = [series for _, _, each, _ in distinct.values() for series in each]
            finished = [(series, self._records(series, sampler)) for series in every]
            for callback in self.callbacks:
                callback.on_dataset_end(sampler, finished)

    def _unfinished(self, jobs: Sequence[Job]) -> list[int]:
        return [at for at, job in enumerate(jobs) if not self._is_finished(job)]

    def _is_finished(self, job: Job) -> bool:
        """An episode that `eval` fitted has no loss curve, so `train` runs it again."""
        return all(
            (record := self.files.finished_record(*key))
            and (record.history or not self._trains(job.recipe))
            and (f"{VALIDATION}nll" in record.row or not job.validates)
            for key in job.keys
        )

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
            sampler.encode_share(rank, ranks, _splits(jobs))
        wait_for_all(self.fabric)
        self._run_jobs(sampler, shared_out(jobs, ranks))
        wait_for_all(self.fabric)

    def _run_jobs(self, sampler: EpisodeSampler, shares: Sequence[Sequence[Job]]) -> None:
        """`shares` has the jobs of each process."""
        if self.fabric.is_global_zero:  # First, since its trial step shows an unfit backbone.
            forecast = TimeForecast(sampler, self.device)
            for rank, share in enumerate(shares):
                for job in share:
                    forecast.add(job, rank)
            forecast.announce()
        if jobs := shares[self.fabric.global_rank]:
            sampler.setup(_splits(jobs))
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
        module = FewShotModule(
            recipe.build(), whole_epoch_steps=True, log_metrics=False, **job.options
        )
        if self._trains(recipe):
            folder = self._checkpoints(job)
            saver = TimedCheckpoint(folder, [CHECKPOINT_KEY], _SECONDS_PER_CHECKPOINT)
            adapter: Any = module.adapter
            epochs = adapter.epochs_for(data.task())
            trainer = episode_trainer(self.device, [saver], max_epochs=epochs)
            trainer.fit(module, datamodule=data, ckpt_path=saver.resumable, weights_only=True)
            trainer.save_checkpoint(saver.file)
        if job.validates:
            trainer = episode_trainer(self.device, [], limit_val_batches=None)
            trainer.validate(module, datamodule=data, verbose=False)
        self.files.series = job.series
        episode_trainer(self.device, [self.files]).test(module, datamodule=data, verbose=False)

    def _checkpoints(self, job: Job) -> Path:
        return self.files.store.path(*job.keys[0], ".checkpoints")

    def _trains(self, recipe: Recipe) -> bool:
        return isinstance(self.settings, TrainingRun) and recipe.is_trainable


def _splits(jobs: Sequence[Job]) -> list[str]:
    return sorted({split for job in jobs for split in job.splits})
