"""What the journal's events add up to: the classes, the answers, the offers and the audit.

An image is known by the digest of its content, so it keeps its answer when it is moved or renamed.
A class is known by a number, so it keeps its answers when it is renamed or merged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from lira_pl.labelling.journal.file import Event
from lira_pl.sources.names import classes_called, tidy

_FEWEST_TRIALS_OF_VERSION_1 = 50


class Answer(IntEnum):
    """The answers that are not a class. They are negative, and a class's number never is."""

    NONE_OF_THESE = -1
    SKIP = -2

    @property
    def word(self) -> str:
        return self.name.lower().replace("_", " ")


# An image that was `offered` tests the model fairly. One that a person `chose`, perhaps because it
# was wrong, does not. Nor does a label that they `brought` with them, or a hit that a search
# `found`, which may also have been answered in bulk and without a look.
Origin = Literal["offered", "chose", "found", "brought"]


class Forecast(NamedTuple):
    """What the model said of an image when it offered it."""

    guess: int
    lead: float  # Of the guess over the other outcomes, as uncalibrated log odds.
    labels: int  # How many labels the model had.
    newest: int = 0  # The highest number among the classes that it had. Version 1 has none.


class Reply(NamedTuple):
    answer: int
    confirmed: bool  # The same answer was given twice, so it is not questioned again.
    origin: Origin
    first: int  # The image's first answer, other than a skip or one that a new class has replaced.
    classes: int  # A class with this number or a higher one did not exist yet.
    as_a_hit: int | None = None  # The last answer that it was given as a search's hit.


class Step(NamedTuple):
    """A change that can be undone, or redone, with what that puts back."""

    revision: int  # The one that the change made. It keeps this when it is undone and redone.
    what: str  # In words.
    replies: dict[str, Reply | None]
    classes: tuple[dict[int, str], dict[int, int], dict[str, int]] | None  # If it changes them.


@dataclass
class Period:
    """A time in which the answers tested one model on one pile."""

    pile: frozenset[str] = frozenset()  # Its short digests, from when the period began.
    settings: dict[str, Any] = field(default_factory=dict)
    files: int | None = None  # Of the pile, for as long as `pile` holds only a sample of it.
    offers: dict[str, Forecast] = field(default_factory=dict)
    trials: dict[str, Forecast] = field(default_factory=dict)  # Offers that were then answered.
    history: dict[int, list[float]] = field(default_factory=dict)  # Estimates, by labels given.


