"""The table and the figures of intra-modal overlap."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lira_pl.report.charts import Axis, Curve, LineChart
from lira_pl.report.looks import Look, look_from
from lira_pl.report.store import Histogram
from lira_pl.report.study import Study
from lira_pl.report.table import Cell, Table
from lira_pl.storage.hashing import fingerprint

_SAME, _DIFFERENT = Look("#0072b2"), Look("#d55e00")
_NOT_OF_THE_IMAGES = {
    "dataset",
    "backbone",
    "split",
    "protocol",
    "skip_unreadable",
    "unlabelled",
    "adapter",
}


def overlap_table(study: Study) -> Table:
    header = ["Dataset", "Backbone", "Features", "Encoder adapter", "Images", "Overlap"]
    rows = []
    for row in study.overlaps.itertuples():
        names = [row.dataset, row.backbone, row.features, row.encoder_adapter, str(row.images)]
        paper = "" if math.isnan(row.published) else str(row.published)
        rows.append([*map(Cell, names), Cell(f"{row.overlap:.3f}", published=paper)])
    note = (
        "The area shared by the cosines of same-class and different-class pairs. Lower is better."
    )
    return Table("Intra-modal overlap", note, header, rows)


def histogram_chart(row: Any, histogram: Histogram) -> LineChart:
    """For one row of overlap.csv."""
    edges = np.array(histogram.edges)
    centres = ((edges[1:] + edges[:-1]) / 2).round(6).tolist()
    curves = [
        Curve(label, look, centres, (shares / np.diff(edges)).round(6).tolist())
        for label, look, shares in (
            ("Same class", _SAME, histogram.same),
            ("Different classes", _DIFFERENT, histogram.different),
        )
    ]
    return LineChart(
        f"{row.dataset} {row.backbone} overlap {row.features} {row.config_hash[:6]}",
        f"{row.dataset}, {row.features}: overlap {row.overlap:.3f}",
        Axis("cosine", "Cosine similarity"),
        Axis("density", "Density"),
        curves,
        marks="area",
        curves_are="pairs",
    )


def histogram_charts(study: Study) -> Iterator[LineChart]:
    for row in study.overlaps.itertuples():
        if histogram := study.histograms.get((row.config_hash, row.features)):
            yield histogram_chart(row, histogram)


def gain_charts(study: Study) -> Iterator[LineChart]:
    """The appendix's Fig. 9: what an encoder adapter does to the overlap and to the accuracy."""
    points: dict[str, list[Curve]] = defaultdict(list)
    for _, summary in study.summary[study.summary["latest"]].groupby("condition", sort=False):
        accuracy = summary.pivot(index="shots", columns="config_hash", values="accuracy")
        for adapted, plain in _with_and_without_adapter(summary):
            gain = (accuracy[adapted.config_hash] - accuracy[plain.config_hash]).mean()
            reduction = _reduction(study, adapted)
            if math.isfinite(gain + reduction):
                x, y, dataset = [round(reduction, 6)], [round(float(gain), 6)], adapted.source
                title = f"{adapted.label} over {plain.label}"
                points[title].append(Curve(dataset, look_from(dataset), x, y))
    x_axis = Axis("overlap_reduction", "Overlap reduction")
    y_axis = Axis("accuracy_gain", "Accuracy gain (points)")
    for title, curves in points.items():
        yield LineChart(f"gain {title}", title, x_axis, y_axis, curves, "points", "zero", "dataset")


def _with_and_without_adapter(summary: pd.DataFrame) -> Iterator[tuple[Any, Any]]:
    """Pairs of series whose settings differ only in the features that they read."""
    series = list(summary[~summary["earlier"]].drop_duplicates("config_hash").itertuples())
    plain = {row.other_settings: row for row in series if not row.encoder_adapter}
    for row in series:
        if row.encoder_adapter and row.other_settings in plain:
            yield row, plain[row.other_settings]


def _reduction(study: Study, series: Any) -> float:
    """How far the series' encoder adapter lowered the overlap, or NaN if that was not measured."""
    measured = [
        row
        for row in study.overlaps.itertuples()
        if (row.dataset, row.backbone) == (series.dataset, series.backbone)
        if series.source == series.dataset or _is_of(row, study.setups[series.config_hash])
    ]
    originals = {(r.split, r.bins): r.overlap for r in measured if r.features == "original"}
    for row in reversed(measured):
        if row.encoder_adapter == series.encoder_adapter:
            return originals.get((row.split, row.bins), math.nan) - row.overlap
    return math.nan


def _is_of(row: Any, setup: Mapping[str, Any]) -> bool:
    """Whether a row of overlap.csv measured these images, and not others of the same name."""
    left_out = _NOT_OF_THE_IMAGES | (set() if row.encoder_adapter else {"encoder_adapter"})
    identity = {key: value for key, value in setup.items() if key not in left_out}
    return row.config_hash == fingerprint([identity, row.split, row.bins])
