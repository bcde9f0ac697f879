"""From deep values and many bands to the 8-bit RGB that an encoder takes."""

import numpy as np
from PIL import Image

from lira_pl.errors import UnreadableImageError
from lira_pl.images.bands import Bands
from lira_pl.images.rules import PixelRules, ValueRange

_WHITE = 255
_TAIL = 0.001  # The share of values at each end that may be hot or dead pixels.
_MOST_MEASURED = 256  # Pixels along each side. More would not change a quantile.
_OVERSHOOT, _UNDERSHOOT = 1.5, -0.25  # Filters push values a little past black and white.
_LEAST_CONTRAST = 1 / 8  # Of a full range. A 12-bit camera fills at most half of this.
_MOST_OUTSIDE = 0.9  # The share of an image's values that may lie far outside the range.


class TooManyBandsError(UnreadableImageError):
    """Only the user knows which of the bands matter."""


def shown_values(bands: Bands, chosen: tuple[int, ...] | None) -> np.ndarray:
    """Height × width × the one to three bands that become colours."""
    count = bands.values.shape[2]
    if chosen:
        if max(chosen) > count:
            raise UnreadableImageError(f"band {max(chosen)} was chosen, and it has only {count}")
        return bands.values[..., [band - 1 for band in chosen]]
    if count > 3 and not bands.colours:
        raise TooManyBandsError(
            f"{count} bands, and an encoder sees three. Choose red, green and blue by number, "
            "as in --bands 4 3 2"
        )
    return bands.values[..., : bands.colours]


def used_range(values: np.ndarray) -> ValueRange | None:
    """Where one image's values lie, or None if they are all the same.

    A lowest or highest value that stands far apart is left out, as it marks missing data.
    """
    step = -(-max(values.shape[:2]) // _MOST_MEASURED)
    sample = values[::step, ::step].astype(np.float64).ravel()
    sample = sample[np.isfinite(sample)]
    if not sample.size or (lowest := sample.min()) == (highest := sample.max()):
        return None
    inner = sample[(lowest < sample) & (sample < highest)]
    if inner.size and (span := np.ptp(inner)):
        sample = sample[(inner.min() - span <= sample) & (sample <= inner.max() + span)]
    low, high = np.quantile(sample, [_TAIL, 1 - _TAIL])
    return (float(low), float(high)) if low < high else (float(sample.min()), float(sample.max()))


def full_range(low: float, high: float, dtype: np.dtype) -> ValueRange | None:
    """The first conventional range of this type that holds these values."""
    whites = (1, 255, 65535) if dtype.kind == "f" else (255, 65535)
    for white in (65535,) if dtype.kind == "u" and dtype.itemsize == 2 else whites:
        if high <= _OVERSHOOT * white and low >= _UNDERSHOOT * max(high, 1):
            return 0.0, float(white)
    return None


def as_8_bit(bands: Bands, rules: PixelRules) -> Image.Image:
    """An image of mode L or RGB, or with its transparency LA or RGBA."""
    values = shown_values(bands, rules.bands)
    if values.dtype != np.uint8:
        values = _scaled(values, *_range_for(values, rules))
    if values.shape[2] == 2:
        values = np.dstack([values, np.zeros_like(values[..., 0])])
    if bands.has_alpha and not rules.bands:
        alpha = bands.values[..., values.shape[2]]
        opaque = np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1
        if _is_transparency(alpha, opaque):
            values = np.dstack([values, _scaled(alpha, 0, opaque)])
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def _is_transparency(band: np.ndarray, opaque: int) -> bool:
    """Programs call any fourth band alpha, even infrared. A real one is mostly opaque or clear."""
    is_opaque = band == opaque
    return bool(is_opaque.any() and np.mean(is_opaque | (band == 0)) > 0.5)


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    wide = values.astype(np.promote_types(values.dtype, np.float32))
    levels = (wide.clip(black, white, out=wide) - black) * (_WHITE / (white - black))
    return np.nan_to_num(levels, copy=False).round().astype(np.uint8)


def _range_for(values: np.ndarray, rules: PixelRules) -> ValueRange:
    """The set's range. An image that would come out blank under it is refused."""
    if rules.value_range:
        black, white = rules.value_range
        margin = (white - black) / 2
        outside = np.mean((values < black - margin) | (values > white + margin))
        used = used_range(values) if outside > _MOST_OUTSIDE else None
        if used and (used[0] < black - margin or used[1] > white + margin):
            raise UnreadableImageError(
                f"its values run from {used[0]:g} to {used[1]:g}, far outside the range "
                f"{black:g} to {white:g}. Set --value-range"
            )
        return rules.value_range
    low, high = (float(end.reduce(values, None)) for end in (np.fmin, np.fmax))  # These skip NaN.
    full = full_range(low, high, values.dtype)
    if full and (rules.pillow_only or not 0 < high - low < _LEAST_CONTRAST * full[1]):
        return full
    raise UnreadableImageError(
        f"its values run from {low:g} to {high:g}, and no range is set for deep images. "
        "Give the values of black and white as --value-range"
    )
