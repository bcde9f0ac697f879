"""The .npz file of a feature bank. Only the arrays that are asked for are ever unpacked."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, TypeGuard

import numpy as np

from lira_pl.errors import LiraError
from lira_pl.images.rules import PixelRules
from lira_pl.sources.names import SPLITS
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.storage.archives import require_modest
from lira_pl.storage.atomic import replacing
from lira_pl.storage.formats import require_format

FORMAT_VERSION = 2


class _DamagedError(Exception):
    pass


def is_bank(path: object) -> TypeGuard[Path]:
    return isinstance(path, Path) and path.suffix.lower() == ".npz" and path.is_file()


def array_name(split: str, feature_set: str) -> str:
    return f"{split}_{'features' if feature_set == 'original' else feature_set}"


class BankFile:
    def __init__(self, archive: zipfile.ZipFile):
        self._archive = archive
        self._entries = {one.filename.removesuffix(".npy"): one for one in archive.infolist()}

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __getitem__(self, key: str) -> np.ndarray:
        entry = self._entries[key]
        require_modest(key, entry.file_size, entry.compress_size)
        with self._stream(key) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        if array.size > entry.file_size:  # Items of no width take no room, however many.
            raise _DamagedError
        return array

    def key(self, split: str, feature_set: str) -> str:
        if (key := array_name(split, feature_set)) not in self:
            raise ValueError(f"it has no {key}.")
        return key

    @property
    def query_widths(self) -> dict[str, int]:
        return {name: self._width(self.key("test", name)) for name in self.feature_sets}

    def _width(self, key: str) -> int:
        """The size of an array's last dimension, from its header alone."""
        with self._stream(key) as stream:
            if np.lib.format.read_magic(stream) == (1, 0):
                shape, _, _ = np.lib.format.read_array_header_1_0(stream)
            else:
                shape, _, _ = np.lib.format.read_array_header_2_0(stream)
        return shape[-1] if shape else 0

    @contextmanager
    def _stream(self, key: str) -> Iterator[IO[bytes]]:
        try:
            with self._archive.open(self._entries[key]) as stream:
                yield stream
        except Exception as error:  # Damage shows as any of zipfile's and NumPy's exceptions.
            raise _DamagedError from error

    def scalar(self, key: str, default: Any) -> Any:
        if key not in self:
            return default
        if (array := self[key]).size != 1:
            raise ValueError(f"{key} must be a single value.")
        value = array.item()
        return value.decode() if isinstance(value, bytes) else value

    def strings(self, key: str) -> list[str]:
        values = self[key].ravel().tolist() if key in self else []
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values]

    def column(self, key: str, rows: int) -> list[str] | None:
        """One text for each row of features, if the bank has this array."""
        if key not in self:
            return None
        if len(values := self.strings(key)) != rows:
            raise ValueError(f"{key} has {len(values)} rows for {rows} rows of features.")
        return values

    def items(self, split: str, rows: int) -> list[str]:
        return self.column(f"{split}_paths", rows) or [*map(str, range(rows))]

    @property
    def feature_sets(self) -> list[str]:
        adapted = ["adapted"] if any(f"{split}_adapted" in self for split in SPLITS) else []
        return [*dict.fromkeys(["original", *self.strings("feature_sets"), *adapted])]

    @property
    def origin(self) -> FeatureOrigin:
        has_adapted = "adapted" in self.feature_sets
        return FeatureOrigin(
            self.scalar("backbone", None),
            tuple(self.strings("weights")),
            self.scalar("precision", "float32"),
            self.scalar("encoder_adapter", "unknown") if has_adapted else None,
            PixelRules.from_stored(json.loads(self.scalar("pixel_rules", "null"))),
        )


@contextmanager
def open_bank(path: Path) -> Iterator[BankFile]:
    """A ValueError in the block becomes one message about this bank."""
    try:
        with zipfile.ZipFile(path) as archive:
            file = BankFile(archive)
            require_format(file.scalar("format_version", 1), FORMAT_VERSION, path)
            yield file
    except (_DamagedError, zipfile.BadZipFile) as error:
        raise LiraError(
            f"The bank {path} is damaged, or holds Python objects, which are never unpickled. "
            "Save it again with numpy.savez, from arrays of numbers and strings."
        ) from error
    except (ValueError, TypeError) as error:
        raise LiraError(f"The bank {path} cannot be used: {error}") from error


def write_bank(path: Path, origin: FeatureOrigin, arrays: Mapping[str, Any]) -> None:
    described = {
        "format_version": FORMAT_VERSION,
        "backbone": origin.backbone,
        "weights": origin.weights,
        "precision": origin.precision,
        "pixel_rules": json.dumps(asdict(origin.pixels)),
        "encoder_adapter": origin.encoder_adapter,
    }
    content = {key: value for key, value in {**described, **arrays}.items() if value is not None}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **content)


def was_embedded(path: Path) -> bool:
    """Whether `lira embed` wrote this file. A bank that the user made is theirs."""
    try:
        with open_bank(path) as file:
            return all(key in file for key in ("format_version", "weights", "precision"))
    except LiraError:
        return False
