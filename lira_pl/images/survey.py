"""Looking over a user's set of images, to settle the one range that all its deep values share."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lira_pl.errors import LiraError, UnreadableImageError, printable
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules, ValueRange
from lira_pl.images.scaling import TooManyBandsError, full_range, shown_values, used_range

_MOST_SURVEYED = 200  # Deep images that are decoded. More would hardly move the range.
_TYPICAL = 0.1  # This share of the images at each end may be freaks, such as a saturated frame.
_FENCE = 2  # An image is a freak if it lies this many typical ranges beyond the typical range.
_FILLED = 0.5  # Values that span this share of a conventional range were scaled to it on purpose.


def settled_rules(pictures: Sequence[Picture], asked: PixelRules) -> PixelRules:
    """The rules that were asked for, with a measured `value_range` if the set needs one."""
    if asked.pillow_only:
        return asked
    deep = [one for one in pictures if one.may_be_deep() and one.digest_if_readable()]
    sample = sorted(deep, key=lambda picture: picture.digest)[:_MOST_SURVEYED]
    ranges: dict[np.dtype, list[ValueRange]] = defaultdict(list)
    undecided = []
    for picture in sample:
        try:
            bands = picture.with_rules(asked).stored_bands()
            values = None if bands is None else shown_values(bands, asked.bands)
        except UnreadableImageError as error:  # It is reported when it is encoded.
            undecided += [(picture, error)] if isinstance(error, TooManyBandsError) else []
            continue
        if values is not None and values.dtype != np.uint8 and (used := used_range(values)):
            ranges[values.dtype.newbyteorder("=")].append(used)
    if 2 * len(undecided) * len(deep) > len(sample) * len(pictures):  # Most of the whole set.
        picture, reason = undecided[0]
        raise LiraError(f"The images, such as {printable(picture.name)}, have {reason}.")
    if asked.value_range or not ranges:
        return asked
    return replace(asked, value_range=_shared_range(ranges))


def _shared_range(ranges: dict[np.dtype, list[ValueRange]]) -> ValueRange | None:
    """None if files of several types each fill a conventional range of their own."""
    conventional = set()
    for dtype, of_each in ranges.items():
        low, high = _without_freaks(of_each)
        full = full_range(low, high, dtype)
        conventional.add(full if full and high - low >= _FILLED * full[1] else None)
    if None not in conventional:
        return conventional.pop() if len(conventional) == 1 else None
    spans = [_without_freaks(of_each) for of_each in ranges.values()]
    if max(low for low, _ in spans) > min(high for _, high in spans):
        kinds = " and ".join(map("{0} from {1[0]:g} to {1[1]:g}".format, ranges, spans))
        raise LiraError(f"The images hold {kinds}. Save them on one scale, or set --value-range.")
    return _rounded(min(low for low, _ in spans), max(high for _, high in spans))


def _without_freaks(ranges: Sequence[ValueRange]) -> ValueRange:
    lows, highs = np.array(ranges).T
    # Rounded outwards, so that among ten images or fewer there is no freak: it may be a class.
    low = np.quantile(lows, _TYPICAL, method="lower")
    high = np.quantile(highs, 1 - _TYPICAL, method="higher")
    reach = _FENCE * (high - low)
    return float(lows[lows >= low - reach].min()), float(highs[highs <= high + reach].max())


def _rounded(low: float, high: float) -> ValueRange:
    """Outwards, to two digits of the width, so that one more image seldom changes the cache key."""
    digits = 1 - math.floor(math.log10(high - low))
    step = 10.0**-digits
    first, last = math.floor(round(low / step, 3)), math.ceil(round(high / step, 3))
    return round(first * step, digits), round(last * step, digits)
