"""Results class by class: per_class.csv, its table, and the confusion matrix."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from lira_pl.report.charts import ConfusionChart
from lira_pl.report.estimates import SeedMean, ranked_cells
from lira_pl.report.rows import CLASS_COLUMNS, episode_key
from lira_pl.report.study import Study, find_label
from lira_pl.report.table import Cell, Table

MOST_ROWS = 30  # What fits on a page of a paper.
MOST_CONFUSED = 20  # The names of more classes would be too small to read.


def per_class_rows(study: Study) -> Iterator[list[Any]]:
    """The lines of per_class.csv, for the episodes that have a confusion matrix."""
    for row in study.rows.to_dict("records"):
        record = study.record_of.get(episode_key(row))
        if not (record and record.confusion):
            yield from study.per_class.get(episode_key(row), [])
            continue
        sizes, accuracies = record.per_class()
        episode = {key: row.get(key) for key in CLASS_COLUMNS}
        for label, size, accuracy in zip(
            record.class_names, sizes.tolist(), accuracies.round(8).tolist(), strict=True
        ):
            yield [*(episode | {"label": label, "n_test": size, "accuracy": accuracy}).values()]


def class_table(study: Study, condition: str, summary: pd.DataFrame) -> Table | None:
    """Classes × methods, at the largest number of shots, with the hardest classes first."""
    if not (rows := _at_most_shots(study, summary)):
        return None
    first = study.records(rows[0])[0]
    sizes = first.per_class()[0]
    by_method = np.array(
        [np.mean([r.per_class()[1] for r in study.records(row)], 0) for row in rows]
    )
    tested = sorted(sizes.nonzero()[0], key=lambda index: fmean(by_method[:, index]))
    lines = [
        [
            Cell(first.class_names[index]),
            Cell(str(sizes[index])),
            *ranked_cells([SeedMean(mean, np.nan) for mean in by_method[:, index]]),
        ]
        for index in tested[:MOST_ROWS]
    ]
    note = f"The mean over seeds at K = {rows[0].shots}, with the hardest classes first."
    if len(tested) > MOST_ROWS:
        note += f" These are {MOST_ROWS} of {len(tested)} classes."
    header = ["Class", "Test images", *(row.label for row in rows)]
    return Table(f"{condition}: Accuracy by class (%)", note, header, lines)


def confusion_chart(
    study: Study, condition: str, summary: pd.DataFrame, reference: str
) -> ConfusionChart | None:
    """The matrix of the reference method, or else of the most accurate, with the seeds pooled."""
    wanted = find_label(summary, reference)
    rows = _at_most_shots(study, summary[summary["label"] == wanted])
    if not (rows := rows or _at_most_shots(study, summary)):
        return None
    row = max(rows, key=lambda row: row.accuracy)
    records = study.records(row)
    cells: dict[tuple[int, int], int] = defaultdict(int)
    for record in records:
        for true, predicted, images in record.confusion:
            cells[true, predicted] += images
    names = records[0].class_names
    commonest_first = sorted(cells, key=lambda cell: (cell[0] == cell[1], -cells[cell], cell))
    involved = [index for cell in commonest_first for index in cell]
    shown = sorted(list(dict.fromkeys([*involved, *range(len(names))]))[:MOST_CONFUSED])
    title = f"{row.source}, {row.label}, K = {row.shots}"
    return ConfusionChart(
        f"{condition} confusion", title, names, dict(sorted(cells.items())), shown
    )


def _at_most_shots(study: Study, summary: pd.DataFrame) -> list[Any]:
    """The rows of the summary that have confusion matrices, at the largest K of any of them."""
    rows = [
        row
        for row in summary.itertuples()
        if (records := study.records(row)) and all(record.confusion for record in records)
    ]
    most = max((row.shots for row in rows), default=0)
    return [row for row in rows if row.shots == most]
