"""The curves of one condition: metrics against shots, reliability, risk and training loss."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lira_pl.report.charts import Axis, Curve, LineChart
from lira_pl.report.looks import Look, method_looks
from lira_pl.report.record import COVERAGES, Record
from lira_pl.report.study import Study

Points = tuple[np.ndarray, np.ndarray]

_SMALLEST_BIN = 0.005  # The accuracy of a smaller share of the images is too noisy to show.
_DECIMALS = 6


def against_shots(study: Study, summary: pd.DataFrame) -> dict[str, LineChart]:
    """The paper's Fig. 2, for each metric."""
    methods: dict[str, list[Any]] = {label: [] for label in summary["label"]}
    for row in summary.sort_values("shots").itertuples():
        methods[row.label].append(row)
    first, shots = next(summary.itertuples()), Axis("shots", "Shots", doubling=True)
    charts, looks = {}, method_looks(summary)
    for metric, title, *_ in study.measures.values():
        found = (_by_shots(rows, metric, looks[label]) for label, rows in methods.items())
        if curves := [curve for curve in found if curve]:
            name = f"{first.condition} {title}"
            charts[metric] = LineChart(name, _title(first), shots, Axis(metric, title), curves)
    return charts


def reliability_diagrams(study: Study, summary: pd.DataFrame) -> dict[int, LineChart]:
    """For each number of shots, with the seeds pooled."""

    def points(records: Sequence[Record]) -> Points:
        bins = np.sum([record.reliability for record in records], 0)
        images, claimed, right = bins[bins[:, 0] > _SMALLEST_BIN * bins[:, 0].sum()].T
        return 100 * claimed / images, 100 * right / images

    x = Axis("confidence", "Confidence (%)", (0, 100))
    y = Axis("accuracy", "Accuracy (%)", (0, 100))
    return dict(_for_each_k(study, summary, "reliability", points, x, y, guide="diagonal"))


def risk_coverage_curves(study: Study, summary: pd.DataFrame) -> dict[int, LineChart]:
    """For each number of shots, averaged over the seeds."""

    def points(records: Sequence[Record]) -> Points:
        risk = np.mean([record.risk for record in records], 0)
        return 100 * np.arange(1, COVERAGES + 1) / COVERAGES, 100 * risk

    x = Axis("coverage", "Coverage (%)", (0, 100))
    y = Axis("risk", "Error among the covered (%)")
    return dict(_for_each_k(study, summary, "risk coverage", points, x, y, marks="line"))


def loss_curves(study: Study, summary: pd.DataFrame) -> dict[int, LineChart]:
    """For each number of shots, of the methods that `train.py` trained, averaged over the seeds."""

    def points(records: Sequence[Record]) -> Points:
        losses = mean_history(records).get("loss", [])
        return np.arange(1, len(losses) + 1), np.array(losses)

    x, y = Axis("epoch", "Epoch"), Axis("loss", "Training loss")
    return dict(_for_each_k(study, summary, "loss", points, x, y, marks="line"))


def mean_history(records: Sequence[Record]) -> dict[str, list[float]]:
    """Each value that training logged, by epoch, averaged over the seeds that reached the epoch."""
    epochs = [pd.DataFrame(record.history) for record in records if record.history]
    return pd.concat(epochs).groupby(level=0).mean().to_dict("list") if epochs else {}


def _by_shots(rows: Sequence[Any], metric: str, look: Look) -> Curve | None:
    if not (rows := [row for row in rows if np.isfinite(getattr(row, metric))]):
        return None
    means, errors = (
        _rounded([getattr(row, column) for row in rows]) for column in (metric, f"{metric}_se")
    )
    return Curve(rows[0].label, look, [row.shots for row in rows], means, errors)


def _for_each_k(
    study: Study,
    summary: pd.DataFrame,
    kind: str,
    points: Callable[[Sequence[Record]], Points],
    x: Axis,
    y: Axis,
    **style: Any,
) -> Iterator[tuple[int, LineChart]]:
    rows, looks = [row for row in summary.itertuples() if study.records(row)], method_looks(summary)
    for k in sorted({row.shots for row in rows}):
        curves = [
            Curve(row.label, looks[row.label], *map(_rounded, points(study.records(row))))
            for row in rows
            if row.shots == k
        ]
        if curves := [curve for curve in curves if curve.x]:
            name, title = f"{rows[0].condition} {kind} k{k}", f"{_title(rows[0])}, K = {k}"
            yield k, LineChart(name, title, x, y, curves, **style)


def _title(row: Any) -> str:
    setting = row.setting.replace(f"unlabelled {row.unlabelled} images", "unlabelled")
    return row.source + setting + (", test subset" if row.test_subset else "")


def _rounded(values: Any) -> list[float]:
    return np.round(values, _DECIMALS).tolist()
