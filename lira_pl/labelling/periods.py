"""Whether the pile and the model are still those that a work folder's answers have tested.

A period is a time in which both stayed the same. Only its own answers test its estimate.
"""

import logging
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

from lira_pl.errors import LiraError
from lira_pl.labelling.journal.file import Event
from lira_pl.labelling.journal.record import Period, WorkRecord
from lira_pl.labelling.pile import Pile

log = logging.getLogger(__name__)

OF_THE_MODEL = ("template", "backbone", "framing", "value_range", "bands")  # They change guesses.
# The share of a pile that may come or go before it counts as grown or shrunk.
SLIGHT_CHANGE = 0.2
_SHORT_DIGEST = 10  # Characters. Enough to count the new images, and short in the journal.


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
    """The event that resumes the best period of this model and pile, or else begins one."""
    images = _short(digests)

    def has_this_model(period: Period) -> bool:
        return all(settings.get(name) == period.settings.get(name) for name in OF_THE_MODEL)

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
