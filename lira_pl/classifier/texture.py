"""Telling a grey frame of floats from a table of features, which may be just as wide."""

import math
from dataclasses import dataclass

from torch import Tensor

_SMOOTH = 0.5  # Neighbouring pixels correlate far more than this, and an encoder's channels less.
_FEWEST_CHANNELS = 256  # Narrower features could look smooth by chance.
_ROWS_EXAMINED = 64


@dataclass(frozen=True)
class Texture:
    """The two signs of pixels. Some features share one, as spectra and ReLU outputs do."""

    is_signed: bool = True  # Pixels are never negative.
    smoothness: float = 0.0  # The correlation of neighbouring channels.

    @classmethod
    def of(cls, features: Tensor) -> "Texture":
        rows = features.flatten(0, -2)
        rows = rows[:: math.ceil(len(rows) / _ROWS_EXAMINED)]
        centred = rows - rows.mean()
        smoothness = (centred[:, 1:] * centred[:, :-1]).mean() / centred.square().mean()
        return cls(bool(rows.min() < 0), float(smoothness.nan_to_num()))

    def takes_for_pixels(self, features: Tensor) -> bool:
        """Whether they show a sign of pixels that features of this texture do not."""
        if features.shape[-1] < _FEWEST_CHANNELS:
            return False
        theirs = Texture.of(features)
        is_smoother = theirs.smoothness > self.smoothness + _SMOOTH
        return is_smoother or (self.is_signed and not theirs.is_signed)
