"""A chart as a PDF and a PNG, as wide as a column of a paper. Nothing here needs a screen.

Sizes are in inches. The margins are worked out here, since a layout engine draws everything twice.
"""

import io
import math
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path

from lira_pl.report.charts import Chart, ConfusionChart, Curve, LineChart
from lira_pl.report.looks import BAND_OPACITY
from lira_pl.report.table import one_line

DPI = 200  # Sharp on a screen. The PDF is the one to print.
WIDTH = 3.3
_LEFT, _RIGHT, _TOP, _BELOW, _PLOT_HEIGHT = 0.55, 0.14, 0.26, 0.4, 1.95
_LEGEND_POINTS, _LEGEND_ROW, _LEGEND_HANDLE = 7, 0.135, 0.44
_TITLE_POINTS, _NAME_POINTS, _COUNT_POINTS = 8.5, 7, 6
_CELL, _SMALLEST_MATRIX, _LONGEST_NAME, _AXIS_TITLE = 0.21, 1.8, 1.5, 0.32
_AREA_OPACITY = 0.5
_MARKERS_ON_A_LINE = 6  # Enough to tell apart lines of like colour, and too few to hide them.
_TICK_STEPS = [1, 2, 5, 10]
_GUIDE: dict[str, Any] = {"color": "#444444", "linewidth": 0.6, "zorder": 1.6}
_PNG = {"compress_level": 3}  # Higher levels take twice as long, and save a few percent.
_FONT = "DejaVu Sans"  # It comes with matplotlib, and has Latin, Greek and Cyrillic.
_STYLE = {
    "pdf.fonttype": 42,  # TrueType, as publishers ask.
    "text.parse_math": False,  # A $ in a name is a dollar.
    "font.size": 8,
    "axes.titlesize": _TITLE_POINTS,
    "axes.titley": 1.0,  # Placing it automatically would lay out every tick twice.
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0,
    "legend.fontsize": _LEGEND_POINTS,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "legend.handlelength": 2.6,
    **{f"{axis}tick.labelsize": 7.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
}


class Drawn(NamedTuple):
    pdf: bytes
    png: bytes


def draw(chart: Chart) -> Drawn:
    # The user's own matplotlibrc, which may ask for LaTeX, has no say in these figures.
    settings: Any = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    pdf, png = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(settings | _STYLE | _fonts_for(" ".join(chart.texts))):
        figure = _line_panel(chart) if isinstance(chart, LineChart) else _confusion_panel(chart)
        figure.savefig(pdf, format="pdf")
        figure.savefig(png, format="png", dpi=DPI, pil_kwargs=_PNG)
    return Drawn(pdf.getvalue(), png.getvalue())


def _fonts_for(text: str) -> dict[str, Any]:
    """For another script, matplotlib falls back along all the fonts that it knows."""
    usual = font_manager.get_font(font_manager.findfont(_FONT))
    if all(usual.get_char_index(ord(character)) for character in one_line(text)):
        return {}
    fonts = font_manager.fontManager.ttflist
    names = {font.name for font in fonts if (font.style, font.weight) == ("normal", 400)}
    # Last Resort has a box for every character. Type 42 cannot hold an OpenType font's outlines.
    others = sorted(
        (n for n in names if "Last Resort" not in n), key=lambda n: ("Sans" not in n, n)
    )
    return {"font.family": [_FONT, *others], "pdf.fonttype": 3}


def _line_panel(chart: LineChart) -> Figure:
    """The legend goes under the plot, and the figure grows to hold it."""
    labels = [one_line(curve.label) for curve in chart.curves]
    entry = _LEGEND_HANDLE + max(text_width(label, _LEGEND_POINTS) for label in labels)
    rows = math.ceil(len(labels) / max(1, int(WIDTH / entry)))
    box = _LEFT, _BELOW + 0.06 + _LEGEND_ROW * rows, WIDTH - _LEFT - _RIGHT, _PLOT_HEIGHT
    figure, axes = _figure_around(box, max(WIDTH, entry))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid()
    axes.xaxis.set_label_coords(0.5, -0.125)
    axes.yaxis.set_label_coords(-0.15, 0.5)

    handles = [_plot(axes, chart, curve) for curve in chart.curves]
    if chart.guide == "diagonal" and (ends := chart.x.limits):
        axes.plot(ends, ends, linestyle="dashed", **_GUIDE)
    elif chart.guide == "zero":
        axes.axhline(0, **_GUIDE)
        axes.axvline(0, **_GUIDE)
    _scale(axes, chart)
    title = shortened(one_line(chart.title), WIDTH - _LEFT, _TITLE_POINTS)
    axes.set(title=title, xlabel=chart.x.title, ylabel=chart.y.title, axisbelow=True)
    blank, columns = [""] * len(labels), math.ceil(len(labels) / rows)
    legend = figure.legend(handles, blank, loc="lower center", ncols=columns)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # `legend` would leave out a label that starts with _.
    return figure


def _plot(axes: Axes, chart: LineChart, curve: Curve) -> Any:
    look, x, y = curve.look, np.array(curve.x, float), np.array(curve.y)
    if chart.marks == "area":
        return axes.fill_between(x, y, color=look.colour, alpha=_AREA_OPACITY, linewidth=0)
    if chart.x.doubling and len(chart.x_values) == 1:  # The methods stand side by side.
        x *= 2 ** np.linspace(-1, 1, len(chart.curves) + 2)[chart.curves.index(curve) + 1]
    if curve.error:
        low, high = y - np.nan_to_num(curve.error), y + np.nan_to_num(curve.error)
        if len(x) == 1:  # A band would have no width.
            axes.vlines(x, low, high, color=look.colour)
        else:
            axes.fill_between(x, low, high, color=look.colour, alpha=BAND_OPACITY, linewidth=0)
    every = math.ceil(len(x) / _MARKERS_ON_A_LINE) if chart.marks == "line" else None
    dash = "" if chart.marks == "points" else look.dash
    style: dict[str, Any] = {"marker": look.marker, "markevery": every, "linestyle": dash}
    return axes.plot(x, y, color=look.colour, clip_on=False, **style)[0]


def _scale(axes: Axes, chart: LineChart) -> None:
    values = chart.x_values
    axes.locator_params("y", nbins=6, steps=_TICK_STEPS)
    if chart.x.doubling:
        axes.set_xscale("log")
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.minorticks_off()
        if len(values) == 1:
            axes.set_xlim(values[0] / 2, values[0] * 2)
    else:
        whole = all(isinstance(value, int) for value in values)
        axes.locator_params("x", nbins=5, steps=_TICK_STEPS, integer=whole)
    if chart.x.limits:
        axes.set_xlim(chart.x.limits)
    if chart.y.limits:
        axes.set_ylim(chart.y.limits)
    elif chart.marks == "area":
        axes.set_ylim(bottom=0)


def _confusion_panel(chart: ConfusionChart) -> Figure:
    """Each row shows where the images of one class went, in percent."""
    cells, count = chart.percentages(), len(chart.shown)
    matrix = np.array([[cells.get((i, j), 0) for j in chart.shown] for i in chart.shown])
    names = [one_line(chart.class_names[index]) for index in chart.shown]
    names = [shortened(name, _LONGEST_NAME, _NAME_POINTS) for name in names]
    margin = _AXIS_TITLE + max(text_width(name, _NAME_POINTS) for name in names)
    side = max(_SMALLEST_MATRIX, _CELL * count)

    figure, axes = _figure_around((margin, margin, side, side), margin + side + _RIGHT)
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
    title = shortened(one_line(chart.title), side + 2 * _RIGHT, _TITLE_POINTS)
    axes.set(title=title, xlabel="Predicted class (% of the row)", ylabel=f"True class{some}")
    outside = -(margin - _AXIS_TITLE / 2) / side
    axes.xaxis.set_label_coords(0.5, outside)
    axes.yaxis.set_label_coords(outside, 0.5)
    return figure


def text_width(text: str, points: float) -> float:
    font = font_manager.FontProperties(size=points)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def shortened(text: str, most: float, points: float) -> str:
    """The text, with as much cut from its middle as it takes to fit the width."""
    kept, result = len(text), text
    while kept > 2 and (width := text_width(result, points)) > most:
        kept = max(2, min(kept - 1, int(kept * most / width)))
        result = f"{text[: kept - kept // 2]}…{text[-(kept // 2) :]}"
    return result


def _figure_around(box: tuple[float, float, float, float], width: float) -> tuple[Figure, Axes]:
    """Axes at (left, bottom, width, height), in a figure that is just tall enough."""
    size = width, box[1] + box[3] + _TOP
    figure = Figure(size)
    return figure, figure.add_axes(tuple(np.array(box) / np.tile(size, 2)))
