"""When a picture was taken, and which pictures a camera took in quick succession."""

import zlib
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from lira_pl.images.related.groupings import LONGEST_CHAIN, NO_LINKS

_PAUSE = 5  # A camera that waits for more seconds than this has ended its burst.
_FRAMES_AHEAD = 3  # A subject may hide the scene for a frame or two.


class Stamp(NamedTuple):
    """Both are NaN for a picture that has no time."""

    camera: float = np.nan  # A checksum of its make, model and serial number.
    seconds: float = np.nan


def stamp_of(image: Image.Image) -> Stamp:
    tags = ExifTags.Base
    try:
        exif = image.getexif()
        details = exif.get_ifd(ExifTags.IFD.Exif)
        time = datetime.strptime(details[tags.DateTimeOriginal][:19], "%Y:%m:%d %H:%M:%S")
        camera = exif.get(tags.Make), exif.get(tags.Model), details.get(tags.BodySerialNumber)
    except Exception:  # The tags may be missing, blank, or damaged in any way.
        return Stamp()
    return Stamp(zlib.crc32(ascii(camera).encode()), time.replace(tzinfo=UTC).timestamp())


def in_quick_succession(cameras: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Pairs of rows that one camera took with no pause between them.

    A clock that shows no pause at all, or none for very long, has stopped or paces a production
    line. It then says nothing of bursts.
    """
    rows = np.lexsort((seconds, cameras))[: np.isfinite(seconds).sum()]  # NaN is sorted last.
    new_camera = np.diff(cameras[rows], prepend=np.nan) != 0
    runs = np.cumsum(new_camera | (np.diff(seconds[rows], prepend=np.nan) > _PAUSE))
    run_sizes, camera_sizes = (np.bincount(of)[of] for of in (runs, np.cumsum(new_camera)))
    is_telling = (run_sizes < camera_sizes) & (run_sizes <= LONGEST_CHAIN)
    rows, runs = rows[is_telling], runs[is_telling]
    pairs = [
        np.column_stack([rows[:-step], rows[step:]])[runs[:-step] == runs[step:]]
        for step in range(1, _FRAMES_AHEAD + 1)
    ]
    return np.concatenate([NO_LINKS, *pairs])
