"""One chart as a matplotlib figure, as wide as a column of a paper.

Sizes are in inches. The margins are worked out here, since a layout engine draws everything twice.
"""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from lira_pl.report.charts import ConfusionChart, Curve, LineChart
from lira_pl.report.fonts import Fonts
from lira_pl.report.looks import BAND_OPACITY

WIDTH = 3.3
_LEFT, _RIGHT, _TOP, _BELOW, _PLOT_HEIGHT = 0.55, 0.14, 0.26, 0.4, 1.95
_LEGEND_POINTS, _LEGEND_ROW, _LEGEND_HANDLE = 7, 0.135, 0.44
_TITLE_POINTS, _NAME_POINTS, _COUNT_POINTS = 8.5, 7, 6
_CELL, _SMALLEST_MATRIX, _LONGEST_NAME, _AXIS_TITLE = 0.21, 1.8, 1.5, 0.32
_AREA_OPACITY = 0.5
_MARKERS_ON_A_LINE = 6  # Enough to tell apart lines of like colour, and too few to hide them.
_TICKS: dict[str, Any] = {"nbins": 6, "steps": [1, 2, 5, 10]}
_GUIDE: dict[str, Any] = {"color": "#444444", "linewidth": 0.6, "zorder": 1.6}


class LinePanel:
    """One figure that shows one chart after another, since making its axes is slow."""

    def __init__(self, fonts: Fonts):
        self.fonts, self.figure = fonts, Figure()
        self.axes = self.figure.add_axes((0, 0, 1, 1), axisbelow=True)
        self.axes.spines[["top", "right"]].set_visible(False)
        self.axes.grid()
        self.axes.xaxis.set_label_coords(0.5, -0.125)
        self.axes.yaxis.set_label_coords(-0.15, 0.5)

    def show(self, chart: LineChart) -> Figure:
        axes = self.axes
        for artist in [*axes.lines, *axes.patches, *self.figure.legends]:
            artist.remove()
        axes.ignore_existing_data_limits = True
        axes.set_xscale("log" if chart.x.doubling else "linear")
        axes.autoscale()
        handles = [self._plot(chart, curve) for curve in chart.curves]
        if chart.guide == "diagonal" and (ends := chart.x.limits):
            axes.plot(ends, ends, linestyle="dashed", **_GUIDE)
        elif chart.guide == "zero":
            axes.axhline(0, **_GUIDE)
            axes.axvline(0, **_GUIDE)
        self._scale(chart)
        title = shortened(self.fonts.drawable(chart.title), WIDTH - _LEFT, _TITLE_POINTS)
        axes.set(title=title, xlabel=chart.x.title, ylabel=chart.y.title)
        self._add_legend(handles, [self.fonts.drawable(curve.label) for curve in chart.curves])
        return self.figure

    def _plot(self, chart: LineChart, curve: Curve) -> object:
        axes, look, x, y = self.axes, curve.look, np.array(curve.x, float), np.array(curve.y)
        if chart.marks == "area":
            return self._fill(x, 0 * y, y, look.colour, _AREA_OPACITY)
        if chart.x.doubling and len(chart.x_values) == 1:  # The methods stand side by side.
            x *= 2 ** np.linspace(-1, 1, len(chart.curves) + 2)[chart.curves.index(curve) + 1]
        if curve.error:
            error = np.nan_to_num(curve.error)
            low, high = y - error, y + error
            if len(x) == 1:  # A band would have no width.
                axes.plot([*x, *x], [*low, *high], color=look.colour)
            else:
                self._fill(x, low, high, look.colour, BAND_OPACITY)
        every = math.ceil(len(x) / _MARKERS_ON_A_LINE) if chart.marks == "line" else None
        dash = "" if chart.marks == "points" else look.dash
        style: dict[str, Any] = {"marker": look.marker, "markevery": every, "linestyle": dash}
        return axes.plot(x, y, color=look.colour, clip_on=False, **style)[0]

    def _fill(
        self, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, opacity: float
    ) -> object:
        """`fill_between` would store the shape among the resources that all the pages share."""
        outline = [*x, *x[::-1]], [*low, *high[::-1]]
        return self.axes.fill(*outline, color=colour, alpha=opacity, linewidth=0)[0]

    def _scale(self, chart: LineChart) -> None:
        axes, values = self.axes, chart.x_values
        axes.yaxis.set_major_locator(MaxNLocator(**_TICKS))
        if chart.x.doubling:
            axes.set_xticks(values, [f"{value:g}" for value in values])
            axes.minorticks_off()
            if len(values) == 1:
                axes.set_xlim(values[0] / 2, values[0] * 2)
        else:
            whole = all(isinstance(value, int) for value in values)
            axes.xaxis.set_major_locator(MaxNLocator(**_TICKS | {"nbins": 5}, integer=whole))
        if chart.x.limits:
            axes.set_xlim(chart.x.limits)
        if chart.y.limits:
            axes.set_ylim(chart.y.limits)
        elif chart.marks == "area":
            axes.set_ylim(bottom=0)

    def _add_legend(self, handles: list, labels: list[str]) -> None:
        """The legend goes under the plot, and the figure grows to hold it."""
        entry = _LEGEND_HANDLE + max(text_width(label, _LEGEND_POINTS) for label in labels)
        rows = math.ceil(len(labels) / max(1, int(WIDTH / entry)))
        below = _BELOW + 0.06 + _LEGEND_ROW * rows
        width = max(WIDTH, entry)
        _place(self.axes, (_LEFT, below, WIDTH - _LEFT - _RIGHT, _PLOT_HEIGHT), width)
        spacing = {
            "columnspacing": 1.2,
            "handletextpad": 0.5,
            "labelspacing": 0.3,
            "handlelength": 2.6,
        }
        legend = self.figure.legend(
            handles,
            [""] * len(labels),  # matplotlib would leave out a label that starts with _.
            loc="lower center",
            ncols=math.ceil(len(labels) / rows),
            frameon=False,
            fontsize=_LEGEND_POINTS,
            borderaxespad=0,
            **spacing,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)


