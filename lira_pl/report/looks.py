"""How a method is drawn. Its colour depends on the method alone, so every report has the same."""

import colorsys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, Literal

import pandas as pd

from lira_pl.storage.hashing import fingerprint

Dash = Literal["solid", "dashed", "dashdot", "dotted"]
BAND_OPACITY = 0.18
MARKERS = "osD^vPX<>"

# The methods that are most often compared have Okabe and Ito's colours, which colour-blind readers
# can tell apart. The markers tell the others apart.
_BUILT_IN = {
    "zero-shot": ("#7f7f7f", "X"),
    "lira": ("#0072b2", "o"),
    "lira-plus": ("#d55e00", "s"),
    "lira-f": ("#56b4e9", "D"),
    "lira-literal": ("#332288", "v"),
    "clap": ("#009e73", "^"),
    "bayes-adapter": ("#cc79a7", "P"),
    "tip": ("#e69f00", "<"),
    "lp": ("#000000", ">"),
    "zs-lp": ("#6b4c3b", "o"),
    "lp++": ("#882255", "D"),
    "taskres": ("#999933", "s"),
    "crossmodal": ("#44aa99", "v"),
    "tip-f": ("#a6761d", "X"),
    "tip-x": ("#ee3377", ">"),
    "ape": ("#117733", "P"),
    "gda": ("#aa4499", "<"),
    "proker": ("#b2182b", "^"),
    "timo": ("#7b68ee", "D"),
}
# In degrees, and about evenly spaced to the eye, which sees wide ranges as one green or one purple.
# The orange of lira-plus and the blue of lira are left out.
_HUES = (0, 40, 55, 80, 125, 165, 185, 230, 270, 310, 340)
_LIGHTNESS, _SATURATION = (0.25, 0.37, 0.5), (0.4, 0.8)  # Dark enough to be seen on white.


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str = "o"
    dash: Dash = "solid"


def method_looks(summary: pd.DataFrame) -> dict[str, Look]:
    """The look of each method in one condition, by its label."""
    looks, free = {}, list(MARKERS)
    for row in summary.drop_duplicates("label").itertuples():
        if row.method in _BUILT_IN and not _changes(row):
            looks[row.label] = Look(*_BUILT_IN[row.method], _dash(row))
            continue
        # Two colours from a hash can be close, so these methods do not share a marker.
        look = look_from([row.method, row.variant, row.constants, *_calibration(row)], _dash(row))
        looks[row.label] = look if look.marker in free else replace(look, marker=free[0])
        free = [marker for marker in free if marker != looks[row.label].marker] or list(MARKERS)
    return looks


def _calibration(row: Any) -> list[str]:
    return [] if row.calibrator == "none" else [row.calibrator]


def _changes(row: Any) -> bool:
    return bool(row.variant or row.constants or _calibration(row))


def _dash(row: Any) -> Dash:
    """Only a method's plain, latest form has a solid line."""
    if row.earlier:
        return "dotted"
    if row.tuning == "validation":
        return "dashed"
    return "dashdot" if _changes(row) else "solid"


def distinct_looks() -> Iterator[Look]:
    """For curves that are not methods."""
    return cycle(Look(*look) for name, look in _BUILT_IN.items() if name != "zero-shot")


def look_from(name: object, dash: Dash = "solid") -> Look:
    """A colour and a marker that are chosen by the hash of a name."""
    choices = zip(
        (_HUES, _LIGHTNESS, _SATURATION, MARKERS), bytes.fromhex(fingerprint(name)), strict=False
    )
    chosen: list[Any] = [options[byte % len(options)] for options, byte in choices]
    hue, lightness, saturation, marker = chosen
    channels = colorsys.hls_to_rgb(hue / 360, lightness, saturation)
    colour = "#" + bytes(round(255 * channel) for channel in channels).hex()
    return Look(colour, marker, dash)
