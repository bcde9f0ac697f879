"""What the journal's events add up to: the classes, the answers, the offers and the audit.

An image is known by the digest of its content, so it keeps its answer when it is moved or renamed.
A class is known by a number, so it keeps its answers when it is renamed or merged.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from lira_pl.labelling.journal.file import Event
from lira_pl.sources.names import folded, tidy


class Answer(IntEnum):
    """The answers that are not a class. They are negative, and a class's number never is."""

    NONE_OF_THESE = -1
    SKIP = -2


# An image that was `offered` tests the model fairly. One that a person `chose`, perhaps because it
# was wrong, does not. Nor does a label that they `brought` with them.
Origin = Literal["offered", "chose", "brought"]


class Forecast(NamedTuple):
    """What the model said of an image when it offered it."""

    guess: int
    lead: float  # Of the guess over the other outcomes, as uncalibrated log odds.
    labels: int  # How many labels the model had.


class Reply(NamedTuple):
    answer: int
    confirmed: bool  # The same answer was given twice, so it is not questioned again.
    origin: Origin


class _Step(NamedTuple):
    """What `undo` puts back."""

    classes: dict[int, str]
    merged: dict[int, int]
    past_names: dict[str, int]
    replies: dict[str, Reply | None]


@dataclass
class Record:
    settings: dict[str, Any] = field(default_factory=dict)
    classes: dict[int, str] = field(default_factory=dict)
    merged: dict[int, int] = field(default_factory=dict)  # A former class, and its successor.
    past_names: dict[str, int] = field(default_factory=dict)  # Every name that a class has had.
    next_number: int = 0
    listed: set[int] = field(default_factory=set)  # Classes that came from the arguments.
    replies: dict[str, Reply] = field(default_factory=dict)
    brought: dict[str, Event] = field(default_factory=dict)  # Their paths and labels, as given.
    offers: dict[str, Forecast] = field(default_factory=dict)
    trials: dict[str, Forecast] = field(default_factory=dict)  # Offers that were then answered.
    tested_pile: frozenset[str] = frozenset()  # Its short digests, from when the trials began.
    seen: set[str] = field(default_factory=set)  # Images whose label the model has ever had.
    history: dict[int, list[float]] = field(default_factory=dict)  # Estimates, by labels given.
    audit: Event | None = None
    audits: int = 0
    tables: dict[str, str] = field(default_factory=dict)  # The digests of the results, by name.
    sorting: Event | None = None  # The folder that was last sorted into, and whether by copies.
    steps: list[_Step] = field(default_factory=list)
    revision: int = 0  # Rises with every event that could change a prediction.

    def apply(self, event: Event) -> None:
        content = dict(event)
        kind = content.pop("event")
        getattr(self, f"_on_{kind}")(**content)
        self.revision += kind not in ("offers", "tables", "sorting")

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
        """What has become of the class that was last given this name, in any letter case."""
        if tidy(name) in self.classes.values():
            return name
        number = self.past_names.get(tidy(name))
        if number is None:
            alike = {at for one, at in self.past_names.items() if folded(one) == folded(name)}
            if len(alike) != 1:
                return name
            number = alike.pop()
        return self.classes[self.current(number)]

    def was_answered_here(self, image: str) -> bool:
        """Whether its label was given in this work folder, and did not merely come from a file."""
        reply = self.replies.get(image)
        return reply is not None and reply.origin != "brought" and reply.answer != Answer.SKIP

    def _on_settings(self, **settings: Any) -> None:
        self.settings |= settings

    def _on_new_trials(self, pile: list[str]) -> None:
        """The forecasts so far were another model's, or were about another pile."""
        self.tested_pile, self.offers, self.trials = frozenset(pile), {}, {}

    def _on_offers(self, offers: dict[str, list[Any]], labels: int, estimate: list[float]) -> None:
        self.history[labels] = estimate
        self.offers |= {image: Forecast(*forecast) for image, forecast in offers.items()}

    def _on_answers(self, origin: Origin, new_classes: list[str], answers: list[Event]) -> None:
        """Adding classes is this event too, so one undo takes back an answer and its new class."""
        self._remember([one["image"] for one in answers])
        for name in new_classes:
            self._name(self.next_number, name)
            if origin == "brought":
                self.listed.add(self.next_number)
            self.next_number += 1
        for one in answers:
            image, answer = one["image"], one["answer"]
            if origin == "offered" and image in self.offers and image not in self.seen:
                self.trials[image] = self.offers[image]
            if answer != Answer.SKIP:
                self.seen.add(image)
            self.replies[image] = Reply(answer, self.answer(image) == answer, origin)
            if origin == "brought":
                self.brought[image] = one
        if origin == "brought":
            self.steps.clear()  # The command would only bring them again.

    def _on_rename(self, number: int, name: str) -> None:
        self._remember([])
        self._name(number, name)

    def _on_merge(self, number: int, into: int) -> None:
        self._remember([])
        del self.classes[number]
        self.merged[number] = into

    def _on_drop(self, numbers: list[int]) -> None:
        """Of classes that no image is labelled with."""
        self.classes = {at: name for at, name in self.classes.items() if at not in numbers}
        self.past_names = {
            name: at for name, at in self.past_names.items() if self.current(at) in self.classes
        }
        self.steps.clear()

    def _on_tables(self, digests: dict[str, str]) -> None:
        self.tables = digests

    def _on_sorting(self, **sorting: Any) -> None:
        self.sorting = sorting

    def _on_undo(self) -> None:
        self.classes, self.merged, self.past_names, replies = self.steps.pop()
        for image, reply in replies.items():
            if reply:
                self.replies[image] = reply
            else:
                del self.replies[image]

    def _on_audit(self, **audit: Any) -> None:
        self.audit, self.audits = audit, self.audits + 1
        self.steps.clear()  # The audit rests on the answers that came before it.

    def _on_end_audit(self) -> None:
        self.audit = None

    def _name(self, number: int, name: str) -> None:
        self.classes[number] = name
        self.past_names[name] = number

    def _remember(self, images: list[str]) -> None:
        replies = {image: self.replies.get(image) for image in images}
        step = _Step(dict(self.classes), dict(self.merged), dict(self.past_names), replies)
        self.steps.append(step)