def confusion_panel(chart: ConfusionChart, fonts: Fonts) -> Figure:
    """Each row shows where the images of one class went, in percent."""
    cells, count = chart.percentages(), len(chart.shown)
    matrix = np.array([[cells.get((i, j), 0) for j in chart.shown] for i in chart.shown])
    names = [fonts.drawable(chart.class_names[index]) for index in chart.shown]
    names = [shortened(name, _LONGEST_NAME, _NAME_POINTS) for name in names]
    margin = _AXIS_TITLE + max(text_width(name, _NAME_POINTS) for name in names)
    side = max(_SMALLEST_MATRIX, _CELL * count)

    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    _place(axes, (margin, margin, side, side), margin + side + _RIGHT)
    edges = np.arange(count + 1) - 0.5
    axes.pcolormesh(edges, edges, matrix, cmap="Blues", vmin=0, vmax=100)
    axes.invert_yaxis()
    axes.set(xticks=[], yticks=[])  # Plain texts are drawn several times faster than ticks.
    named: dict[str, Any] = {"fontsize": _NAME_POINTS, "ha": "right", "va": "center"}
    edge, gap = count - 0.5, 0.05 * count / side
    for index, name in enumerate(names):
        axes.text(-0.5 - gap, index, name, **named)
        axes.text(index, edge + gap, name, rotation=90, rotation_mode="anchor", **named)
    for row, column in np.argwhere(matrix >= 0.5):
        percent = matrix[row, column]
        ink = "white" if percent > 55 else "black"
        number = f"{percent:.0f}"
        axes.text(column, row, number, fontsize=_COUNT_POINTS, ha="center", va="center", color=ink)
    some = f" ({count} of {len(chart.class_names)})" if count < len(chart.class_names) else ""
    title = shortened(fonts.drawable(chart.title), side + 2 * _RIGHT, _TITLE_POINTS)
    axes.set(title=title, xlabel="Predicted class (% of the row)", ylabel=f"True class{some}")
    outside = -(margin - _AXIS_TITLE / 2) / side
    axes.xaxis.set_label_coords(0.5, outside)
    axes.yaxis.set_label_coords(outside, 0.5)
    return figure


def text_width(text: str, points: float) -> float:
    font = FontProperties(size=points)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def shortened(text: str, most: float, points: float) -> str:
    """The text, with as much cut from its middle as it takes to fit the width."""
    kept, result = len(text), text
    while kept > 2 and (width := text_width(result, points)) > most:
        kept = max(2, min(kept - 1, int(kept * most / width)))
        result = f"{text[: kept - kept // 2]}…{text[-(kept // 2) :]}"
    return result


def _place(axes: Axes, box: tuple[float, float, float, float], figure_width: float) -> None:
    """Put the axes at (left, bottom, width, height), in a figure that is just tall enough."""
    size = np.array([figure_width, box[1] + box[3] + _TOP])
    axes.figure.set_size_inches(*size)  # type: ignore[union-attr]
    axes.set_position(tuple(np.array(box) / np.tile(size, 2)))
