"""The earlier classifier that a work folder starts from, of which the folder keeps a copy."""

import logging
import os
import re
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, final

import torch

from lira_pl.classifier.model import Model
from lira_pl.classifier.model_file import load_model
from lira_pl.errors import LiraError, printable
from lira_pl.labelling.finishing import MODEL
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.file import Event
from lira_pl.labelling.journal.record import WorkRecord
from lira_pl.labelling.learning.opinion import Opinion
from lira_pl.labelling.pile import Pile, absolute
from lira_pl.labelling.rehearsal import Rehearsal, opinion_of
from lira_pl.sources.listing import PathLike
from lira_pl.sources.opening import SourceReader
from lira_pl.storage.atomic import write_bytes
from lira_pl.storage.hashing import file_digest

log = logging.getLogger(__name__)

COPY = "starting-model.safetensors"

_CPU = torch.device("cpu")
_PIXEL_RULES = ("framing", "value_range", "bands")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


def model_path(given: Any) -> Path | None:
    if given is not None and not isinstance(given, str | os.PathLike):
        raise LiraError("model is the path of a classifier's file. Save the classifier first.")
    return None if given is None else Path(given).expanduser()


def is_same_file(given: Path | None, other: Path) -> bool:
    return given is not None and given.resolve() == other.resolve()


@final
@dataclass
class StartingModel:
    model: Model
    event: Event | None  # For the journal, in a work folder that is only now starting from it.
    _latest: tuple[Pile, Opinion] | None = None

    @classmethod
    def open(cls, given: Path | None, record: WorkRecord, out: Path) -> "StartingModel | None":
        """A folder that has begun goes on as it began, whatever has become of the file since."""
        if given and not record.next_number and not record.replies:
            return cls._begin(given, out / COPY)
        if given and not is_same_file(given, out / MODEL):
            _check_given_again(given, record.start, out)
        if not record.start:
            return None
        if not _has_digest(out / COPY, record.start):
            if not given or not _has_digest(given, record.start):
                raise LiraError(
                    f"{out / COPY} is missing or has been changed. Give the classifier that this "
                    f"work folder started from as --model. It was {record.start['path']}."
                )
            write_bytes(out / COPY, given.read_bytes())
        return cls(load_model(out / COPY, _CPU), None)

    @classmethod
    def _begin(cls, given: Path, copy: Path) -> "StartingModel":
        model = load_model(given, _CPU)
        classes = changes.free_names(WorkRecord(), map(str, model.classes))
        write_bytes(copy, given.read_bytes())
        event = {"classes": classes, "digest": file_digest(copy), "path": absolute(given)}
        return cls(model, {"event": "start", **event})

    def begun(self, record: WorkRecord) -> WorkRecord:
        """The record as it will be with the classifier's classes."""
        if self.event:
            (record := deepcopy(record)).apply(self.event)
        return record

    def settings(self, cache: PathLike | None) -> dict[str, Any]:
        """The classifier's own, on the first run. After that, the work folder remembers them."""
        if not self.event:
            return {}
        origin = self.model.origin
        own = {name: getattr(origin.pixels, name) for name in _PIXEL_RULES}
        own |= {"template": self.model.templates, "precision": origin.precision}
        own |= {"target_accuracy": self.model.acceptance.target}
        own |= {"backbone": origin.locate(Path(cache).expanduser() if cache else None)}
        return {name: value for name, value in own.items() if value}

    def reader(self, asked: SourceReader, is_backbone_given: bool) -> SourceReader:
        """With the classifier's encoders, since its examples are their features."""
        model, rules = self.model, self.model.origin.pixels
        backbone = asked.backbone if is_backbone_given or not self.event else None
        extractor = model.extractor(backbone, asked.cache, asked.device, asked.precision)
        model.check_widths({name: one.width for name, one in extractor.sets.items()})
        is_as_published = replace(asked.pixel_rules(False), pillow_only=True) == rules
        has_its_templates = list(asked.template or ()) == list(model.templates or ())
        reader = SourceReader.of(
            asked,
            fixed_rules=rules if is_as_published else None,
            own_sentences=model.own_sentences if has_its_templates else {},
        )
        vars(reader).update(extractor=extractor, loaded_adapter=model.encoder_adapter)
        return reader

    def labels_of(self, names: list[str]) -> list[Any]:
        """A classifier of integers leads to another, unless a class now has a word as its name."""
        had_integers = all(type(one) is int for one in self.model.classes)
        return [*map(int, names)] if had_integers and all(map(_INTEGER.fullmatch, names)) else names

    def rehearsal(self, pile: Pile, successors: list[int]) -> Rehearsal:
        if not self._latest or self._latest[0] is not pile:
            self._latest = pile, opinion_of(self.model, pile.features)
        return Rehearsal(self.model, self._latest[1]._replace(successors=torch.tensor(successors)))


def _check_given_again(given: Path, start: Event | None, out: Path) -> None:
    if start and _has_digest(given, start):
        return
    if not start or (given.exists() and absolute(given) != start["path"]):
        how = f"from {printable(start['path'])}" if start else "without a classifier"
        raise LiraError(
            f"{out} was started {how}. Leave out --model to go on there, or choose another --out "
            f"to start from {printable(given)}."
        )
    log.warning(
        "%s has been moved or changed. The work folder goes on with its own copy of the classifier "
        "that it started from.",
        printable(given),
    )


def _has_digest(file: Path, start: Event) -> bool:
    return file.is_file() and file_digest(file) == start["digest"]
