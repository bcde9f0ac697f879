"""Turning an image file into the upright RGB pixels that a person would see."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from lira_pl.errors import UnreadableImageError
from lira_pl.images.bands import HEADER_BYTES, Bands, is_tiff, read_bands
from lira_pl.images.limits import MAX_PIXELS, require_usable_size
from lira_pl.images.orientation import orientation_of, turned_upright
from lira_pl.images.rules import PixelRules
from lira_pl.images.scaling import as_8_bit

# Part of every cache key: raise it whenever the same rules would give any other pixel.
DECODING_VERSION = 1

Encoded = bytes | Image.Image | np.ndarray  # A file's content, or an image in memory.

# Raster formats only: Pillow would hand an EPS file to Ghostscript, which runs it.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM")
_READABLE = (
    ".jpg .jpeg .jpe .jfif .png .apng .webp .tif .tiff .bmp .gif .avif .avifs .heic .heics .heif "
    ".heifs .hif .jp2 .j2k .j2c .jpc .jpf .jpx .pbm .pgm .ppm .pnm .pfm"
)
# These are images too, so they are reported as unreadable, and not passed over as other files.
_UNREADABLE = ".arw .cr2 .cr3 .dcm .dng .exr .jxl .nef .orf .psd .raf"
SUFFIXES = frozenset(f"{_READABLE} {_UNREADABLE}".split())

_JPEG = b"\xff\xd8\xff"
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


class _Jpeg(JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Pillow gives up on a good photograph if this tag is damaged, and it is not needed."""


def decode(source: Encoded, rules: PixelRules, least_side: int | None = None) -> Image.Image:
    """With `least_side`, a JPEG file may come out smaller, which is several times as fast."""
    with _as_unreadable(source):
        found = _read(source, rules, least_side)
        if isinstance(found, Bands):
            return _over_white(turned_upright(as_8_bit(found, rules), found.orientation))
        found.load()  # Pillow turns a TIFF upright here, and then forgets its orientation.
        image = _over_white(turned_upright(found, orientation_of(found)))
        if rules.bands:
            return as_8_bit(Bands(np.asarray(image)), rules).convert("RGB")
        return image.copy() if image is source else image


def stored_bands(source: Encoded, rules: PixelRules) -> Bands | None:
    """The values of a deep or many-banded image before any scaling, or None for an ordinary one."""
    with _as_unreadable(source):
        found = _read(source, rules)
    return found if isinstance(found, Bands) else None


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def looks_like_image(path: Path) -> bool:
    """For a file whose name does not say, such as a download without a suffix."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            header = file.read(HEADER_BYTES)
            if header.startswith(_JPEG) or is_tiff(header) or _is_heif(header):
                return True
            Image.open(file, formats=_FORMATS)
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def _read(source: Encoded, rules: PixelRules, least_side: int | None = None) -> Image.Image | Bands:
    if isinstance(source, np.ndarray):
        require_usable_size(*source.shape[:2])
        return Bands(np.atleast_3d(source))
    if isinstance(source, bytes):
        if not rules.pillow_only and (bands := read_bands(source, bool(rules.bands))):
            return bands
        source = _open(source)
        if least_side:
            source.draft(None, (least_side, least_side))
    require_usable_size(*source.size)
    if is_deep(source):
        return Bands(np.atleast_3d(np.asarray(source)), orientation=orientation_of(source))
    return source


def _is_heif(header: bytes) -> bool:
    brands = header[8:HEADER_BYTES]
    return header[4:8] == b"ftyp" and brands.startswith(_HEIF_BRANDS) and b"avif" not in brands


def _open(content: bytes) -> Image.Image:
    if content.startswith(_JPEG):
        image = _Jpeg(io.BytesIO(content))
        Image._decompression_bomb_check(image.size)  # As `Image.open` does.
        return image
    if not _is_heif(content):
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    try:
        import pi_heif  # Called directly, since registering it would change Pillow for everyone.
    except ImportError as error:  # It has no wheel for some machines.
        raise UnreadableImageError(
            "a HEIC file needs the package pi-heif. Install it, or save the image as JPEG"
        ) from error

    file = pi_heif.open_heif(content)
    require_usable_size(*file.size)
    return file.to_pillow()


def _over_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _as_unreadable(source: Encoded) -> Iterator[None]:
    try:
        yield
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)  # Pillow only warns up to twice its setting.
        reason = f"more than the limit of {min(limit, MAX_PIXELS):,} pixels"
        remedy = ", which PIL.Image.MAX_IMAGE_PIXELS sets" if limit < MAX_PIXELS else ""
        raise UnreadableImageError(reason + remedy) from error
    except UnidentifiedImageError as error:
        reason = "not an image in a supported format" if source else "the file is empty"
        raise UnreadableImageError(reason) from error
    except Exception as error:  # Each decoder has its own exceptions for damaged data.
        raise UnreadableImageError(str(error) or type(error).__name__) from error
