"""Starting in a work folder, or resuming in it, from the arguments of a `Labeller`."""

import logging
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from lira_pl.classifier import DEFAULT_BACKBONE
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES, class_prompts
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.file import Event
from lira_pl.labelling.journal.record import Answer, Period, WorkRecord
from lira_pl.labelling.pile import Location, Pile, absolute
from lira_pl.labelling.starting import StartingModel
from lira_pl.settings.common import ReadOptions
from lira_pl.sources.listing import require_existing
from lira_pl.sources.names import class_key, classes_called, tidy
from lira_pl.sources.objects import is_dataset
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.reading import labels_by_path
from lira_pl.storage import archives
from lira_pl.storage.hashing import plain

log = logging.getLogger(__name__)

Labels = Mapping[Any, str | Answer] | Location

_DEFAULTS: dict[str, Any] = {
    "target_accuracy": 0.95,
    "backbone": DEFAULT_BACKBONE,
    "precision": "auto",
    "sample_size": 2000,
}
_OF_THE_LABELLER = ("target_accuracy", "sample_size", "by")  # The others are the reader's.
OF_THE_MACHINE = ("cache", "accelerator")
# The work folder remembers these, so that a later run need not give them again.
REMEMBERED = (
    *_OF_THE_LABELLER,
    "template",
    "backbone",
    "precision",
    "framing",
    "value_range",
    "bands",
    *ReadOptions.model_fields,
)
# Any other setting changes the guesses.
_KEEP_THE_MODEL = (*_OF_THE_LABELLER, "precision", *ReadOptions.model_fields)
# The share of a pile that may come or go before it counts as grown or shrunk.
SLIGHT_CHANGE = 0.2
_SMALLEST_SAMPLE = 200
_SHORT_DIGEST = 10  # Characters. Enough to count the new images, and short in the journal.


def open_reader(
    record: WorkRecord, options: Mapping[str, Any], start: StartingModel | None
) -> tuple[SourceReader, dict[str, Any]]:
    """The reader, and the settings for the work folder to remember."""
    if unknown := options.keys() - {*REMEMBERED, *OF_THE_MACHINE}:
        raise LiraError(f"A Labeller has no option {listed(unknown)}. Its docstring lists them.")
    given = {name: value for name, value in options.items() if value is not None}
    settings = (
        _DEFAULTS | record.settings | (start.settings(given.get("cache")) if start else {}) | given
    )
    target = settings["target_accuracy"]
    if not isinstance(target, float | int) or not 0 < target < 1:
        raise LiraError(f"target_accuracy is {target!r}. Give a fraction under 1, such as 0.95.")
    if not isinstance(size := settings["sample_size"], int) or size < _SMALLEST_SAMPLE:
        raise LiraError(f"sample_size is {size!r}. Give {_SMALLEST_SAMPLE} images or more.")
    reader = SourceReader.checked({k: v for k, v in settings.items() if k not in _OF_THE_LABELLER})
    class_prompts([], reader.template or ())  # A bad template shows before the encoding.
    reader = start.reader(reader, "backbone" in given) if start else reader
    return reader, plain({name: settings[name] for name in REMEMBERED if name in settings})


def read_labels(labels: Labels | None, reader: SourceReader) -> dict[Path, str | Answer]:
    """From a mapping, a manifest, a folder of class folders or a dataset."""
    if is_dataset(labels):
        return dict(labels_by_path(labels, reader))
    if labels is None or isinstance(labels, Mapping):
        given = {Path(path): label for path, label in (labels or {}).items()}
        require_existing(given)
        return given
    require_existing([source := Path(labels).expanduser()])
    return dict(labels_by_path(source.absolute(), reader))


def class_changes(record: WorkRecord, classes: Sequence[str] | None) -> tuple[list[str], list[int]]:
    """The names to add, and the numbers of the classes to drop.

    A class that has been renamed or merged does not come back when the command is run again.
    """
    if isinstance(classes, str):
        raise LiraError(f'classes is one text, {classes!r}. Give a list, such as ["cat", "dog"].')
    given = [] if classes is None else list(classes)
    spelled = {tidy(one) for one in given if isinstance(one, str)}
    # "Cat" is the earlier "cat", unless the two are named side by side.
    respelled = {class_key(one) for one in record.past_names.keys() - spelled}
    known = {one for one in spelled if one in record.past_names or class_key(one) in respelled}
    names = [one for one in given if not (isinstance(one, str) and tidy(one) in known)]
    added, dropped = changes.free_names(record, names), _left_out(record, known)
    kept = [name for number, name in record.classes.items() if number not in dropped]
    if not kept and len(added) == 1 and "," in added[0]:
        raise LiraError(
            f"{added[0]!r} would be the only class. Name the classes with spaces between them and "
            'no commas, as in --classes cat "guinea pig".'
        )
    if dropped:
        names = [record.classes[number] for number in dropped]
        log.warning("Dropping %s, which --classes leaves out and no label uses.", listed(names))
    if added and kept:
        log.warning("Adding %s to the work folder's classes: %s.", listed(added), listed(kept))
    return added, dropped


