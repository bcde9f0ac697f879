"""The page's Counts dialog. They are worked out only when it is opened."""

from dataclasses import asdict

from lira_pl.labelling.counts import MOST_PARTS, as_table, count_classes
from lira_pl.labelling.web.screen import Json
from lira_pl.labelling.work_folder import WorkFolder
from lira_pl.storage.spreadsheets import csv_text


def counts(work: WorkFolder, by: str | None) -> Json:
    snapshot = work.snapshot(wait=False)
    rows, columns = count_classes(snapshot, by), snapshot.pile.table.columns
    return {
        "columns": [name for name, cells in columns.items() if len(set(cells)) <= MOST_PARTS],
        "by": by,
        "rows": [row._asdict() for row in rows],
        "table": csv_text(as_table(rows)),
        "status": asdict(snapshot.status),  # The tab's own may be a round behind.
    }
