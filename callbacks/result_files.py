"""The local files, which are the record of a run."""

import csv
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch import Trainer

from lira_pl.callbacks.base import Episode, Finished, GridCallback
from lira_pl.datamodules.episodes import EpisodeDataModule
from lira_pl.metrics import functional
from lira_pl.modules.evaluation import AdapterModule
from lira_pl.report.page import write_report
from lira_pl.report.store import FORMAT_VERSION, Record, ResultStore
from lira_pl.report.study import Study
from lira_pl.storage.atomic import replacing, write_text
from lira_pl.storage.spreadsheets import csv_text, from_text
from lira_pl.storage.yaml_files import write_yaml

_NOT_PERCENT = ("nll", "brier", "aurc")
_PACKAGES = ("lira-pl", "torch", "lightning", "open_clip_torch", "torchmetrics", "numpy", "pillow")
_PREDICTIONS = ".predictions.csv"
_NAMING = ["dataset", "backbone", "method", "shots", "seed"]
_MISTAKES = 8


class ResultFiles(GridCallback):
    def __init__(self, store: ResultStore, config: dict[str, Any], save_predictions: bool):
        """`config` is what run.yaml needs to repeat the run."""
        self.store, self.config, self.save_predictions = store, config, save_predictions
        self.rows: list[dict[str, Any]] = []
        self.items: dict[str, Sequence[str]] = {}  # By hash. Unlike the images, paths can change.
        self.datasets: list[dict[str, Any]] = []
        # With a sweep, the method's name alone does not say whose prediction a row is.
        self.variant = ["variant"] if any(one["variant"] for one in config["methods"]) else []
        store.results([])  # A results.csv that is not ours is refused before the work, not after.

    def is_finished(self, episode: Episode, with_history: bool) -> bool:
        record = self.record(episode)
        if record is None or (with_history and not record.history):
            return False
        return not self.save_predictions or self.store.path(*episode.key, _PREDICTIONS).exists()

    def record(self, episode: Episode) -> Record | None:
        return self.store.load(self.store.path(*episode.key))

    def on_episode_fitted(self, episode: Episode, support_images: int, seconds: float) -> None:
        self.episode = episode
        self.fitted = {"n_support": support_images, "fit_seconds": round(seconds, 6)}

    def on_test_end(self, trainer: Trainer, module: AdapterModule) -> None:  # type: ignore[override]
        episode, seen = self.episode, module.outcomes
        data: EpisodeDataModule = trainer.datamodule  # type: ignore[attr-defined]
        measured = {
            name: round(float(value) * (1 if name in _NOT_PERCENT else 100), 8)
            for name, value in module.metrics.compute().items()
        }
        row = episode.series.columns | self.fitted | measured
        row |= {"shots": episode.shots, "seed": episode.seed, "n_test": len(seen.correct)}
        row["predict_seconds"] = round(module.predict_seconds, 6)
        if self.save_predictions:
            everything = _predictions(data, seen, torch.arange(len(seen.correct)))
            lines = (list(prediction.values()) for prediction in everything)
            write_text(self.store.path(*episode.key, _PREDICTIONS), csv_text(lines))
        wrong = (~seen.correct).nonzero()[:, 0]
        worst = wrong[seen.confidence[wrong].argsort(descending=True, stable=True)[:_MISTAKES]]
        risk = functional.risk_curve(seen.confidence, seen.correct)
        record = Record(
            row,
            functional.reliability(seen.confidence, seen.correct).tolist(),
            risk[(torch.arange(1, 101) * len(risk) - 1) // 100].round(decimals=6).tolist(),
            list(_predictions(data, seen, worst)),
            module.adapter.settings_in_use,
            getattr(module, "history", []),
        )
        self.store.save(record)

    def on_dataset_end(self, data: EpisodeDataModule, finished: Finished) -> None:
        for series, records in finished:
            write_yaml(self.store.series_folder(series.config_hash) / "setup.yaml", series.setup)
            self.items[series.config_hash] = data.source.items["test"]
            self.rows += [record.row for record in records]
        shared = {key: value for key, value in finished[0][0].setup.items() if key != "adapter"}
        hashes = [series.config_hash for series, _ in finished]
        self.datasets.append(shared | {"shots": data.shots, "config_hashes": hashes})
        record = {
            "format_version": FORMAT_VERSION,
            "versions": {package: version(package) for package in _PACKAGES},
            "datasets": self.datasets,
        }
        with FileLock(self.store.folder / ".lock"):  # Another run may be writing here too.
            results = self.store.results(self.rows)
            self.store.write_results(results)
            write_yaml(self.store.folder / "run.yaml", self.config | {"record": record})

    def on_grid_end(self) -> None:
        if self.save_predictions:
            self._join_predictions()
        write_report(Study.read([self.store.folder]), self.store.folder)

    def _join_predictions(self) -> None:
        header = [*_NAMING, "item", "label", "predicted", "confidence", *self.variant]
        with (
            replacing(self.store.folder / "predictions.csv") as draft,
            draft.open("w", encoding="utf-8", newline="") as joined,
        ):
            joined.write(csv_text([header]))
            for row in self.rows:
                path = self.store.path(row["config_hash"], row["shots"], row["seed"], _PREDICTIONS)
                before, after = [row[key] for key in _NAMING], [row[key] for key in self.variant]
                with path.open(encoding="utf-8", newline="") as part:
                    items = self.items[row["config_hash"]]
                    lines = (
                        [items[int(at)], *map(from_text, rest)] for at, *rest in csv.reader(part)
                    )
                    joined.write(csv_text([*before, *line, *after] for line in lines))


def _predictions(
    data: EpisodeDataModule, seen: functional.Outcomes, images: torch.Tensor
) -> Iterator[dict[str, Any]]:
    source, names = data.source, data.source.class_names
    rows = data.test_rows[images.numpy()].tolist()
    for row, predicted, confidence in zip(
        rows, seen.predicted[images].tolist(), seen.confidence[images].tolist(), strict=True
    ):
        yield {
            "row": row,
            "label": names[source.labels["test"][row]],
            "predicted": names[predicted],
            "confidence": confidence,
        }
