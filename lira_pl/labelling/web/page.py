"""What the page asks of a `Labeller`. Each public coroutine answers one address under api/.

Every request names its tab, with the revision of the record that the person was looking at. Every
reply is the whole screen as it now is. So a tab neither keeps nor acts on what is out of date.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, StrictInt, StrictStr

from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.record import Answer
from lira_pl.labelling.labeller import Labeller
from lira_pl.labelling.web.counts import counts
from lira_pl.labelling.web.finish import finish, unquoted
from lira_pl.labelling.web.screen import ROUND, Json, Screen
from lira_pl.sources.names import tidy
from lira_pl.sources.search_index import is_words

_PATIENCE = 1.0  # Seconds that a round waits for a refit, before it takes the model as it was.
_BROWSED_AT_ONCE, _HITS_AT_ONCE = 60, 30


class Tab(BaseModel):
    id: StrictStr
    revision: int  # The one that it showed when the person acted.
    shown: list[int] = []  # Its images.
    browsing: bool = False  # Whether the person chose them, so that they are no fair test.
    agreed: str | None = None  # The question to which the person has just said yes.


class NeedsConsentError(Exception):
    """The message is a question. The tab asks it, and may then repeat its request."""


class Page:
    """Whatever is slow runs in a thread of its own, so no answer ever waits for a refit."""

    def __init__(self, labeller: Labeller, sort_into: str, copy: bool):
        self.labeller, self.work = labeller, labeller.work
        self.record, self._screen = self.work.record, Screen(self.work)
        # An image's id is its place here. Its row changes as more of the pile is encoded.
        self._pictures = list(self._screen.pile.pictures)
        self._ids = {picture: place for place, picture in enumerate(self._pictures)}
        self._refit: asyncio.Task[None] | None = None
        self._authors: dict[int, str] = {}  # The tab that made each revision.
        self._opened = self.record.revision  # A later one that no tab made is Python's.
        self._finishing: Json = {"sort_into": sort_into, "copy": copy, "attempt": 0}
        self._finish: asyncio.Task[None] | None = None

    async def version(self) -> str:
        """It changes whenever the screen does."""
        fitted = self._screen.snapshot.evidence.revision, len(self._screen.pile.pictures)
        now = self.record.revision, len(self.work.pile.pictures)
        return str((now, fitted, self._finishing["attempt"], "outcome" in self._finishing))

    async def why(self, id: int) -> Json:
        likeliest, nearest = self._screen.why(self.picture(id))
        return {"likeliest": likeliest, "nearest": [self._card(one, True) for one in nearest]}

    async def counts(self, by: str | None = None) -> Json:
        """Without a column, by that of --by. An empty one means the whole pile."""
        column = self.work.by if by is None else by or None
        return await asyncio.to_thread(counts, self.work, column)

    async def screen(self, tab: Tab, refit: bool) -> Json:
        unfitted = range(self._screen.snapshot.evidence.revision, self.record.revision)
        if refit or any(self._is_pythons(revision + 1) for revision in unfitted):
            await self._catch_up(patience=0)
        return await self._reply(tab)

    async def round(self, tab: Tab) -> Json:
        await self._catch_up(_PATIENCE)
        if len(self._screen.waiting()) < ROUND:
            await self._catch_up()
        tab.browsing = False
        return await self._reply(tab, self._screen.waiting()[:ROUND])

    async def browse(self, tab: Tab, number: int, other: int | None, more: bool) -> Json:
        """With `more`, the images that follow those which the tab has."""
        await self._catch_up()
        tab.browsing, shown = True, set(map(self.picture, tab.shown if more else ()))
        found = [one for one in self._screen.browse(number, other) if one not in shown]
        reply = await self._reply(tab, found[:_BROWSED_AT_ONCE])
        return reply | {"has_more": len(found) > _BROWSED_AT_ONCE}

    async def search(self, tab: Tab, query: StrictInt | StrictStr, more: bool) -> Json:
        """For words, or for more like the image with this id. It does not wait for a large pile."""
        await self._catch_up()
        pile, tab.browsing = self._screen.pile, True
        wanted = query if isinstance(query, str) else Path(self.picture(query).name)
        is_in_pile = isinstance(wanted, Path) and pile.listing.find(wanted) is not None
        if not (is_in_pile or is_words(wanted)):  # No request names a file.
            raise LiraError("Search for words, or press M on one of the pile's images.")
        shown = set(map(self.picture, tab.shown if more else ()))
        best = await asyncio.to_thread(pile.find, wanted, len(shown) + _HITS_AT_ONCE + 1)
        found = [one for one in best if one not in shown]
        self.work.note_hits(hits := found[:_HITS_AT_ONCE], unprompted=True)
        reply = await self._reply(tab, hits) | {"has_more": len(found) > len(hits)}
        if pile.rest:
            self.work.intake.grow(None, wait=False)
            searched = f"Searched {pile.listed:,} of {pile.images:,} images."
            reply["notice"] = f"{searched} Search again once the others have been read."
        return reply

    async def moves(self, tab: Tab) -> Json:
        """Look for images that the person has dragged to another of the sorted folders."""
        await asyncio.to_thread(self.work.moves.look_in, self.work.sorted_folder)
        return await self._reply(tab, list(self.work.moves.offered()))

    async def answers(self, tab: Tab, answers: dict[int, StrictInt | StrictStr]) -> Json:
        """Classes' numbers, or typed names. None overrules an answer that the tab has not seen."""
        await self._encode([one for one in answers.values() if isinstance(one, str)])
        given, kept = {}, []
        for picture, answer in zip(map(self.picture, answers), answers.values(), strict=True):
            if self._has_seen(tab, revision := self.record.changed.get(picture.digest, 0)):
                given[picture.name] = answer if isinstance(answer, str) else self._name(answer)
            elif self._screen.answer(picture) != answer:
                kept.append(revision)
        with self._by(tab):
            self.labeller.label(given, unprompted=tab.browsing)
        reply = await self._reply(tab)
        if kept:
            answered = (
                f"{self._who_made(kept[0])} has just answered for {len(kept)} of these images"
            )
            reply["notice"] = f"{answered}. Its answer stands."
        return reply

    async def reverse(self, tab: Tab, kind: Literal["undo", "redo"]) -> Json:
        """The tab's own last step, or else the last one. It asks before it touches another's."""
        if not (steps := self.record.steps if kind == "undo" else self.record.undone):
            raise LiraError(f"There is nothing to {kind}.")
        own = [at for at, step in enumerate(steps) if self._authors.get(step.revision) == tab.id]
        if not own or not changes.can_reverse(steps, place := own[-1]):
            place, last = -1, steps[-1]
            if last.revision > self._opened or last.revision in self._authors:
                who = self._who_made(last.revision)
                _ask(tab, f"{who} made the last change: {last.what}. {kind.title()} it?")
        step = steps[place]
        with self._by(tab):
            pictures = self.work.reverse(kind, place)
        self._authors[step.revision] = tab.id
        if not pictures or not set(pictures) <= set(map(self.picture, tab.shown)):
            await self._catch_up()
        notice = f"{'Took' if kind == 'undo' else 'Brought'} back {step.what}."
        return await self._reply(tab, pictures) | {"notice": notice}

    async def add(self, tab: Tab, name: StrictStr) -> Json:
        await self._ask_if_audited(tab, "Adding a class")
        await self._encode([name])
        with self._by(tab):
            self.labeller.add_class(name)
        if self.record.audit:  # The tab must not go on with its draws.
            await self._catch_up()
        return await self._reply(tab)

    async def rename(self, tab: Tab, number: int, name: StrictStr) -> Json:
        await self._encode([name])
        with self._by(tab, up_to_date=True):
            self.labeller.rename_class(self._class(number), name)
        return await self._reply(tab)

    async def merge(self, tab: Tab, number: int, into: int) -> Json:
        await self._ask_if_audited(tab, "Merging")
        with self._by(tab, up_to_date=True):
            self.labeller.merge_classes(self._class(number), self._class(into))
        return await self._reply(tab)

    async def delete(self, tab: Tab, number: int) -> Json:
        await self._ask_if_audited(tab, "Deleting a class")
        with self._by(tab, up_to_date=True):
            self.labeller.delete_class(self._class(number))
        return await self._reply(tab)

    async def audit(self, tab: Tab) -> Json:
        await self._catch_up()
        self._screen.snapshot.require_guesses()
        unread = len(self.work.pile.rest)
        wait = f" It must first encode the pile's other {unread:,} images." if unread else ""
        _ask(
            tab,
            "Start an audit? It freezes the guesses, and asks about random images, often a hundred "
            "or more. Each takes longer than the last, so start it once the target is reached."
            + wait,
        )
        await asyncio.to_thread(self.work.intake.grow, None, wait=True)
        await self._catch_up()
        with self._by(tab, up_to_date=True):
            self.labeller.start_audit()
        await self._catch_up()
        return await self._reply(tab)

    async def end_audit(self, tab: Tab) -> Json:
        await self._ask_if_audited(tab, "This")
        with self._by(tab, up_to_date=True):
            self.labeller.end_audit()
        await self._catch_up()
        return await self._reply(tab)

    async def finish(self, tab: Tab, sort_into: StrictStr, copy: bool) -> Json:
        if self._finish and not self._finish.done():
            raise LiraError("The results are being written. Wait until that is done.")
        attempt = self._finishing["attempt"] + 1
        with self._by(tab, up_to_date=True):
            self._finishing = {"sort_into": unquoted(sort_into), "copy": copy, "attempt": attempt}
            self._finish = asyncio.create_task(self._write(self._finishing))
        return await self._reply(tab)

    def picture(self, id: int) -> Picture:
        if not 0 <= id < len(self._pictures):
            raise LiraError(f"The pile has no image {id}. Reload the page.")
        return self._pictures[id]

    async def _reply(self, tab: Tab, found: Sequence[Picture] = ()) -> Json:
        """It has the cards that the tab shows, and those that it has asked for."""
        if not self._screen.holds(found):
            await self._catch_up()
        moves = self.work.moves.offered()

        def card(picture: Picture) -> Json:
            return self._card(picture, tab.browsing) | {"moved": moves.get(picture)}

        version = await self.version()
        with self.work.unchanging():
            return self._screen.overview() | {
                "version": version,
                "finishing": self._finishing,
                "moves": len(moves),
                "cards": [card(self.picture(id)) for id in tab.shown],
                "found": [card(picture) for picture in found],
            }

    def _card(self, picture: Picture, browsing: bool) -> Json:
        if (id := self._ids.setdefault(picture, len(self._pictures))) == len(self._pictures):
            self._pictures.append(picture)
        return self._screen.card(picture, browsing) | {"id": id}

    def _who_made(self, revision: int) -> str:
        return "Your Python code" if self._is_pythons(revision) else "Another tab"

    def _is_pythons(self, revision: int) -> bool:
        """In a notebook, a cell may use the labeller while the page is open."""
        return revision > self._opened and revision not in self._authors

    def _has_seen(self, tab: Tab, revision: int) -> bool:
        return revision <= tab.revision or self._authors.get(revision) == tab.id

    @contextmanager
    def _by(self, tab: Tab, up_to_date: bool = False) -> Iterator[None]:
        """Nothing may be awaited inside, so that no other tab comes between check and change."""
        before = self.record.revision
        since = range(max(tab.revision, 0) + 1, before + 1)
        if up_to_date and (unseen := [one for one in since if not self._has_seen(tab, one)]):
            who = self._who_made(unseen[-1])
            raise LiraError(f"{who} has just changed something. Look again, and then repeat this.")
        yield
        if self.record.revision != before:
            self._authors[self.record.revision] = tab.id

    def _name(self, number: int) -> str | Answer:
        return (
            Answer(number) if number in list(Answer) else self._class(self.record.current(number))
        )

    def _class(self, number: int) -> str:
        if number not in self.record.classes:
            raise LiraError("That class is no longer there. Choose another.")
        return self.record.classes[number]

    async def _ask_if_audited(self, tab: Tab, action: str) -> None:
        if self.record.audit:
            await self._catch_up()
            if certificate := self._screen.snapshot.status.certificate:
                lost = "certificate" if certificate.passed else "progress"
                _ask(tab, f"{action} ends the audit and gives up its {lost}. Go on?")

    async def _encode(self, names: Sequence[str]) -> None:
        """A new name may load the text encoder, which takes seconds."""
        if names:
            await asyncio.to_thread(self.work.pile.text, [tidy(name) for name in names])

    async def _write(self, finishing: Json) -> None:
        arguments = self.labeller, finishing["sort_into"], finishing["copy"]
        finishing["outcome"] = await asyncio.to_thread(finish, *arguments)

    async def _catch_up(self, patience: float | None = None) -> None:
        if self._refit and self._refit.done():
            ended, self._refit = self._refit, None
            ended.result()  # It may have failed with nobody waiting.
        if not self._screen.is_fresh:
            refit = self._refit = self._refit or asyncio.create_task(self._fit())
            await asyncio.wait([refit], timeout=patience)
            if refit.done():
                self._refit = None
                refit.result()

    async def _fit(self) -> None:
        while not self._screen.is_fresh:
            self._screen = await asyncio.to_thread(Screen, self.work)


def _ask(tab: Tab, question: str) -> None:
    if tab.agreed != question:
        raise NeedsConsentError(question)
