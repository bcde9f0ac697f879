"""Starting in a work folder, or resuming in it, from the arguments of a `Labeller`."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from lira_pl.classifier import DEFAULT_BACKBONE
from lira_pl.encoders.prompts import class_prompts
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.labelling import changes
from lira_pl.labelling.journal import Event
from lira_pl.labelling.pile import Pile, absolute
from lira_pl.labelling.record import Answer, Record
from lira_pl.sources.listing import require_existing
from lira_pl.sources.manifest import is_manifest, listed_images
from lira_pl.sources.names import tidy
from lira_pl.sources.opening import SourceReader
from lira_pl.storage.hashing import plain

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]
Labels = Mapping[Any, str | Answer] | Location

_DEFAULTS: dict[str, Any] = {
    "target_accuracy": 0.95,
    "backbone": DEFAULT_BACKBONE,
    "precision": "auto",
}
OF_THE_MACHINE = ("cache", "accelerator")
# The work folder remembers these, so that a later run need not give them again.
REMEMBERED = (
    "target_accuracy",
    "template",
    "backbone",
    "precision",
    "framing",
    "value_range",
    "bands",
)


def open_reader(record: Record, options: Mapping[str, Any]) -> tuple[SourceReader, dict[str, Any]]:
    """The reader, and the settings for the work folder to remember."""
    if unknown := options.keys() - {*REMEMBERED, *OF_THE_MACHINE}:
        raise LiraError(f"A Labeller has no option {listed(unknown)}. Its docstring lists them.")
    given = {name: value for name, value in options.items() if value is not None}
    settings = _DEFAULTS | record.settings | given
    target = settings["target_accuracy"]
    if not isinstance(target, float | int) or not 0 < target < 1:
        raise LiraError(f"target_accuracy is {target!r}. Give a fraction under 1, such as 0.95.")
    try:
        reader = SourceReader(**{k: v for k, v in settings.items() if k != "target_accuracy"})
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise LiraError(f"{first['loc'][0]} is {first['input']!r}. {first['msg']}.") from error
    class_prompts([], reader.template or ())  # A bad template shows before the encoding.
    return reader, plain({name: settings[name] for name in REMEMBERED if name in settings})


def read_labels(labels: Labels | None, reader: SourceReader) -> dict[Path, str | Answer]:
    """From a mapping, a manifest or a folder of class folders."""
    if labels is None or isinstance(labels, Mapping):
        given = {Path(path): label for path, label in (labels or {}).items()}
        require_existing(given)
        return given
    require_existing([source := Path(labels)])
    if is_manifest(source):
        found = {row.path: row.label for row in listed_images(source, reader.columns) if row.label}
    else:
        images = reader.read_images(absolute(source))
        found = {
            Path(picture.name): images.class_names[label]
            for split in images.splits.values()
            for picture, label in zip(split.pictures, split.labels, strict=True)
        }
    if not found:
        raise LiraError(f"{source} has no labels. Give it a column called label, or leave it out.")
    return dict(found)


def new_classes(record: Record, classes: Sequence[str] | None, labels: Mapping[Path, Any]) -> Event:
    """A class that has been renamed or merged does not come back when the command is run again."""
    if isinstance(classes, str):
        raise LiraError(f'classes is one text, {classes!r}. Give a list, such as ["cat", "dog"].')
    names = [
        one
        for one in classes or ()
        if not (isinstance(one, str) and tidy(one) in record.past_names)
    ]
    event = changes.new_classes(record, names, "brought")
    labelled = {label for label in labels.values() if not isinstance(label, Answer)}
    if len({*record.classes.values(), *event["new_classes"], *labelled}) < 2:
        raise LiraError(
            'Labelling takes at least two classes. Name them, as in --classes cat "guinea pig", '
            "or give the labels that you already have, as --labels."
        )
    return event


def check_same_pile(record: Record, listing: Sequence[Picture], out: Path) -> None:
    answered = record.replies.keys() - record.brought.keys()
    missing = answered - {picture.digest_if_readable() for picture in listing}
    if missing and missing == answered:
        raise LiraError(
            f"{out} holds the answers for another pile: none of its {len(answered)} answered "
            "images is in this one. Choose another --out, or name both piles."
        )
    if missing:
        log.warning(
            "%d answered images have been removed from the pile, or edited. Their answers are "
            "kept, and count again if they come back.",
            len(missing),
        )


def examples(record: Record, labels: Mapping[Path, Any]) -> set[Path]:
    """The images that came with labels, in this run or an earlier one."""
    earlier = (Path(one["path"]) for one in record.brought.values())
    return {Path(absolute(path)) for path in labels} | set(filter(Path.is_file, earlier))


def new_labels(record: Record, labels: Mapping[Path, str | Answer], pile: Pile) -> Event:
    """A label that was brought before does not overrule an answer that has changed it since."""
    rows = ((pile.rows.get(absolute(path)), path, label) for path, label in labels.items())
    given = [
        changes.Given(image, absolute(path), label)
        for row, path, label in rows
        if (image := Picture.at(path).digest_if_readable() if row is None else pile.digests[row])
        and record.brought.get(image, {}).get("label") != label
    ]
    return changes.answers(record, given, "brought")
