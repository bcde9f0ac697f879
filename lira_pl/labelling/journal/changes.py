"""From what a person says, in names, to the journal's events, in numbers."""

import difflib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lira_pl.errors import LiraError, listed
from lira_pl.labelling.journal.file import Event
from lira_pl.labelling.journal.record import Answer, Origin, Record
from lira_pl.sources.names import tidy

WORDS = {"none of these": Answer.NONE_OF_THESE, "skip": Answer.SKIP}  # Unless a class has the name.


class Given(NamedTuple):
    image: str  # Its digest.
    path: str
    answer: str | Answer


def answers(record: Record, given: Iterable[Given], origin: Origin) -> Event:
    """A name that no class has makes a new class."""
    classes, entries = dict(record.classes), dict[str, Event]()
    for image, path, answer in given:
        may_be_outdated = origin == "brought" and isinstance(answer, str)
        name = record.now_called(str(answer)) if may_be_outdated else answer
        if (number := find(classes, name)) is None:
            number = record.next_number + len(classes) - len(record.classes)
            classes[number] = _checked(answer)
        entry = {"image": image, "path": path, "answer": number, "label": answer}
        if (first := entries.setdefault(image, entry))["answer"] != number:
            raise LiraError(
                f"{listed([first['path'], path])} are copies of one image, with different labels. "
                "Give them the same one."
            )
    new = list(classes.values())[len(record.classes) :]
    return {
        "event": "answers",
        "origin": origin,
        "new_classes": new,
        "answers": [*entries.values()],
    }


def new_classes(record: Record, names: Iterable[str], origin: Origin) -> Event:
    added = free_names(record, names)
    return {"event": "answers", "origin": origin, "new_classes": added, "answers": []}


def free_names(record: Record, names: Iterable[str]) -> list[str]:
    checked = [_checked(name) for name in names]
    for at, name in enumerate(checked):
        _require_free(name, [*record.classes.values(), *checked[:at]])
    return checked


def rename(record: Record, name: str, to: str) -> Event:
    number = class_number(record, name)
    _require_free(_checked(to), [one for at, one in record.classes.items() if at != number])
    return {"event": "rename", "number": number, "name": _checked(to)}


def merge(record: Record, name: str, into: str) -> Event:
    number, target = class_number(record, name), class_number(record, into)
    if number == target or len(record.classes) <= 2:
        raise LiraError("Merging takes two different classes, and must leave at least two.")
    return {"event": "merge", "number": number, "into": target}


def find(classes: Mapping[int, str], answer: str | Answer) -> int | None:
    """Letter case is ignored, unless it is all that parts two classes."""
    if isinstance(answer, Answer):
        return answer
    name = _checked(answer)
    exact = [number for number, one in classes.items() if one == name]
    loose = [number for number, one in classes.items() if one.casefold() == name.casefold()]
    if len(matches := exact or loose) > 1:
        alike = listed(classes[number] for number in matches)
        raise LiraError(f"{name!r} could be any of {alike}. Write it as the class is spelled.")
    return matches[0] if matches else WORDS.get(name.casefold())


def class_number(record: Record, name: str) -> int:
    if (number := find(record.classes, name)) is None or number < 0:
        raise LiraError(no_such_class(name, record.classes.values()))
    return number


def no_such_class(name: str, classes: Iterable[str]) -> str:
    names = list(classes)
    close = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The classes are {listed(names)}."
    return f"There is no class {name!r}. {hint}"


def _checked(name: object) -> str:
    if not isinstance(name, str) or not tidy(name):
        raise LiraError(
            f"{name!r} is not a class's name. Give some text, or as an answer "
            "Labeller.NONE_OF_THESE or Labeller.SKIP."
        )
    return tidy(name)


def _require_free(name: str, taken: Iterable[str]) -> None:
    if name in taken:
        raise LiraError(f"There is already a class {name!r}. Choose another name, or merge them.")
