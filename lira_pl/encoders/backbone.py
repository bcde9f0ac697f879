"""Finding a backbone's weights, and naming them so that features are never mixed up.

Importing open_clip or timm takes seconds, and so does hashing the weights. Both are done once for
a model: later runs get by with its record in the cache, for as long as its files are unchanged.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from lira_pl.encoders.checkpoint import Checkpoint, stamp
from lira_pl.encoders.locations import OPEN_CLIP_CONFIG, folder_files, hub_file
from lira_pl.encoders.names import (
    HUB,
    PRESETS,
    TIMM,
    display_name,
    is_folder,
    models_of,
)
from lira_pl.encoders.records import read_record, record_file, write_record
from lira_pl.errors import LiraError
from lira_pl.storage.cache import default_cache

_RECORDS = "backbones"


@dataclass(frozen=True)
class Backbone:
    """One model, or several joined. The first one's text tower reads the prompts."""

    checkpoints: tuple[Checkpoint, ...]

    @classmethod
    def find(cls, name: str, cache: Path) -> "Backbone":
        """Resolve anything that --backbone takes, downloading weights if needed."""
        first, *others = checkpoints = [_find(model, cache) for model in models_of(name)]
        if len({checkpoint.fingerprint for checkpoint in checkpoints}) < len(checkpoints):
            raise LiraError(f"The backbone {name} names one model twice. Leave one out.")
        readers = [other.name for other in others if other.text_config is not None]
        if readers and first.text_config is None:
            raise LiraError(
                f"{first.name} has no text tower, so it cannot come first. "
                f"Write {readers[0]}+{first.name}."
            )
        return cls(tuple(checkpoints))

    @property
    def name(self) -> str:
        """With the whole path of a folder. A stored file records `display_name` instead."""
        return "+".join(checkpoint.name for checkpoint in self.checkpoints)

    @property
    def fingerprint(self) -> str:
        return "+".join(checkpoint.fingerprint for checkpoint in self.checkpoints)

    @property
    def files(self) -> list[Path]:
        """The files that the backbone is read from, which no output may replace."""
        files = [Path(file) for checkpoint in self.checkpoints for file in checkpoint.stamps]
        folders = [Path(one.name) for one in self.checkpoints if is_folder(one.name)]
        return files + [file for folder in folders for file in sorted(folder.glob("tokenizer*"))]


def locate_backbone(name: str, weights: str | None, cache: Path | None = None) -> str:
    """What to open for the name and the fingerprint that a file has stored.

    A file never records where a folder is. The cache knows each folder that this machine has used.
    """
    if not weights:
        return name
    known, parts = list(_recorded(cache or default_cache())), weights.split("+")
    words = name.split("+")
    names = words if len(words) == len(parts) else [name] * len(parts)
    models = []
    for model, part in zip(names, parts, strict=True):
        holders = [one.name for one in known if part in one.fingerprints and _is_unchanged(one)]
        holders.sort(key=lambda holder: model not in (holder, display_name(holder)))
        if not holders and len(words) != len(parts):
            return name
        models.append(holders[0] if holders else model)
    return "+".join(models)


def _find(name: str, cache: Path) -> Checkpoint:
    # A repository can change, so its record is that of its latest revision.
    is_hub = name.startswith(HUB)
    revision = hub_file(name.removeprefix(HUB), OPEN_CLIP_CONFIG).parent if is_hub else None
    file = record_file(cache / _RECORDS, [name, revision])
    if (facts := read_record(file)) and _is_unchanged(known := Checkpoint(**facts)):
        return known
    checkpoint = _identify(name)
    write_record(file, asdict(checkpoint))
    return checkpoint


def _identify(name: str) -> Checkpoint:
    if is_folder(name):
        is_timm = folder_files(Path(name))[0].name != OPEN_CLIP_CONFIG
    else:
        is_timm = PRESETS.get(name, name).startswith(TIMM)
    if is_timm:
        from lira_pl.encoders import timm_models

        if is_folder(name):
            return timm_models.from_folder(name, Path(name))
        return timm_models.from_name(name)
    from lira_pl.encoders import open_clip_models

    if is_folder(name):
        return open_clip_models.from_folder(name, Path(name))
    return (open_clip_models.from_hub if name.startswith(HUB) else open_clip_models.from_tag)(name)


def _is_unchanged(checkpoint: Checkpoint) -> bool:
    files = [Path(file) for file in checkpoint.stamps]
    try:
        if is_folder(checkpoint.name):  # A new file in it may be the one that its library reads.
            config, weights = folder_files(Path(checkpoint.name))
            files = [config, *(weights[:1] if checkpoint.library == "timm" else weights)]
        return stamp(files) == checkpoint.stamps
    except (OSError, LiraError):
        return False


def _recorded(cache: Path) -> Iterator[Checkpoint]:
    for file in sorted((cache / _RECORDS).glob("*.json")):
        if facts := read_record(file):
            yield Checkpoint(**facts)
