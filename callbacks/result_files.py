"""The local files, which are the record of a run."""

import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lira_pl.callbacks.base import Finished, GridCallback
from lira_pl.callbacks.series import Series
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.modules.few_shot import FewShotModule
from lira_pl.report import predictions
from lira_pl.report.page import write_report
from lira_pl.report.predictions import PREDICTIONS, PROBABILITIES
from lira_pl.report.record import Record
from lira_pl.report.rows import EpisodeKey, episode_key
from lira_pl.report.store import FORMAT_VERSION, ResultStore, claim_results_folder
from lira_pl.report.study import Study
from lira_pl.sources.items import Items
from lira_pl.storage.outputs import Inputs
from lira_pl.storage.yaml_files import write_yaml

_PACKAGES = ("lira-pl", "torch", "lightning", "open_clip_torch", "torchmetrics", "numpy", "pillow")


class ResultFiles(GridCallback):
    """Adds each tested episode to the folder `out`, in the files that `lira eval` writes.

    The folder is refused at once if those files would replace someone else's, or one of `inputs`.
    """

    def __init__(
        self,
        out: str | os.PathLike,
        *,
        save_predictions: bool = False,
        save_probabilities: bool = False,
        display_names: Mapping[str, str] | None = None,
        objective: str | None = None,
        inputs: Inputs = (),
    ):
        self.store = ResultStore(Path(out).expanduser())
        claim_results_folder(self.store.folder, inputs)
        self.save_predictions = save_predictions or save_probabilities
        self.save_probabilities, self.display_names = save_probabilities, display_names
        self.objective = objective
        self.config: dict[str, Any] | None = None  # What run.yaml needs to repeat a command.
        self._rows: dict[EpisodeKey, dict[str, Any]] = {}
        self._items: dict[str, Items] = {}  # By hash, since paths can change.
        self._datasets: list[dict[str, Any]] = []
        self._probabilities: dict[int, list[Tensor]] = {}  # By dataloader.

    def finished_record(self, config_hash: str, shots: int, seed: int) -> Record | None:
        """The episode's record, if it is there with every file that was asked for."""
        key = config_hash, shots, seed
        wanted = [PREDICTIONS] * self.save_predictions + [PROBABILITIES] * self.save_probabilities
        if all(self.store.path(*key, suffix).exists() for suffix in wanted):
            return self.store.load(self.store.path(*key))
        return None

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._probabilities = {}

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self.save_probabilities:
            self._probabilities.setdefault(dataloader_idx, []).append(outputs.softmax(1).cpu())

    def on_episode_end(self, series: Series, record: Record, module: FewShotModule) -> None:
        queries, (_, outcomes) = series.queries, module.tested[series.index]
        for suffix in (PREDICTIONS, PROBABILITIES):  # An earlier run's would not match this record.
            self.store.path(*episode_key(record.row), suffix).unlink(missing_ok=True)
        if self.save_predictions:
            predictions.save_predictions(self.store, record, outcomes, queries.rows)
        if self.save_probabilities:
            items = [queries.source.splits["test"].paths[row] for row in queries.rows]
            every_batch, labels = torch.cat(self._probabilities[series.index]), outcomes.label
            predictions.save_probabilities(self.store, record, every_batch, labels, items)
        self.store.save(record)

    def on_dataset_end(self, data: EpisodeSampler, finished: Finished) -> None:
        for series, records in finished:
            test = series.queries.source.splits["test"]
            self.store.write_setups({series.config_hash: series.setup})
            self._items[series.config_hash] = Items(test.paths, test.labels, columns=test.columns)
            self._rows |= {episode_key(record.row): record.row for record in records}
        shared = {key: value for key, value in finished[0][0].setup.items() if key != "adapter"}
        hashes = [series.config_hash for series, _ in finished]
        self._datasets.append(shared | {"shots": data.shots, "config_hashes": hashes})
        with self._lock():
            self.store.write_results(self.store.results(self._rows.values()))
            if self.config:
                write_yaml(self.store.folder / "run.yaml", self.config | {"record": self._run()})

    def _run(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "versions": {package: version(package) for package in _PACKAGES},
            "datasets": self._datasets,
        }

    def on_grid_end(self) -> None:
        with self._lock():
            if self.save_predictions:
                predictions.join_predictions(self.store, list(self._rows.values()), self._items)
            study = Study.read([self.store.folder], self.display_names)
            write_report(study, self.store.folder, objective=self.objective)

    def _lock(self) -> FileLock:
        """Another run may be writing in this folder too."""
        return FileLock(self.store.folder / ".lock")
