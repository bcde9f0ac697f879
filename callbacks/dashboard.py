"""One W&B run for each dataset, backbone and method, laid out for the default workspace."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import wandb

from lira_pl.callbacks.base import Finished, GridCallback
from lira_pl.callbacks.tracking import Tracker, as_image
from lira_pl.datamodules.episodes import EpisodeDataModule
from lira_pl.report import figures
from lira_pl.report.naming import method_name
from lira_pl.report.store import COLUMNS, METRICS, TIMES, Record, ResultStore
from lira_pl.report.study import Study
from lira_pl.sources.source import Source
from lira_pl.storage.atomic import write_text
from lira_pl.storage.hashing import fingerprint


class Dashboard(GridCallback):
    def __init__(self, tracker: Tracker, store: ResultStore, with_mistakes: bool):
        self.tracker, self.store, self.with_mistakes = tracker, store, with_mistakes

    def on_dataset_end(self, data: EpisodeDataModule, finished: Finished) -> None:
        for series, records in finished:
            columns = series.columns
            receipt = self._receipt(series.config_hash, records)
            if receipt.exists():
                continue  # Running a finished command again must not double its curves.
            group = f"{columns['dataset']}/{columns['backbone']}"
            name = f"{group}/{method_name(columns)}"
            config = series.setup | columns | {"shots": list(data.shots), "seeds": list(data.seeds)}
            fill = partial(self._fill, data.source, records)
            if self.tracker.mirror(name, columns["method"], config, group, fill):
                write_text(receipt, "")

    def on_grid_end(self) -> None:
        self.tracker.print_sync_command()

    def _receipt(self, config_hash: str, records: Sequence[Record]) -> Path:
        """The same online and offline, since an offline run is there to be synced."""
        episodes = sorted(
            (record.row["shots"], record.row["seed"], bool(record.history)) for record in records
        )
        what = [config_hash, episodes, self.with_mistakes]
        where = [self.tracker.project, self.tracker.entity]
        return self.store.folder / "wandb/finished" / fingerprint([what, where])

    def _fill(self, source: Source, records: Sequence[Record], run: wandb.Run) -> None:
        study = Study.of(records)
        names = {metric: metric for metric in METRICS} | {time: f"cost/{time}" for time in TIMES}
        names |= {f"{metric}_se": f"standard_error/{metric}" for metric in METRICS}
        run.define_metric("shots", hidden=True)
        for name in names.values():
            run.define_metric(name, step_metric="shots")
        for row in study.summary.to_dict("records"):
            known = {
                name: row[column] for column, name in names.items() if row[column] == row[column]
            }
            run.log({"shots": row["shots"], **known})
        # These are for sorting runs, which W&B promises only for letters, digits and underscores.
        run.summary.update({f"mean_{m}": study.summary[m].mean() for m in METRICS})
        rows = [[record.row[column] for column in COLUMNS] for record in records]
        drawn = {
            "figures/reliability": figures.reliability_diagrams,
            "figures/risk_coverage": figures.risk_coverage_curves,
        }
        media = {name: as_image(draw(study, study.summary)) for name, draw in drawn.items()}
        run.log({"episodes": wandb.Table(columns=list(COLUMNS), data=rows), **media})
        if all(record.history for record in records):
            _log_training(study, run)
        if self.with_mistakes:
            run.log({"mistakes": _mistakes(source, records[-1])})


def _log_training(study: Study, run: wandb.Run) -> None:
    """The loss and θ against the epoch: a curve for each number of shots, averaged over seeds."""
    run.define_metric("epoch", hidden=True)
    run.define_metric("training/*", step_metric="epoch")
    histories = {k: [r.history for r in seeds.values()] for (_, k), seeds in study.records.items()}
    first = next(iter(histories.values()))[0]
    for epoch, names in enumerate(first):
        means = {
            f"training/{name}_K{k}": sum(history[epoch][name] for history in seeds) / len(seeds)
            for k, seeds in histories.items()
            for name in names
        }
        run.log({"epoch": epoch, **means})


def _mistakes(source: Source, record: Record) -> wandb.Table:
    columns = ["label", "predicted", "confidence"]
    table = wandb.Table(columns=["image", "item", *columns])
    for mistake in record.mistakes:
        picture = source.picture("test", mistake["row"])
        image = picture and wandb.Image(picture.thumbnail(256))
        table.add_data(
            image, source.items["test"][mistake["row"]], *(mistake[column] for column in columns)
        )
    return table