def _left_out(record: WorkRecord, named_again: set[str]) -> list[int]:
    """To list the classes again without one of them, such as a typo, takes it back if unused."""
    if not named_again:
        return []
    wanted = {record.now_called(name) for name in named_again}
    used = {record.answer(image) for image in record.replies}
    return [
        number
        for number, as_listed in record.listed.items()
        if number in record.classes.keys() - used
        and record.classes[number] not in wanted
        and not classes_called(as_listed, list(named_again))
    ]


def check_names(
    record: WorkRecord, added: Sequence[str], labels: Mapping[Path, Any], reader: SourceReader
) -> None:
    """A prompt that the backbone refuses shows before the images are encoded."""
    names = {*record.classes.values(), *added, *(n for n in labels.values() if isinstance(n, str))}
    if prompted := sorted(names.difference(reader.extractor.unreadable_names(list(names)))):
        reader.extractor.text(class_prompts(prompted, reader.template or DEFAULT_TEMPLATES))


def check_same_pile(record: WorkRecord, present: Set[str], out: Path) -> None:
    """A pile may grow or shrink. One that has done both is another, whatever the two share."""
    answered = record.replies.keys() - record.brought.keys()
    images, shown = _short(present), answered.union(*(one.offers for one in record.periods))
    known = [record.pile, *(one.pile for one in record.periods)]
    is_known = any(_is_within(images, one) or _is_within(one, images) for one in known)
    if (shown and shown.isdisjoint(present)) or ((shown or record.tables) and not is_known):
        raise LiraError(
            f"{out} holds the answers for another pile, which shares "
            f"{len(images & record.pile)} of its {len(record.pile)} images with "
            "this one. Choose another --out, or name both piles."
        )
    if missing := answered - present:
        log.warning(
            "%d answered images have been removed from the pile, or edited. Their answers are "
            "kept, and count again if they come back.",
            len(missing),
        )


def first_period(sample: Pile) -> Event:
    """It begins before all the files have been read, so it knows only a sample and their number."""
    images = _short(set(sample.digests[: sample.size]))
    return {"event": "new_trials", "pile": sorted(images), "files": len(sample.table)}


def completion(record: WorkRecord, digests: Set[str], files: int) -> Event | None:
    """The first period's other images, unless the pile has changed since its sample was read."""
    if record.period.files != files or not record.period.pile <= (images := _short(digests)):
        return None
    return {"event": "whole_pile", "others": sorted(images - record.period.pile)}


def period_change(
    record: WorkRecord, settings: Mapping[str, Any], digests: Set[str]
) -> Event | None:
    """Only answers that tested this model on this pile test its estimate, so each has a period."""
    images = _short(digests)

    def has_this_model(period: Period) -> bool:
        of_the_model = (name for name in REMEMBERED if name not in _KEEP_THE_MODEL)
        return all(settings.get(name) == period.settings.get(name) for name in of_the_model)

    def evidence(number: int) -> tuple[int, bool]:
        period = record.periods[number]
        return len(period.trials.keys() & digests), period is record.period

    periods = enumerate(record.periods)
    if fitting := [
        at for at, one in periods if has_this_model(one) and _is_within(images, one.pile)
    ]:
        best = max(fitting, key=evidence)
        is_current = record.periods[best] is record.period
        return None if is_current else {"event": "earlier_trials", "period": best}
    if record.trials:
        cause = "The backbone, the template or the reading of the images has changed"
        if has_this_model(record.period):
            cause = f"{len(images - record.period.pile)} of the {len(images)} images are new"
        log.warning("%s. Your answers still teach, but new ones must test the estimate.", cause)
    return {"event": "new_trials", "pile": sorted(images)}


def pile_change(record: WorkRecord, digests: Set[str]) -> Event | None:
    images = _short(digests)
    came, went = sorted(images - record.pile), sorted(record.pile - images)
    return {"event": "pile", "came": came, "went": went} if came or went else None


def added_since_the_trials(record: WorkRecord, pile: Pile) -> list[bool]:
    known, is_sample = record.period.pile, bool(record.period.files)
    return [not is_sample and one[:_SHORT_DIGEST] not in known for one in pile.digests[: pile.size]]


def _short(digests: Set[str]) -> set[str]:
    return {digest[:_SHORT_DIGEST] for digest in digests}


def _is_within(images: Set[str], others: Set[str]) -> bool:
    return len(images - others) <= SLIGHT_CHANGE * len(images)


def examples(record: WorkRecord, labels: Mapping[Path, Any]) -> set[Path]:
    """The images that came with labels, in this run or an earlier one."""
    earlier = (Path(one["path"]) for one in record.brought.values())
    return {Path(absolute(path)) for path in labels} | set(filter(archives.is_file, earlier))


def new_labels(record: WorkRecord, labels: Mapping[Path, str | Answer], pile: Pile) -> Event:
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
