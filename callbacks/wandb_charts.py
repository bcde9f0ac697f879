"""The report's charts in the two interactive forms that W&B draws itself.

W&B's own line chart overlays runs, and colours each line by its run. It has no bands, and within
one run all its lines have one colour. So the methods of one run are overlaid in a Plotly chart.
"""

import html
import math
from collections.abc import Iterator, Mapping
from typing import Any

import plotly.graph_objects
import wandb

from lira_pl.report.charts import Axis, Curve, LineChart
from lira_pl.report.looks import BAND_OPACITY

_DASHES = {"solid": "solid", "dashed": "dash", "dashdot": "dashdot", "dotted": "dot"}
_SYMBOLS = {
    **{"o": "circle", "s": "square", "D": "diamond", "P": "cross", "X": "x"},
    **{"^": "triangle-up", "v": "triangle-down", "<": "triangle-left", ">": "triangle-right"},
}
_MODES = {"markers": "lines+markers", "line": "lines", "points": "markers", "area": "lines"}


def chart_by_shots(title: str, charts: Mapping[int, LineChart]) -> Any:
    """One method's curve for each number of shots, as one of W&B's own line charts."""
    first = next(iter(charts.values()))
    points = [
        [x, y, f"K = {shots}"]
        for shots, chart in charts.items()
        for curve in chart.curves
        for x, y in zip(curve.x, curve.y, strict=True)
    ]
    table = wandb.Table(columns=[first.x.column, first.y.column, "shots"], data=points)
    return wandb.plot.line(table, first.x.column, first.y.column, "shots", title, split_table=True)


def plotly_chart(chart: LineChart) -> wandb.Plotly:
    traces = [trace for curve in chart.curves for trace in _traces(chart, curve)]
    layout: dict[str, Any] = {
        "template": "none",
        "title": {"text": _as_text(chart.title)},
        "xaxis": _axis(chart.x),
        "yaxis": _axis(chart.y),
        "showlegend": True,
    }
    if chart.x.doubling:
        layout["xaxis"] |= {"type": "log", "tickvals": chart.x_values}
    if chart.guide == "diagonal":
        corners = {"xref": "paper", "yref": "paper", "x0": 0, "y0": 0, "x1": 1, "y1": 1}
        layout["shapes"] = [{"type": "line", "line": {"width": 1, "dash": "dash"}, **corners}]
    return wandb.Plotly(plotly.graph_objects.Figure(traces, layout))


def _traces(chart: LineChart, curve: Curve) -> Iterator[dict[str, Any]]:
    """The curve's band, if it has one, and then its line. The legend hides the two together."""
    look = curve.look
    shared: dict[str, Any] = {
        "type": "scatter",
        "name": _as_text(curve.label),
        "legendgroup": curve.label,
    }
    line = shared | {
        "x": curve.x,
        "y": curve.y,
        "mode": _MODES[chart.marks],
        "fill": "tozeroy" if chart.marks == "area" else "none",
        "line": {"color": look.colour, "dash": _DASHES[look.dash]},
        "marker": {"symbol": _SYMBOLS[look.marker]},
    }
    errors = [0 if math.isnan(error) else error for error in curve.error or ()]
    if any(errors) and len(errors) == 1:  # A band would have no width.
        line["error_y"] = {"array": errors}
    elif any(errors):
        high = [y + error for y, error in zip(curve.y, errors, strict=True)]
        low = [y - error for y, error in zip(curve.y, errors, strict=True)]
        yield shared | {
            "x": curve.x + curve.x[::-1],
            "y": high + low[::-1],
            "mode": "none",
            "fill": "toself",
            "fillcolor": look.colour,
            "opacity": BAND_OPACITY,
            "hoverinfo": "skip",
            "showlegend": False,
        }
    yield line


def _axis(axis: Axis) -> dict[str, Any]:
    return {"title": {"text": axis.title}, "range": axis.limits, "zeroline": False}


def _as_text(name: str) -> str:
    """Plotly reads tags in a name, and mathematics between dollars."""
    return html.escape(name, quote=False).replace("$", "&#36;")
