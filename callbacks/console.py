"""The tables in the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import rich.box
import rich.table
from rich.console import Console

from lira_pl.callbacks.base import Finished, GridCallback
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.errors import printable, printable_lines
from lira_pl.report import tables
from lira_pl.report.choosing import SweepChoice
from lira_pl.report.estimates import SeedMean
from lira_pl.report.measures import FURTHER
from lira_pl.report.new_classes import base_to_new
from lira_pl.report.record import Record
from lira_pl.report.rows import EpisodeKey, episode_key
from lira_pl.report.study import Study
from lira_pl.report.table import Table

_SHOWN = {"accuracy": "Accuracy", "ece": "ECE", "nll": "NLL", "sel95": "Sel@95", "sel99": "Sel@99"}


class ConsoleTable(GridCallback):
    """Prints the results. `out` is the folder to point to at the end, if there is one."""

    def __init__(
        self,
        out: Path | None = None,
        display_names: Mapping[str, str] | None = None,
        objective: str | None = None,
    ):
        self.out, self.display_names, self.objective = out, display_names, objective
        self.setups: dict[str, dict[str, Any]] = {}
        self.records: dict[EpisodeKey, Record] = {}

    def on_dataset_end(self, data: EpisodeSampler, finished: Finished) -> None:
        records = [record for _, series_records in finished for record in series_records]
        self.records |= {episode_key(record.row): record for record in records}
        self.setups |= {series.config_hash: series.setup for series, _ in finished}
        study = Study.of(records, self.display_names, self.setups)
        for title, summary in study.by_dataset():
            rows = [
                [tables.marked([row]), str(row.shots)]
                + [SeedMean.of(row, m).text(2 if m == "nll" else 1) for m in _SHOWN]
                for row in summary.itertuples()
            ]
            first = next(summary.itertuples())
            facts = f"{study.records(first)[0].row['n_test']} test images, split {first.test_split}"
            _show(f"{title} ({facts})", ["Method", "Shots", *_SHOWN.values()], rows)
            if chosen := SweepChoice.of(study, title, self.objective).table():
                show_table(chosen)

    def on_grid_end(self) -> None:
        study = Study.of(list(self.records.values()), self.display_names, self.setups)
        for table in tables.overall_tables(study, without=FURTHER):
            show_table(table)
        for table, _ in base_to_new(study):
            show_table(table)
        if self.out:
            print(printable_lines(f"\nResults are in {self.out}: open {self.out / 'report.html'}"))


def show_table(table: Table) -> None:
    rows = ([f"{c.text}\n{c.aside}".strip() for c in row] for row in table.rows)
    _show(table.title, table.header, rows)
    print(printable_lines(table.note))


def _show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(printable(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable_lines, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 250  # A log file has no edge to wrap at.
    console.print(f"\n{printable(title)}", style="bold")
    console.print(table)
