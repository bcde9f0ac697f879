"""The choices that decide which pixels an encoder sees of an image."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from lira_pl.storage.hashing import fingerprint

Framing = Literal["squash", "pad", "native"]
ValueRange = tuple[float, float]


@dataclass(frozen=True)
class PixelRules:
    """One set of rules holds for a whole set of images, and a classifier stores its own."""

    # How an image becomes square. "native" is the backbone's own way, usually a centre crop.
    framing: Framing = "squash"
    # The values that are shown as black and white, in files with more than 8 bits.
    value_range: ValueRange | None = None
    bands: tuple[int, ...] | None = None  # Shown as red, green and blue. The first band is 1.
    pillow_only: bool = False  # Take what Pillow makes of a deep file: its first page, at 8 bits.

    @cached_property
    def key(self) -> str:
        """What these rules add to an image's name in the cache."""
        return "" if self == PUBLISHED else f"@{fingerprint(asdict(self))[:8]}"

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any] | None) -> "PixelRules":
        """A file that stores no rules was written when there were only the published ones."""
        if stored is None:
            return PUBLISHED
        tuples: Any = {
            key: tuple(value) for key, value in stored.items() if isinstance(value, list)
        }
        return cls(**{**stored, **tuples})

    def __str__(self) -> str:
        parts = [f"--framing {self.framing}"]
        if self.value_range:
            # In full, since a command line takes -1e-05 for a flag.
            black, white = (np.format_float_positional(end, trim="-") for end in self.value_range)
            parts.append(f"--value-range {black} {white}")
        if self.bands:
            parts.append(f"--bands {' '.join(map(str, self.bands))}")
        return " ".join(parts)


# How the papers' code reads images. Benchmarks keep it, and so do classifiers of format 1.
PUBLISHED = PixelRules("native", pillow_only=True)
