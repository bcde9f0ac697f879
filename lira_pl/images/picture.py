"""An image on disk or in memory, known by its content."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from lira_pl.errors import LiraError, UnreadableImageError, printable
from lira_pl.images.bands import HEADER_BYTES, Bands, may_be_deep
from lira_pl.images.decoding import Encoded, decode, is_deep, stored_bands
from lira_pl.images.rules import PUBLISHED, PixelRules
from lira_pl.storage.archives import is_packed, read_bytes

log = logging.getLogger(__name__)

DIGEST_LENGTH = 32  # Hexadecimal digits, which is 128 bits.


@dataclass(frozen=True, eq=False)
class Picture:
    name: str
    # An array is height × width, or × bands too. A function loads the image when it is needed.
    source: Path | Image.Image | np.ndarray | Callable[[], Encoded]
    rules: PixelRules = PUBLISHED

    @classmethod
    def at(cls, path: Path) -> "Picture":
        return cls(str(path), path)

    def with_rules(self, rules: PixelRules) -> "Picture":
        picture = replace(self, rules=rules)
        if "digest" in vars(self):
            vars(picture)["digest"] = self.digest
        return picture

    @cached_property
    def digest(self) -> str:
        """A hash of the content. A file is read for it, but not decoded."""
        if isinstance(content := self._loaded(), bytes):
            return _hash(content)
        if bands := stored_bands(content, self.rules):
            values = bands.values
            return _hash(repr((values.shape, values.dtype)).encode() + values.tobytes())
        image = decode(content, PUBLISHED)
        return _hash(repr(image.size).encode() + image.tobytes())

    @property
    def key(self) -> str:
        """Names the content and the rules by which it is read."""
        return self.digest + self.rules.key

    def digest_if_readable(self) -> str | None:
        try:
            return self.digest
        except UnreadableImageError:
            return None

    def open(self) -> Image.Image:
        """The upright image in 8-bit RGB, at its own size."""
        return decode(self._content(), self.rules)

    def thumbnail(self, side: int) -> Image.Image:
        image = decode(self._content(), self.rules, least_side=2 * side)
        image.thumbnail((side, side))
        return image

    def may_be_deep(self) -> bool:
        """Whether it could have more than 8 bits or three bands. Only a file's start is read."""
        try:
            content = self._loaded(HEADER_BYTES)
        except UnreadableImageError:
            return False
        if isinstance(content, bytes):
            return may_be_deep(content[:HEADER_BYTES])
        return isinstance(content, np.ndarray) or is_deep(content)

    def stored_bands(self) -> Bands | None:
        return stored_bands(self._content(), self.rules)

    def _loaded(self, size: int = -1) -> Encoded:
        if isinstance(self.source, Path):
            return _read(self.source, size)
        return self.source() if callable(self.source) else self.source

    def _content(self) -> Encoded:
        if not isinstance(content := self._loaded(), bytes):
            return content
        # Features are stored under the digest, so it must be that of the bytes decoded here.
        if vars(self).setdefault("digest", digest := _hash(content)) != digest:
            raise UnreadableImageError("the file changed during the run")
        return content


def report_unreadable(
    reasons: Mapping[str, str], skip: bool, remedy: str = "add --skip-unreadable"
) -> None:
    """Name every unreadable image, and stop unless they are to be skipped."""
    if not reasons:
        return
    lines = "".join(f"\n  {printable(name)}: {printable(why)}" for name, why in reasons.items())
    if not skip:
        raise LiraError(
            f"Could not read {len(reasons)} of the images:{lines}\n"
            f"Mend or remove them, or {remedy}."
        )
    log.warning("Skipped %d unreadable images:%s", len(reasons), lines)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def _read(path: Path, size: int = -1) -> bytes:
    try:
        if not path.is_file():
            if is_packed(path):
                return read_bytes(path)
            if path.is_dir():
                raise UnreadableImageError(
                    "a folder that cannot be listed, or is not expected here"
                )
            if path.exists():
                raise UnreadableImageError("not a regular file")
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise UnreadableImageError(error.strerror) from error
    except ValueError as error:  # A table may list a name that no file can have.
        raise UnreadableImageError(str(error)) from error
