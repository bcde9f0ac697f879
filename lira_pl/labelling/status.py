"""What a labelling says of itself, in figures and in words."""

import math
from dataclasses import dataclass

from lira_pl.errors import listed
from lira_pl.labelling.audit import Certificate
from lira_pl.labelling.display import ShownAsText

_NAMES_SHOWN = 5
TOO_FEW_CLASSES = (
    "Nothing is sorted until there are two classes. Name each class as you meet it. If you want "
    'only one, name the rest "other".'
)


@dataclass(frozen=True)
class Status(ShownAsText):
    images: int  # Readable ones, as far as is known while the pile is still being read.
    unreadable: int
    labels: int  # Images of the pile that a person has labelled.
    # The estimate for the whole pile, where a person's labels count as right. All three are None
    # while it is untested.
    accuracy: float | None
    low: float | None  # The accuracy is under this about one time in ten,
    high: float | None  # and over this as often.
    target: float
    reached: bool  # By `low` once no class is being searched for, or during an audit by its bound.
    done: bool  # No further answer is needed, or will help.
    certificate: Certificate | None  # During an audit.
    untested: int  # Further answers to suggested images, before there is an estimate.
    skipped: int
    like_skipped: int  # Unanswered images that resemble those. Both count as wrong.
    blocked_by_skips: bool  # They are what keeps the pile under the target.
    searching: list[str]  # Small or late classes whose missing images are still being looked for.
    doubted: int  # Answers that look wrong, and wait to be seen again.
    audit_left: int | None  # The draws that an audit seems to need yet. None if it cannot pass.
    lapsed: str | None  # Why a certificate no longer holds.
    studied: int  # The images that the questions come from. A large pile's are a random sample.
    is_first_look: bool  # That sample is still too small for an estimate.
    has_guesses: bool  # False until there are two classes.

    def __str__(self) -> str:
        figures = f"{self.labels} of {self.images} images are labelled."
        if self.accuracy is not None:
            # Rounded down, so that a target which is missed never looks met.
            low = math.floor(1000 * (self.low or 0)) / 1000
            figures = (
                f"With {self.labels} of {self.images} images labelled, about {self.accuracy:.1%} "
                f"of the pile is right (likely {low:.1%} to {self.high:.1%})."
            )
        return "\n".join(filter(None, (figures, self.verdict, self.lapsed)))

    @property
    def verdict(self) -> str:
        if not self.has_guesses:
            return TOO_FEW_CLASSES
        if self.certificate:
            return f"{self.certificate} {self._audit_advice(self.certificate)}".strip()
        target = f"The target of {100 * self.target:g}%"
        if self.blocked_by_skips:
            return f"{target} is blocked by skips. {self._skips}"
        if self.reached and self.doubted:
            return f"{target} seems to be met. Look again at {self.doubted} doubted answers."
        if self.reached:
            return f"{target} has been reached."
        if self.searching:
            names = listed(self.searching, _NAMES_SHOWN)
            return f"{target} seems to be met. Now looking for missed images of: {names}."
        if self.is_first_look:
            return (
                "The accuracy is not known yet, so no guess is accepted. Go on answering while "
                "more of the pile is read."
            )
        if self.untested:
            return (
                f"The accuracy is not known yet, so no guess is accepted. Answer {self.untested} "
                "more suggested images to test it."
            )
        return f"{target} has not been reached yet."

    @property
    def _skips(self) -> str:
        return (
            f"The {self.skipped} skipped images and {self.like_skipped} others like them may be "
            'wrong. Give the skipped ones a class, a new one if need be, or "none of these".'
        )

    def _audit_advice(self, so_far: Certificate) -> str:
        if so_far.passed:
            return ""
        if self.audit_left is None:
            return "It cannot pass like this. End it, label the skipped images, and start another."
        length = f"It takes {'about' if so_far.errors else 'at least'} {self.audit_left} more."
        guessed = 1 - (self.labels - so_far.checked) / self.images
        shows_too_many = so_far.errors * guessed > (1 - self.target) * max(so_far.checked, 1)
        if shows_too_many or self.low is None or self.low < self.target:
            return f"{length} It may be quicker to end it, label more rounds, and start another."
        return length
