"""A figure as plain data, from which the files, the page and W&B each draw it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from lira_pl.report.looks import Look


@dataclass(frozen=True)
class Axis:
    column: str  # Its name in the figure's CSV file.
    title: str
    limits: tuple[float, float] | None = None
    doubling: bool = False  # A logarithmic axis, with a tick at each value that occurs.


@dataclass(frozen=True)
class Curve:
    label: str
    look: Look
    x: list[float]
    y: list[float]
    error: list[float] | None = None  # One standard error, which is NaN for a single seed.


@dataclass(frozen=True)
class LineChart:
    name: str  # Its files are named after this.
    title: str
    x: Axis
    y: Axis
    curves: list[Curve]
    marks: Literal["markers", "line", "points", "area"] = "markers"
    guide: Literal["diagonal", "zero", None] = None
    curves_are: str = "method"  # The CSV column that holds each curve's label.

    @property
    def texts(self) -> list[str]:
        return [self.title, self.x.title, self.y.title, *(curve.label for curve in self.curves)]

    @property
    def x_values(self) -> list[float]:
        return sorted({x for curve in self.curves for x in curve.x})

    def rows(self) -> list[list[Any]]:
        """The lines of its CSV file, with the header first."""
        errors = ["standard_error"] if any(curve.error for curve in self.curves) else []
        lines: list[list[Any]] = [[self.curves_are, self.x.column, self.y.column, *errors]]
        for curve in self.curves:
            columns = [curve.x, curve.y, *([curve.error] if curve.error else [])]
            lines += [[curve.label, *point] for point in zip(*columns, strict=True)]
        return lines


@dataclass(frozen=True)
class ConfusionChart:
    name: str
    title: str
    class_names: list[str]
    cells: dict[tuple[int, int], int]  # Images, by true and predicted class. Zeros are left out.
    shown: list[int]  # The classes that are drawn.

    @property
    def texts(self) -> list[str]:
        return [self.title, *(self.class_names[index] for index in self.shown)]

    def percentages(self) -> dict[tuple[int, int], float]:
        """Each cell as a percentage of its true class's images."""
        sizes: Counter[int] = Counter()
        for (true, _), images in self.cells.items():
            sizes[true] += images
        return {cell: 100 * images / sizes[cell[0]] for cell, images in self.cells.items()}

    def rows(self) -> list[list[Any]]:
        """The lines of its CSV file, for all the classes, with the header first."""
        names = self.class_names
        return [["label", "predicted", "images", "percent_of_label"]] + [
            [names[true], names[predicted], self.cells[true, predicted], round(percent, 6)]
            for (true, predicted), percent in self.percentages().items()
        ]


Chart = LineChart | ConfusionChart
