"""Starting in a work folder, or resuming in it, from the arguments of a `Labeller`."""

import logging
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lira_pl.classifier import DEFAULT_BACKBONE
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES, class_prompts
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.labelling import finishing, periods
from lira_pl.labelling.counts import require_countable
from lira_pl.labelling.intake import Intake
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.file import JOURNAL, Event, Journal, is_journal
from lira_pl.labelling.journal.record import Answer, WorkRecord
from lira_pl.labelling.pile import Listing, Pile, absolute
from lira_pl.labelling.progress import StageProgress
from lira_pl.labelling.starting import COPY, StartingModel, is_same_file, model_path
from lira_pl.labelling.work_folder import WorkFolder, as_seen_from_here, last_sorted_folder
from lira_pl.settings.common import ReadOptions
from lira_pl.sources.listing import Input, PathLike, require_existing
from lira_pl.sources.names import class_key, classes_called, tidy
from lira_pl.sources.objects import is_dataset
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.reading import labels_by_path
from lira_pl.storage import archives
from lira_pl.storage.hashing import plain
from lira_pl.storage.outputs import claim_output_folder
from lira_pl.storage.sorting import claim_new_subfolders

log = logging.getLogger(__name__)

Labels = Mapping[Any, str | Answer] | PathLike

SHEET = "to_label.csv"

_DEFAULTS: dict[str, Any] = {
    "target_accuracy": 0.95,
    "backbone": DEFAULT_BACKBONE,
    "precision": "auto",
    "sample_size": 2000,
}
_OF_THE_LABELLER = ("target_accuracy", "sample_size", "by")  # The others are the reader's.
OF_THE_MACHINE = ("cache", "accelerator")
# The work folder remembers these, so that a later run need not give them again.
REMEMBERED = (*_OF_THE_LABELLER, *periods.OF_THE_MODEL, "precision", *ReadOptions.model_fields)
_SMALLEST_SAMPLE = 200


def open_work_folder(
    out: PathLike,
    inputs: Sequence[Input],
    classes: Sequence[str] | None,
    labels: Labels | None,
    model: PathLike | None,
    options: Mapping[str, Any],
    progress: StageProgress | None,
) -> WorkFolder:
    """Nothing is recorded until all has gone well, so a mistyped argument leaves no trace."""
    out, model = as_seen_from_here(Path(out).expanduser().absolute()), model_path(model)
    _claim(out, inputs, labels, model)
    journal, record = Journal(out), WorkRecord()
    with ExitStack() as on_failure:
        on_failure.callback(journal.close)
        journal.replay(record.apply)
        start = StartingModel.open(model, record, out)
        reader, settings = _open_reader(record, options, start)
        if sorted_folder := last_sorted_folder(out, record):
            claim_new_subfolders(sorted_folder)
        listing, brought = Listing(inputs, reader), _read_labels(labels, reader)
        require_countable(listing.table, options["by"])

        examples, is_wanted = _examples(record, brought), _is_open(journal)
        intake = Intake(listing, examples, settings["sample_size"], progress, is_wanted)
        work = WorkFolder(out, journal, record, intake, start)
        on_failure.callback(work.close)
        if record.periods:
            periods.check_same_pile(record, intake.read_digests(), out)
        begun = start.begun(record) if start else record
        added, dropped = _class_changes(begun, classes)
        _check_names(begun, added, brought, reader)
        intake.start({*record.replies, *record.offers}, bool(record.audit))

        _enter_period(work, settings)
        if start and start.event:
            work.commit(start.event)
        if added:
            work.commit(changes.new_classes(added, "brought"))
        if dropped:
            work.commit({"event": "drop", "numbers": dropped})
        if (event := _new_labels(record, brought, work.pile))["answers"]:
            work.commit(event)
        work.moves.look_in(work.sorted_folder)
        on_failure.pop_all()
    return work


def _claim(out: Path, inputs: Sequence[Input], labels: Labels | None, model: Path | None) -> None:
    def is_ours(file: Path) -> bool:  # The model is copied before anything replaces it.
        return is_journal(file) or is_same_file(model, file)

    read = [one for one in inputs if isinstance(one, Path)]
    if isinstance(labels, str | os.PathLike):
        read.append(Path(labels).expanduser())
    claim_output_folder(out, (JOURNAL, SHEET, *finishing.FILES, COPY), is_ours=is_ours, inputs=read)


def _is_open(journal: Journal) -> Callable[[], bool]:
    """By a weak reference, or the background would keep a forgotten Labeller's folder locked."""
    reference = weakref.ref(journal)
    return lambda: bool((held := reference()) and held.is_open)


def _enter_period(work: WorkFolder, settings: Mapping[str, Any]) -> None:
    work.complete_the_period()
    if (digests := work.intake.digests) is None:
        work.commit(periods.first_period(work.pile))
    else:
        if period := periods.period_change(work.record, settings, digests):
            work.commit(period)
        if change := periods.pile_change(work.record, digests):
            work.commit(change)
    if settings != work.record.settings:
        work.commit({"event": "settings", **settings})


def _open_reader(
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


def _read_labels(labels: Labels | None, reader: SourceReader) -> dict[Path, str | Answer]:
    """From a mapping, a manifest, a folder of class folders or a dataset."""
    if is_dataset(labels):
        return dict(labels_by_path(labels, reader))
    if labels is None or isinstance(labels, Mapping):
        given = {Path(path): label for path, label in (labels or {}).items()}
        require_existing(given)
        return given
    require_existing([source := Path(labels).expanduser()])
    return dict(labels_by_path(source.absolute(), reader))


def _class_changes(
    record: WorkRecord, classes: Sequence[str] | None
) -> tuple[list[str], list[int]]:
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


def _check_names(
    record: WorkRecord, added: Sequence[str], labels: Mapping[Path, Any], reader: SourceReader
) -> None:
    """A prompt that the backbone refuses shows before the images are encoded."""
    names = {*record.classes.values(), *added, *(n for n in labels.values() if isinstance(n, str))}
    if prompted := sorted(names.difference(reader.extractor.unreadable_names(list(names)))):
        reader.extractor.text(class_prompts(prompted, reader.template or DEFAULT_TEMPLATES))


def _examples(record: WorkRecord, labels: Mapping[Path, Any]) -> set[Path]:
    """The images that came with labels, in this run or an earlier one."""
    earlier = (Path(one["path"]) for one in record.brought.values())
    return {Path(absolute(path)) for path in labels} | set(filter(archives.is_file, earlier))


def _new_labels(record: WorkRecord, labels: Mapping[Path, str | Answer], pile: Pile) -> Event:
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
