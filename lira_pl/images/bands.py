"""Reading the files that hold more than Pillow can: deep values, and any number of bands."""

import io
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from lira_pl.errors import UnreadableImageError
from lira_pl.images.limits import MAX_BYTES, require_usable_size
from lira_pl.images.orientation import UPRIGHT, orientation_of

if TYPE_CHECKING:
    from tifffile import TiffPage, TiffPageSeries

HEADER_BYTES = 32  # Enough for `may_be_deep`.

_PNG, _PNG_DEPTH_AT = b"\x89PNG", 24
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEEP_IN_PILLOW = (b"P2", b"P5", b"Pf", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP")  # PNM and JPEG 2000.
_BAND_AXES = "CSEQ"  # tifffile's channel, sample, wavelength and unnamed array axes.
_INVERTED_GREY, _GREY, _RGB = 0, 1, 2  # TIFF's photometric interpretations.
_OTHER_BAND, _PREMULTIPLIED_ALPHA = 0, 1  # Two of TIFF's kinds of extra sample.
_ORIENTATION_TAG, _NO_DATA_TAG = 274, 42113


class Bands(NamedTuple):
    values: np.ndarray  # Height × width × bands. A missing value is NaN.
    colours: int | None = None  # How many bands the file calls grey or RGB, if it says.
    has_alpha: bool = False  # Whether the file calls the band after the colours transparency.
    orientation: int = UPRIGHT  # As in EXIF.


def may_be_deep(header: bytes) -> bool:
    """Whether a file that starts like this could have more than 8 bits or three bands."""
    return header.startswith(_TIFF + _DEEP_IN_PILLOW) or _is_deep_png(header)


def is_tiff(header: bytes) -> bool:
    return header.startswith(_TIFF)


def read_bands(content: bytes, pages_are_bands: bool) -> Bands | None:
    """The values as they are stored, or None for a file that Pillow reads whole."""
    if is_tiff(content):
        return _read_tiff(content, pages_are_bands)
    return _read_png(content) if _is_deep_png(content) else None


def _is_deep_png(header: bytes) -> bool:
    return header.startswith(_PNG) and header[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 1] == b"\x10"


def _read_png(content: bytes) -> Bands:
    import imagecodecs

    with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
        require_usable_size(*image.size)
        # Pillow would decode the whole file to look for tags after the pixels.
        orientation = orientation_of(image) if "exif" in image.info else UPRIGHT
    values = np.atleast_3d(imagecodecs.png_decode(content))
    count = values.shape[2]
    return Bands(values, 1 if count < 3 else 3, count in (2, 4), orientation)


def _read_tiff(content: bytes, pages_are_bands: bool) -> Bands | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        if file.pages.first.is_reduced and file.pages.first.subifds:  # Only a preview would show.
            raise UnreadableImageError("a camera raw file. Export it as JPEG or TIFF")
        series = file.series[0]
        page, axes = series.keyframe, series.axes
        has_bands = any(axis in _BAND_AXES for axis in axes)
        band_axes = _BAND_AXES if has_bands or not pages_are_bands else "ITZ"
        if _is_ordinary(series, band_axes):
            return None
        if series.nbytes > MAX_BYTES:
            raise UnreadableImageError(f"more than the limit of {MAX_BYTES:,} bytes of values")
        values = _as_one_frame(series.asarray(), axes, band_axes)
        require_usable_size(*values.shape[:2])
        if page.photometric == _INVERTED_GREY and values.dtype.kind == "u":
            values = 2**page.bitspersample - 1 - values
        # NaN would make floats of 8-bit values, and only floats and deep values are rescaled.
        if values.dtype != np.uint8 and (no_data := page.tags.valueof(_NO_DATA_TAG)):
            missing = values == float(no_data)
            values = np.where(missing, np.float32("nan"), values) if missing.any() else values
        only_samples = values.shape[2] == page.samplesperpixel
        colours = _colours(page) if only_samples else None
        has_extra = colours is not None and page.samplesperpixel > colours
        has_alpha = has_extra and page.extrasamples[:1] != (_OTHER_BAND,)
        return Bands(values, colours, has_alpha, int(page.tags.valueof(_ORIENTATION_TAG, UPRIGHT)))


def _colours(page: "TiffPage") -> int | None:
    if page.photometric == _RGB:
        return 3
    return 1 if page.samplesperpixel == 2 and any(page.extrasamples) else None


def _is_ordinary(series: "TiffPageSeries", band_axes: str) -> bool:
    """A photograph, a scan or a drawing, perhaps with further pages."""
    page = series.keyframe
    if page.photometric not in (_INVERTED_GREY, _GREY, _RGB):  # Pillow knows palettes and CMYK.
        return True
    stacked = any(axis in band_axes + "Z" for axis in series.axes.replace("S", ""))
    # Pillow takes any band after the colours for transparency, though it may be infrared.
    is_premultiplied = page.extrasamples == (_PREMULTIPLIED_ALPHA,)
    is_picture = page.samplesperpixel == (_colours(page) or 1) + is_premultiplied
    return series.dtype in (np.uint8, bool) and is_picture and not stacked


def _as_one_frame(values: np.ndarray, axes: str, band_axes: str) -> np.ndarray:
    """Height × width × bands. Depth slices are merged by their maximum, as microscopists do."""
    if axes == "QYX" and values.shape[2] < values.shape[0]:  # An array saved with its bands last.
        return values
    if axes == "QYXS" and "S" in band_axes:  # Colour frames, of which the first is used.
        return values[0]
    for at in reversed(range(len(axes))):
        if axes[at] not in band_axes + "YX":
            values = values.max(at) if axes[at] == "Z" else values.take(0, at)
            axes = axes[:at] + axes[at + 1 :]
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    return values.reshape(*values.shape[:2], -1)
