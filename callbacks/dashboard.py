"""W&B runs: one for each dataset, backbone and method, and one that compares them all."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import wandb
from lightning.pytorch import LightningModule, Trainer

from lira_pl.callbacks.base import Finished, GridCallback
from lira_pl.callbacks.tracking import Tracker
from lira_pl.callbacks.wandb_runs import log_comparison, log_method, log_mistakes
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.report.naming import method_name, protocol_words
from lira_pl.report.record import Record
from lira_pl.report.rows import EpisodeKey, episode_key
from lira_pl.report.study import Study
from lira_pl.sources.source import Source
from lira_pl.storage.atomic import write_text
from lira_pl.storage.hashing import fingerprint


class Dashboard(GridCallback):
    """Under your own Trainer each `test` is a run, and `compare()` overlays all those so far."""

    def __init__(
        self,
        tracker: Tracker,
        *,
        with_mistakes: bool = False,
        display_names: Mapping[str, str] | None = None,
        objective: str | None = None,
    ):
        self.objective = objective
        self.tracker, self.with_mistakes, self.display_names = tracker, with_mistakes, display_names
        self._records: dict[EpisodeKey, Record] = {}
        self._setups: dict[str, dict[str, Any]] = {}
        self._under_own_trainer = False

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._under_own_trainer = True  # `lira eval` calls the grid's hooks, and never this one.

    def on_dataset_end(self, data: EpisodeSampler, finished: Finished) -> None:
        for series, records in finished:
            self._records |= {episode_key(record.row): record for record in records}
            self._setups[series.config_hash] = series.setup
            receipt = self._receipt(records, self.with_mistakes)
            if receipt.exists():
                continue  # Running a finished command again must not double its curves.
            columns = series.columns
            group = f"{columns['dataset']}/{columns['backbone']}"
            group += "/unlabelled" if columns["unlabelled"] != "none" else ""
            words = protocol_words(columns | {"unlabelled": "none"})
            group = "/".join(filter(None, [group, *words, series.queries.shifted_name]))
            name = f"{group}/{method_name(columns, self.display_names)}"
            config = series.setup | columns | _shots_and_seeds(records)
            fill = partial(self._fill, series.queries.source, records)
            if self.tracker.mirror(name, columns["method"], config, group, fill, joins_sweep=False):
                write_text(receipt, "")

    def on_grid_end(self) -> None:
        if not self._under_own_trainer:
            self.compare()

    def compare(self) -> None:
        """Log one run that overlays every method that has been tested."""
        records = list(self._records.values())
        how = ["comparison", self.display_names or {}, *filter(None, [self.objective])]
        receipt = self._receipt(records, how)
        # A sweep's agent waits for a run, even if these episodes were finished already.
        if records and (self.tracker.sweep_is_waiting or not receipt.exists()):
            study = Study.of(records, self.display_names, self._setups)
            config = {
                f"{column}s": list(study.summary[column].unique())
                for column in ("dataset", "backbone", "label")
            }
            config |= _shots_and_seeds(records)
            name = f"comparison/{'+'.join(config['datasets'])}"
            fill = partial(log_comparison, study, self.objective)
            if self.tracker.mirror(name, "comparison", config, "comparison", fill):
                write_text(receipt, "")
        self.tracker.print_sync_command()

    def _receipt(self, records: Sequence[Record], how: object) -> Path:
        """The file that marks these results as logged, whether online or offline."""
        what = sorted((*episode_key(r.row), r.row["nll"], len(r.history)) for r in records)
        validated = sorted(episode_key(r.row) for r in records if "val_nll" in r.row)
        where = [self.tracker.project, self.tracker.entity]
        return self.tracker.folder / "wandb/finished" / fingerprint([what, how, where, *validated])

    def _fill(self, source: Source, records: Sequence[Record], run: wandb.Run) -> None:
        log_method(records, run)
        if self.with_mistakes:
            log_mistakes(source, records[-1], run)


def _shots_and_seeds(records: Sequence[Record]) -> dict[str, Any]:
    return {
        "shots": sorted({record.row["shots"] for record in records}),
        "seeds": list(dict.fromkeys(record.row["seed"] for record in records)),
    }
