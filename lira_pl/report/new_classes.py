"""Base-to-new: the accuracy on each half of the classes, and the harmonic mean of the two."""

from collections.abc import Iterator
from statistics import harmonic_mean

import numpy as np
import pandas as pd

from lira_pl.report.charts import Axis, Curve, LineChart
from lira_pl.report.estimates import SeedMean, ranked_cells
from lira_pl.report.looks import method_looks
from lira_pl.report.naming import setting_suffix
from lira_pl.report.study import Study
from lira_pl.report.table import Cell, Table
from lira_pl.report.tables import current, error_note, marked, marks_note

_EPISODE = ["source", "label", "shots", "seed"]
_NOTE = (
    "Accuracy (%) among each half's own classes. The harmonic mean is that of the two mean "
    "accuracies."
)


def base_to_new(study: Study) -> Iterator[tuple[Table, LineChart]]:
    """For each dataset, and for the mean over the datasets that ran with every method."""
    for setting, pairs in _pairs(study).groupby("setting", sort=False):
        groups = dict(iter(pairs.groupby(pairs["source"] + pairs["details"], sort=False)))
        if len(groups) > 1:
            datasets = pairs.groupby(["label", "shots"])["source"].transform("nunique")
            groups[f"the mean of {len(groups)} datasets"] = pairs[datasets == len(groups)]
        for name, own in groups.items():
            if len(own):
                yield _table_and_chart(f"Base-to-new on {name}{setting}", own)


def mean_harmonic_mean(study: Study) -> float:
    """Over the datasets, methods and shots. It is NaN without base-to-new results."""
    means = _pairs(study).groupby(["setting", "source", "label", "shots"])[["base", "new"]].mean()
    return pd.Series([*map(harmonic_mean, means.to_numpy().tolist())], dtype=float).mean()


def _pairs(study: Study) -> pd.DataFrame:
    """The rows of the new classes, with the accuracies of both halves."""
    rows, keys = current(study.results), [*_EPISODE, "setting"]
    rows = rows[rows["classes"] != "all"]
    whole = [setting_suffix(row | {"classes": "all"}) for row in rows.to_dict("records")]
    rows = rows.assign(setting=pd.Series(whole, rows.index, object))
    base, new = (rows[rows["classes"] == half] for half in ("base", "new"))
    base = base[keys].assign(base=base["accuracy"])
    return new.assign(new=new["accuracy"]).merge(base, on=keys)


def _table_and_chart(title: str, pairs: pd.DataFrame) -> tuple[Table, LineChart]:
    lines, looks = [], method_looks(pairs)
    curves = {label: Curve(label, look, [], []) for label, look in looks.items()}
    for shots, at_shots in pairs.groupby("shots"):
        methods = [[*own.itertuples()] for _, own in at_shots.groupby("label", sort=False)]
        base, new = ([SeedMean.over(rows, half) for rows in methods] for half in ("base", "new"))
        both = [
            SeedMean(harmonic_mean([one.mean, other.mean]), np.nan)
            for one, other in zip(filter(None, base), filter(None, new), strict=True)
        ]
        columns = [ranked_cells(column) for column in (base, new, both)]
        for rows, mean, *cells in zip(methods, both, *columns, strict=True):
            lines.append([Cell(marked(rows)), Cell(str(shots)), *cells])
            curves[rows[0].label].x.append(int(shots))
            curves[rows[0].label].y.append(round(mean.mean, 6))
    note = " ".join(filter(None, [_NOTE + error_note(pairs), marks_note([*pairs.itertuples()])]))
    x, y = Axis("shots", "Shots", doubling=True), Axis("harmonic_mean", "Harmonic mean (%)")
    table = Table(title, note, ["Method", "Shots", "Base", "New", "Harmonic mean"], lines)
    return table, LineChart(title, title, x, y, [*curves.values()])
