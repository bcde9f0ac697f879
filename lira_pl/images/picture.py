"""Turning an image file into the upright RGB pixels that a person would see."""

import hashlib
import io
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from lira_pl.errors import LiraError

log = logging.getLogger(__name__)

# Part of every cache key: raise it whenever a rule here or in views.py changes any pixel.
DECODING_VERSION = 1
MAX_PIXELS = 300_000_000  # The largest camera sensors have about 250 million.
MAX_ASPECT_RATIO = 1000  # Resizing the short side of a thinner strip would fill the memory.

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit refuses a phone's 200-megapixel photograph.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Raster formats only: Pillow would hand an EPS file to Ghostscript, which runs it.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "JPEG2000", "PPM")
SUFFIXES = frozenset(
    suffix for suffix, kind in Image.registered_extensions().items() if kind in _FORMATS
)
# Images that we cannot read. They are reported as unreadable, and not passed over as other files.
SUFFIXES |= {".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".jxl", ".nef", ".orf", ".psd", ".raf"}


class UnreadableImageError(Exception):
    """An image that cannot be used. The message is the reason."""


@dataclass(frozen=True, eq=False)
class Picture:
    """An image on disk or in memory, known by its content."""

    name: str
    source: Path | Image.Image

    @classmethod
    def at(cls, path: Path) -> "Picture":
        return cls(str(path), path)

    @cached_property
    def digest(self) -> str:
        """A hash of the content. A file is read for it, but not decoded."""
        if isinstance(self.source, Path):
            return _hash(_read(self.source))
        image = self.open()
        return _hash(repr(image.size).encode() + image.tobytes())

    def digest_if_readable(self) -> str | None:
        try:
            return self.digest
        except UnreadableImageError:
            return None

    def thumbnail(self, side: int) -> Image.Image:
        image = self.open()
        image.thumbnail((side, side))
        return image

    def open(self) -> Image.Image:
        if not isinstance(self.source, Path):
            return _decode(self.source)
        content = _read(self.source)
        # Features are stored under the digest, so it must be that of the bytes decoded here.
        if vars(self).setdefault("digest", digest := _hash(content)) != digest:
            raise UnreadableImageError("the file changed during the run")
        return _decode(content)


def looks_like_image(path: Path) -> bool:
    """For a file whose name does not say, such as a download without a suffix."""
    try:
        if not path.is_file():
            return False
        with Image.open(path, formats=_FORMATS):
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def report_unreadable(
    reasons: Mapping[str, str], skip: bool, remedy: str = "add --skip-unreadable"
) -> None:
    """Name every unreadable image, and stop unless they are to be skipped."""
    if not reasons:
        return
    lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
    if not skip:
        raise LiraError(
            f"Could not read {len(reasons)} of the images:{lines}\n"
            f"Mend or remove them, or {remedy}."
        )
    log.warning("Skipped %d unreadable images:%s", len(reasons), lines)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _read(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise UnreadableImageError("a folder that cannot be listed, or is not expected here")
        if path.exists() and not path.is_file():
            raise UnreadableImageError("not a regular file")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(error.strerror) from error


def _decode(source: bytes | Image.Image) -> Image.Image:
    too_large = f"more than the limit of {MAX_PIXELS:,} pixels"
    try:
        if isinstance(source, bytes):
            source = Image.open(io.BytesIO(source), formats=_FORMATS)
        if source.width * source.height > MAX_PIXELS:
            raise ValueError(too_large)
        if max(source.size) > MAX_ASPECT_RATIO * min(source.size):
            raise ValueError(f"more than {MAX_ASPECT_RATIO} times as long as it is wide")
        return _as_rgb(ImageOps.exif_transpose(source))
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(too_large) from error
    except UnidentifiedImageError as error:
        reason = "not an image in a supported format" if source else "the file is empty"
        raise UnreadableImageError(reason) from error
    except Exception as error:  # Each decoder has its own exceptions for damaged data.
        raise UnreadableImageError(str(error) or type(error).__name__) from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _as_8_bit(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _as_8_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey values from their full range, where Pillow would clip them at 255."""
    values = np.asarray(image, dtype=np.float32)
    # 32-bit files do not state their range. Filters overshoot it a little, hence the margin.
    whites = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    low, high = values.min(), values.max()
    for white in whites:
        if high <= 1.5 * white and low >= -0.25 * max(high, 1):
            return Image.fromarray((values * (255 / white)).clip(0, 255).round().astype(np.uint8))
    raise ValueError(f"its values run from {low:g} to {high:g}; scale them to 0..1 or 0..65535")