@dataclass
class WorkRecord:
    settings: dict[str, Any] = field(default_factory=dict)
    classes: dict[int, str] = field(default_factory=dict)
    merged: dict[int, int] = field(default_factory=dict)  # A former class, and its successor.
    past_names: dict[str, int] = field(default_factory=dict)  # Every name that a class has had.
    next_number: int = 0
    listed: dict[int, str] = field(default_factory=dict)  # The arguments' classes, as named there.
    has_names: bool = False  # Whether classes were listed at the start, and not named as they came.
    start: Event | None = None  # The classifier that it started from, whose classes come first.
    replies: dict[str, Reply] = field(default_factory=dict)
    changed: dict[str, int] = field(default_factory=dict)  # The revision of each last change.
    brought: dict[str, Event] = field(default_factory=dict)  # Their paths and labels, as given.
    pile: frozenset[str] = frozenset()  # The short digests of the pile that was last opened.
    period: Period = field(default_factory=Period)
    periods: list[Period] = field(default_factory=list)
    seen: set[str] = field(default_factory=set)  # Images whose label the model has ever had.
    hits: set[str] = field(default_factory=set)  # Images that a search has shown.
    new_hits: set[str] = field(default_factory=set)  # Those since the last answers.
    audit: Event | None = None
    audits: int = 0
    audited_answers: dict[str, int] = field(default_factory=dict)  # From when the audit began.
    audited_classes: set[int] = field(default_factory=set)  # From then, or named for a draw.
    tables: dict[str, str] = field(default_factory=dict)  # The digests of the results, by name.
    absent: int = 0  # The answered images that the results lack, since they had left the pile.
    sorting: Event | None = None  # The folder that was last sorted into, and whether by copies.
    steps: list[Step] = field(default_factory=list)
    undone: list[Step] = field(default_factory=list)
    revision: int = 0  # Rises with every event that could change a prediction.

    @property
    def offers(self) -> dict[str, Forecast]:
        return self.period.offers

    @property
    def trials(self) -> dict[str, Forecast]:
        return self.period.trials

    def apply(self, event: Event) -> None:
        content = dict(event)
        kind = content.pop("event")
        self.revision += kind not in ("offers", "hits", "tables", "sorting", "whole_pile")
        getattr(self, f"_on_{kind}")(**content)

    def current(self, number: int) -> int:
        """The class that this one has been merged into, or itself."""
        while number in self.merged:
            number = self.merged[number]
        return number

    def answer(self, image: str) -> int | None:
        reply = self.replies.get(image)
        return self.current(reply.answer) if reply else None

    def name(self, answer: int) -> str | Answer:
        return Answer(answer) if answer < 0 else self.classes[answer]

    def now_called(self, name: str) -> str:
        """What has become of the class that was last given this name, however it is spelled."""
        if tidy(name) in self.classes.values():
            return name
        past = list(self.past_names)
        numbers = {self.current(self.past_names[past[at]]) for at in classes_called(name, past)}
        return self.classes.get(numbers.pop(), name) if len(numbers) == 1 else name

    def is_unchecked(self, image: str) -> bool:
        """Whether its answer was given to a search's hit, and has not been asked for since."""
        return image in self.replies and self.replies[image].origin == "found"

    def was_answered_here(self, image: str) -> bool:
        """Whether its label was given in this work folder, and did not merely come from a file."""
        reply = self.replies.get(image)
        return reply is not None and reply.origin != "brought" and reply.answer != Answer.SKIP

    def _on_settings(self, **settings: Any) -> None:
        self.settings |= settings
        self.period.settings = dict(self.settings)

    def _on_start(self, **start: Any) -> None:
        """Its classes are not `listed`, so that no later list drops one which is absent."""
        self.start, self.has_names, self.next_number = start, True, len(start["classes"])
        for number, name in enumerate(start["classes"]):
            self._name(number, name)

    def _on_new_trials(self, pile: list[str], files: int | None = None) -> None:
        """The forecasts so far were another model's, or were about another pile."""
        self.pile = frozenset(pile)
        self.period = Period(self.pile, dict(self.settings), files)
        self.periods.append(self.period)

    def _on_whole_pile(self, others: list[str]) -> None:
        self.pile = self.period.pile = self.period.pile.union(others)
        self.period.files = None

    def _on_earlier_trials(self, period: int) -> None:
        self.period = self.periods[period]

    def _on_pile(self, came: list[str], went: list[str]) -> None:
        self.pile = self.pile.difference(went).union(came)

    def _on_offers(
        self,
        offers: dict[str, list[Any]],
        labels: int,
        tested: list[float] | None = None,
        estimate: list[float] | None = None,  # Version 1 stored it even before it was tested.
    ) -> None:
        if estimate and len(self.trials) >= _FEWEST_TRIALS_OF_VERSION_1:
            tested = estimate
        if tested:
            self.period.history[labels] = tested
        for image, forecast in offers.items():
            if image in self.seen or image not in self.new_hits:
                self.offers[image] = Forecast(*forecast)

    def _on_hits(self, images: list[str], unprompted: bool = False) -> None:
        """A person picks among hits, so none tests the model until a later round offers it.

        Their offers may stand if answers to hits will be marked as `unprompted`.
        """
        self.hits.update(images)
        for image in () if unprompted else images:
            self.new_hits.add(image)
            self.offers.pop(image, None)

    def _on_answers(self, origin: Origin, new_classes: list[str], answers: list[Event]) -> None:
        """Adding classes is this event too, so one undo takes back an answer and its new class."""
        images = [one["image"] for one in answers]
        self._remember(_in_words(answers, new_classes), images, of_classes=bool(new_classes))
        for name in new_classes:
            self._name(self.next_number, name)
            if origin == "brought":
                self.listed[self.next_number] = name
            self.next_number += 1
        for one in answers:
            image, answer = one["image"], one["answer"]
            is_offered = origin == "offered" and image in self.offers
            is_a_hit = image in self.hits and origin != "brought" and not is_offered
            if is_offered and image not in self.seen:
                self.trials[image] = self.offers[image]
                if answer >= self.next_number - len(new_classes):
                    self.audited_classes.add(answer)
            if answer != Answer.SKIP:
                self.seen.add(image)
            earlier = self.replies.get(image)
            is_second = earlier and earlier.answer != Answer.SKIP and answer < earlier.classes
            first = earlier.first if earlier and is_second else answer
            is_confirmed = self.answer(image) == answer
            reply = Reply(answer, is_confirmed, origin, first, self.next_number)
            if not is_a_hit or answer == Answer.SKIP:
                self._reply(image, reply._replace(as_a_hit=earlier and earlier.as_a_hit))
            elif not is_confirmed:  # To repeat an answer in bulk is no second look.
                self._reply(image, reply._replace(origin="found", as_a_hit=answer))
            if origin == "brought":
                self.brought[image] = one
        if answers:
            self.new_hits.clear()
        if origin == "brought":
            self.has_names |= len(self.classes) > 1 and self.replies.keys() <= self.brought.keys()
            self._forget_steps()  # The command would only bring them again.

    def _on_rename(self, number: int, name: str) -> None:
        self._remember(f"the renaming of “{self.classes[number]}” to “{name}”")
        self._name(number, name)

    def _on_merge(self, number: int, into: int) -> None:
        self._remember(f"the merging of “{self.classes[number]}” into “{self.classes[into]}”")
        del self.classes[number]
        self.merged[number] = into

    def _on_delete(self, number: int) -> None:
        """Its name is remembered, so that the same command does not bring the class back."""
        self._remember(f"the deleting of “{self.classes[number]}”")
        del self.classes[number]

    def _on_drop(self, numbers: list[int]) -> None:
        """Of classes that the arguments no longer name, and no image is labelled with."""
        self.classes = {at: name for at, name in self.classes.items() if at not in numbers}
        self.past_names = {
            name: at for name, at in self.past_names.items() if self.current(at) not in numbers
        }
        self._forget_steps()

    def _on_tables(self, digests: dict[str, str], absent: int = 0) -> None:
        self.tables, self.absent = digests, absent

    def _on_sorting(self, **sorting: Any) -> None:
        self.sorting = sorting

    def _on_undo(self, place: int = -1) -> None:
        self.undone.append(self._put_back(self.steps.pop(place)))

    def _on_redo(self, place: int) -> None:
        self.steps.append(self._put_back(self.undone.pop(place)))

    def _on_audit(self, **audit: Any) -> None:
        self.audit, self.audits = audit, self.audits + 1
        self.audited_answers = {image: reply.answer for image, reply in self.replies.items()}
        self.audited_classes = set(self.classes)
        self._forget_steps()  # The audit rests on the answers that came before it.

    def _on_end_audit(self) -> None:
        self.audit = None

    def _name(self, number: int, name: str) -> None:
        self.classes[number] = name
        self.past_names[name] = number

    def _reply(self, image: str, reply: Reply | None) -> None:
        self.changed[image] = self.revision
        if reply:
            self.replies[image] = reply
        else:
            del self.replies[image]

    def _remember(self, what: str, images: Sequence[str] = (), of_classes: bool = True) -> None:
        replies = {image: self.replies.get(image) for image in images}
        classes = dict(self.classes), dict(self.merged), dict(self.past_names)
        self.steps.append(Step(self.revision, what, replies, classes if of_classes else None))
        self.undone.clear()

    def _put_back(self, step: Step) -> Step:
        """Return the step that reverses this."""
        replies = {image: self.replies.get(image) for image in step.replies}
        classes = step.classes and (self.classes, self.merged, self.past_names)
        if step.classes:
            self.classes, self.merged, self.past_names = step.classes
        for image, reply in step.replies.items():
            self._reply(image, reply)
        return step._replace(replies=replies, classes=classes)

    def _forget_steps(self) -> None:
        self.steps, self.undone = [], []


def _in_words(answers: list[Event], new_classes: list[str]) -> str:
    parts = [f"the new class “{name}”" for name in new_classes]
    if len(answers) > 1:
        parts.append(f"{len(answers)} answers")
    elif answers:
        label, file = answers[0]["label"], PurePath(answers[0]["path"]).name
        said = label if isinstance(label, str) else Answer(label).word
        parts.append(f"the answer “{said}” for {file}")
    return " and ".join(parts)
