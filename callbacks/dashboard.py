"""W&B runs: one for each dataset, backbone and method, and one that compares them all."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import wandb

from lira_pl.callbacks.base import Finished, GridCallback
from lira_pl.callbacks.tracking import Tracker
from lira_pl.callbacks.wandb_runs import log_comparison, log_method, log_mistakes
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.report.naming import method_name
from lira_pl.report.record import Record
from lira_pl.report.rows import episode_key
from lira_pl.report.study import Study
from lira_pl.sources.source import Source
from lira_pl.storage.atomic import write_text
from lira_pl.storage.hashing import fingerprint


class Dashboard(GridCallback):
    def __init__(
        self,
        tracker: Tracker,
        store: Any = None,  # TRANSITION
        with_mistakes: bool = False,
        display_names: Mapping[str, str] | None = None,
    ):
        self.tracker, self.with_mistakes, self.display_names = tracker, with_mistakes, display_names
        self.records: list[Record] = []
        self.setups: dict[str, dict[str, Any]] = {}

    def on_dataset_end(self, data: EpisodeSampler, finished: Finished) -> None:
        for series, records in finished:
            self.records += records
            self.setups[series.config_hash] = series.setup
            episodes = sorted((r.row["shots"], r.row["seed"], bool(r.history)) for r in records)
            receipt = self._receipt([series.config_hash, episodes, self.with_mistakes])
            if receipt.exists():
                continue  # Running a finished command again must not double its curves.
            columns = series.columns
            group = f"{columns['dataset']}/{columns['backbone']}"
            group += "/unlabelled" if records[0].row["unlabelled"] != "none" else ""
            name = f"{group}/{method_name(columns, self.display_names)}"
            config = series.setup | columns | _shots_and_seeds(records)
            fill = partial(self._fill, data.source, records)
            if self.tracker.mirror(name, columns["method"], config, group, fill, joins_sweep=False):
                write_text(receipt, "")

    def on_grid_end(self) -> None:
        episodes = sorted((*episode_key(r.row), bool(r.history)) for r in self.records)
        receipt = self._receipt(["comparison", episodes, self.display_names or {}])
        # A sweep's agent waits for a run, even if these episodes were finished already.
        if self.records and (self.tracker.sweep_is_waiting or not receipt.exists()):
            study = Study.of(self.records, self.display_names, self.setups)
            config = {
                f"{column}s": list(study.summary[column].unique())
                for column in ("dataset", "backbone", "label")
            }
            config |= _shots_and_seeds(self.records)
            name = f"comparison/{'+'.join(config['datasets'])}"
            fill = partial(log_comparison, study)
            if self.tracker.mirror(name, "comparison", config, "comparison", fill):
                write_text(receipt, "")
        self.tracker.print_sync_command()

    def _receipt(self, what: list[Any]) -> Path:
        """The same online and offline, since an offline run is there to be synced."""
        where = [self.tracker.project, self.tracker.entity]
        return self.tracker.folder / "wandb/finished" / fingerprint([what, where])

    def _fill(self, source: Source, records: Sequence[Record], run: wandb.Run) -> None:
        log_method(records, run)
        if self.with_mistakes:
            log_mistakes(source, records[-1], run)


def _shots_and_seeds(records: Sequence[Record]) -> dict[str, Any]:
    return {
        "shots": sorted({record.row["shots"] for record in records}),
        "seeds": list(dict.fromkeys(record.row["seed"] for record in records)),
    }
