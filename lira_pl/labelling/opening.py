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
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.file import Event
from lira_pl.labelling.journal.record import Answer, Record
from lira_pl.labelling.pile import Pile, absolute
from lira_pl.sources.listing import require_existing
from lira_pl.sources.manifest import is_manifest, listed_images
from lira_pl.sources.names import folded, tidy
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
_KEEP_THE_MODEL = ("target_accuracy", "precision")  # Any other setting changes the guesses.
_MOST_UNTESTED = 0.2  # The share of a pile that may be newer than the tests of its estimate.
_SHORT_DIGEST = 10  # Characters. Enough to count the new images, and short in the journal.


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
    require_existing([source := Path(labels).expanduser()])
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


def class_changes(
    record: Record, classes: Sequence[str] | None, labels: Mapping[Path, Any]
) -> tuple[list[str], list[int]]:
    """The names to add, and the numbers of the classes to drop.

    A class that has been renamed or merged does not come back when the command is run again.
    """
    if isinstance(classes, str):
        raise LiraError(f'classes is one text, {classes!r}. Give a list, such as ["cat", "dog"].')
    given = [] if classes is None else list(classes)
    spelled = {tidy(one) for one in given if isinstance(one, str)}
    # "Cat" is the earlier "cat", unless the two are named side by side.
    respelled = {folded(one) for one in record.past_names.keys() - spelled}
    known = {one for one in spelled if one in record.past_names or folded(one) in respelled}
    names = [one for one in given if not (isinstance(one, str) and tidy(one) in known)]
    added, dropped = changes.free_names(record, names), _left_out(record, known)
    kept = [name for number, name in record.classes.items() if number not in dropped]
    named = dict(enumerate([*kept, *added]))
    others = {one for one in set(labels.values()) if changes.find(named, one) is None}
    if len(named) + len({folded(str(one)) for one in others}) < 2:
        raise LiraError(
            "Labelling takes at least two classes. Name them with spaces between them and no "
            'commas, as in --classes cat "guinea pig", or give the labels that you already have, '
            "as --labels."
        )
    if dropped:
        names = [record.classes[number] for number in dropped]
        log.warning("Dropping %s, which --classes leaves out and no label uses.", listed(names))
    if added and kept:
        log.warning("Adding %s to the work folder's classes: %s.", listed(added), listed(kept))
    return added, dropped


def _left_out(record: Record, named_again: set[str]) -> list[int]:
    """To list the classes again without one of them, such as a typo, takes it back if unused."""
    if not named_again:
        return []
    wanted = {record.now_called(name) for name in named_again}
    unused = record.listed - {record.answer(image) for image in record.replies}
    return [at for at, name in record.classes.items() if at in unused and name not in wanted]


def check_same_pile(record: Record, listing: Sequence[Picture], out: Path) -> None:
    answered = record.replies.keys() - record.brought.keys()
    present = {picture.digest_if_readable() for picture in listing}
    if (shown := answered | record.offers.keys()) and shown.isdisjoint(present):
        raise LiraError(
            f"{out} holds the answers for another pile: none of the {len(shown)} images that it "
            "has asked about is in this one. Choose another --out, or name both piles."
        )
    if missing := answered - present:
        log.warning(
            "%d answered images have been removed from the pile, or edited. Their answers are "
            "kept, and count again if they come back.",
            len(missing),
        )


def new_trials(record: Record, settings: Mapping[str, Any], pile: Pile) -> Event | None:
    """Start testing the estimate afresh, if the answers so far tested another model or pile."""
    images = {digest[:_SHORT_DIGEST] for digest in pile.digests[: pile.size]}
    of_the_model = (name for name in REMEMBERED if name not in _KEEP_THE_MODEL)
    if any(settings.get(name) != record.settings.get(name) for name in of_the_model):
        cause = "The backbone, the template or the reading of the images has changed"
    elif (new := len(images - record.tested_pile)) > _MOST_UNTESTED * len(images):
        cause = f"{new} of the {len(images)} images are new"
    else:
        return None
    if record.trials:
        log.warning("%s. Your answers still teach, but new ones must test the estimate.", cause)
    return {"event": "new_trials", "pile": sorted(images)}


def examples(record: Record, labels: Mapping[Path, Any]) -> set[Path]:
    """The images that came with labels, in this run or an earlier one."""
    earlier = (Path(one["path"]) for one in record.brought.values())
    return {Path(absolute(path)) for path in labels} | set(filter(Path.is_file, earlier))


def new_labels(record: Record, labels: Mapping[Path, str | Answer], pile: Pile) -> Event:
    """The labels that have changed since they were last brought. None overrules an answer."""
    rows = ((pile.rows.get(absolute(path)), path, label) for path, label in labels.items())
    given = [
        changes.Given(image, absolute(path), label)
        for row, path, label in rows
        if (image := Picture.at(path).digest_if_readable() if row is None else pile.digests[row])
    ]
    event, new, differing = changes.answers(record, given, "brought"), [], []
    for one in event["answers"]:
        image = one["image"]
        if record.brought.get(image, {}).get("label") == one["label"]:
            continue
        if not record.was_answered_here(image):
            new.append(one)
        elif record.answer(image) != one["answer"]:
            differing.append(one["path"])
    if differing:
        log.warning("Kept your answers, where --labels differs from them: %s", listed(differing, 5))
    if lost := record.brought.keys() - {*pile.digests, *(one.image for one in given)}:
        log.warning(
            "%d images that came with labels are gone, or unreadable, and teach nothing now. If "
            "they have been moved, give --labels again.",
            len(lost),
        )
    return event | {"answers": new}
