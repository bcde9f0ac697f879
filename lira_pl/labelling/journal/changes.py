"""From what a person says, in names, to the journal's events, in numbers."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lira_pl.errors import LiraError, listed
from lira_pl.labelling.journal.file import Event
from lira_pl.labelling.journal.record import Answer, Origin, Step, WorkRecord
from lira_pl.sources.names import class_key, classes_called, tidy

WORDS = {answer.word: answer for answer in Answer}  # Unless a class has the name.


class Given(NamedTuple):
    image: str  # Its digest.
    path: str
    answer: str | Answer


def answers(record: WorkRecord, given: Iterable[Given], origin: Origin) -> Event:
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


def new_classes(names: Iterable[str], origin: Origin) -> Event:
    return {"event": "answers", "origin": origin, "new_classes": [*names], "answers": []}


def add(record: WorkRecord, name: str) -> Event:
    return new_classes([_distinct(name, record.classes.values())], "chose")


def free_names(record: WorkRecord, names: Iterable[str]) -> list[str]:
    """A list may name classes that differ only in spelling, since it shows that both are meant."""
    checked = [_checked(name) for name in names]
    for at, name in enumerate(checked):
        if name in (*record.classes.values(), *checked[:at]):
            raise LiraError(f"The class {name!r} is named twice. Name it once.")
    return checked


def rename(record: WorkRecord, name: str, to: str) -> Event:
    number = class_number(record, name)
    others = [one for at, one in record.classes.items() if at != number]
    return {"event": "rename", "number": number, "name": _distinct(to, others)}


def merge(record: WorkRecord, name: str, into: str) -> Event:
    number, target = class_number(record, name), class_number(record, into)
    if number == target:
        raise LiraError("Merging takes two different classes.")
    return {"event": "merge", "number": number, "into": target}


def delete(record: WorkRecord, name: str) -> Event:
    number = class_number(record, name)
    if any(record.answer(image) == number for image in record.replies):
        raise LiraError(f"Images are labelled {name!r}. Merge it into another class instead.")
    return {"event": "delete", "number": number}


def can_reverse(steps: Sequence[Step], place: int) -> bool:
    """Out of turn, only answers can be, and only past answers for other images."""
    step, *later = steps[place:]
    return not any(
        step.classes or one.classes or step.replies.keys() & one.replies.keys() for one in later
    )


def find(classes: Mapping[int, str], answer: str | Answer) -> int | None:
    if isinstance(answer, Answer):
        return answer
    name, numbers = _checked(answer), list(classes)
    matches = [numbers[at] for at in classes_called(name, list(classes.values()))]
    if len(matches) > 1:
        alike = listed(classes[number] for number in matches)
        raise LiraError(f"{name!r} could be any of {alike}. Write it as the class is spelled.")
    return matches[0] if matches else WORDS.get(class_key(name))


def class_number(record: WorkRecord, name: str) -> int:
    if (number := find(record.classes, name)) is None or number < 0:
        raise LiraError(no_such_class(name, record.classes.values()))
    return number


def no_such_class(name: str, classes: Iterable[str]) -> str:
    names = list(classes)
    close = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The classes are {listed(names)}."
    hint = hint if names else "None has been named yet."
    return f"There is no class {name!r}. {hint}"


def _checked(name: object) -> str:
    if not isinstance(name, str) or not tidy(name):
        raise LiraError(
            f"{name!r} is not a class's name. Give some text, or as an answer "
            "Labeller.NONE_OF_THESE or Labeller.SKIP."
        )
    return tidy(name)


def _distinct(name: str, others: Iterable[str]) -> str:
    key = class_key(_checked(name))
    if key == Answer.NONE_OF_THESE.word:
        raise LiraError(f"{name!r} is the answer for an image of no class. Choose another name.")
    if taken := [one for one in others if class_key(one) == key]:
        raise LiraError(
            f"There is already a class {taken[0]!r}. Choose another name, or merge them."
        )
    return _checked(name)
