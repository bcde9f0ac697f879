"""The largest images that are decoded."""

from lira_pl.errors import UnreadableImageError

MAX_PIXELS = 300_000_000  # The largest camera sensors have about 250 million.
MAX_BYTES = 2_000_000_000  # Of all the bands and slices of one TIFF file, once they are unpacked.
MAX_ASPECT_RATIO = 1000  # Resizing the short side of a thinner strip would fill the memory.


def require_usable_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(f"more than the limit of {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise UnreadableImageError(f"more than {MAX_ASPECT_RATIO} times as long as it is wide")
