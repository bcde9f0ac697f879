"""The sorted pile at one moment: its status, its rows, and what to ask next."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain, compress, islice, zip_longest
from typing import cast

from torch import Tensor, stack

from lira_pl.adapters.algebra import unit
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.decisions.decide import DECISIONS, decide
from lira_pl.classifier.inputs import Chunk, predict_items
from lira_pl.classifier.model import Decision, Model, Prediction
from lira_pl.errors import LiraError
from lira_pl.labelling.audit import Certificate
from lira_pl.labelling.evidence import Evidence
from lira_pl.labelling.journal.record import Answer, Forecast
from lira_pl.labelling.learning.estimate import Estimate
from lira_pl.labelling.learning.learner import SKIPPED, Learner
from lira_pl.labelling.pile import Pile
from lira_pl.labelling.progress import StageProgress
from lira_pl.labelling.rehearsal import Rehearsal
from lira_pl.labelling.status import TOO_FEW_CLASSES, Status
from lira_pl.labelling.teaching import Lesson
from lira_pl.matrices import dots

_NEVER = 2.0  # A threshold that no confidence reaches.


class Snapshot:
    def __init__(
        self,
        pile: Pile,
        learner: Learner,
        evidence: Evidence,
        target: float,
        rehearsal: Rehearsal | None = None,
    ):
        self.pile, self.learner, self.evidence, self.target = pile, learner, evidence, target
        self._rehearsal = rehearsal
        rows, audit = len(pile.pictures), evidence.audit
        self.labels = evidence.outcomes(evidence.answers, rows)
        self.labelled, self.skipped = self.labels >= 0, self.labels == SKIPPED
        self.assessment = learner.assess(
            pile.text_logits(evidence.classes),
            evidence.outcomes(evidence.taught, rows),
            evidence.trials,
            evidence.agreements,
            self.labels,
            evidence.predating,
            found=evidence.found,
            quiet_trials=evidence.quiet_trials,
            opinion=rehearsal and rehearsal.opinion,
        )
        frozen = evidence.outcomes(dict(enumerate(audit.guesses)) if audit else {}, rows)
        self.guesses = frozen.where(frozen >= 0, self.assessment.guesses)
        self.confidence = self.assessment.probabilities.gather(1, self.guesses[:, None])[:, 0]
        self.outcomes = self.labels.where(self.labelled, self.guesses)
        self.unknown = self.outcomes == len(evidence.classes)
        self.has_guesses = self.assessment.has_guesses
        suspects = [] if audit or not self.has_guesses else self.assessment.suspects.tolist()
        self.doubted = [row for row in suspects if row not in evidence.confirmed]

    def require_guesses(self) -> None:
        if not self.has_guesses:
            raise LiraError(TOO_FEW_CLASSES)

    @property
    def estimate(self) -> Estimate | None:
        """None until answers have tested it."""
        return None if self.assessment.trials_needed else self.assessment.estimate

    @cached_property
    def certificate(self) -> Certificate | None:
        audit = self.evidence.audit
        return audit.certificate(self.evidence.checked, self.target) if audit else None

    @cached_property
    def status(self) -> Status:
        seen, target, size, rest = self.assessment, self.target, self.pile.size, self.pile.rest
        audit, certificate = self.evidence.audit, self.certificate
        reached, searched_for, audit_left = seen.reaches(target), list[int](), None
        done = not self.doubted and (seen.is_settled(target) or not (seen.askable.any() or rest))
        if not self.has_guesses:
            reached, done = False, not (seen.askable.any() or rest)
        lapsed = self.evidence.lapsed
        if audit and certificate:
            reached, done = certificate.passed, not self._draws(1)
            audit_left = 0 if reached else audit.draws_left(certificate, target)
            if audit.withdrawn and not reached:
                lapsed = (
                    f"{audit.withdrawn} answers that the audit relied on have been changed, and "
                    "now count as wrong."
                )
        elif seen.is_accurate(target):
            searched_for = seen.search.classes
        accuracy, low, high = self.estimate or (None, None, None)
        return Status(
            images=self.pile.images,
            unreadable=len(self.pile.table) - self.pile.images,
            labels=int(self.labelled[: self.pile.listed].sum()),
            accuracy=accuracy,
            low=low,
            high=high,
            target=target,
            reached=reached,
            done=done,
            certificate=certificate,
            untested=seen.trials_needed,
            skipped=int(self.skipped[: self.pile.listed].sum()),
            like_skipped=int((seen.set_aside & ~self.skipped).sum()),
            blocked_by_skips=not audit and seen.is_blocked(target),
            searching=[self.evidence.classes[label] for label in searched_for],
            doubted=len(self.doubted),
            audit_left=audit_left,
            lapsed=lapsed,
            studied=size,
            is_first_look=self.pile.is_first_look,
            has_guesses=self.has_guesses,
        )

    @cached_property
    def acceptance(self) -> Acceptance:
        """For the pile's guesses, and for the classifier that they teach."""
        if self.estimate or (self.certificate and self.certificate.passed):
            return Acceptance(self.target, self.assessment.threshold(self.target))
        remark = "The labelling has not tested its accuracy yet. Label more, and finish again."
        return Acceptance(self.target, _NEVER, remark=remark)

    @cached_property
    def decisions(self) -> Tensor:
        """Each guess's index into `DECISIONS`. Only the novelty's sign matters for that."""
        return decide(self.confidence, self.unknown.float(), self.acceptance.threshold)

    def suggest(self, count: int) -> list[int]:
        """Rows. An answer that looks wrong takes every other place."""
        if self.evidence.audit:
            return self._draws(count)
        if self.doubted and self.assessment.is_settled(self.target):
            return self.doubted[:count]
        fresh = self.learner.suggest(self.assessment, count, self.target)
        mixed = chain.from_iterable(zip_longest(self.doubted, fresh))
        return self._distinct((row for row in mixed if row is not None), count)

    def forecast(self, row: int) -> Forecast:
        guess, lead = int(self.guesses[row]), float(self.assessment.leads[row])
        numbers = self.evidence.numbers
        return Forecast(numbers[guess], round(lead, 2), self.assessment.taught, max(numbers))

    def unchecked_guesses(self) -> list[int | None]:
        """For an audit: the record's number of each guess, and None for a labelled image.

        An answer to a hit may have been given without a look, so it is audited as a guess is.
        """
        numbers, checked = self.evidence.numbers, self.evidence.checked
        guesses = [
            None if checked.get(row, Answer.SKIP) != Answer.SKIP else numbers[outcome]
            for row, outcome in enumerate(self.outcomes.tolist())
        ]
        return guesses[: self.pile.size]

    def results(self, top_k: int | None, progress: StageProgress) -> list[Prediction]:
        """In the order in which the pile was listed. The classifier sorts what was not studied."""
        pile, studied = self.pile, list(self._studied(top_k))
        found = {one.path: one for one in self._sorted_rest(top_k, progress)}
        for picture in (*pile.pictures[: pile.size], *pile.rest.pictures):
            if (row := pile.firsts.get(picture.digest_if_readable() or "")) is not None:
                row = pile.rows.get(pile.place(picture.name), row)
                found[picture.name] = studied[row]._replace(path=picture.name)
        for name, reason in pile.unreadable.items():
            found[name] = Prediction(name, None, None, None, "unreadable", reason=reason)
        names = enumerate(pile.table.paths)
        return [found[name]._replace(columns=pile.table.cells(row)) for row, name in names]

    @cached_property
    def classifier(self) -> Model:
        """It sorts this pile as the labelling has, and new images in the same way."""
        return self._lesson.classifier(self.acceptance)

    def _studied(self, top_k: int | None) -> Iterator[Prediction]:
        names = self.evidence.classes
        best = self.assessment.probabilities[:, :-1].topk(min(top_k or 1, len(names)))
        chances, likeliest = best.values.tolist(), best.indices.tolist()
        outcomes, confidence = self.outcomes.tolist(), self.confidence.tolist()
        novelty, labelled = self._lesson.novelty.tolist(), self.labelled.tolist()
        decisions = self.decisions.tolist()
        for row, picture in enumerate(self.pile.pictures):
            top = [(names[at], p) for at, p in zip(likeliest[row], chances[row], strict=True)]
            predicted = [*names, None][outcomes[row]]
            decision = cast(Decision, "labelled" if labelled[row] else DECISIONS[decisions[row]])
            answer = {"labelled": (predicted, 1.0), "unknown": top[0]}.get(
                decision, (predicted, confidence[row])
            )
            yield Prediction(picture.name, *answer, novelty[row], decision, top if top_k else None)

    def _sorted_rest(self, top_k: int | None, progress: StageProgress) -> Iterator[Prediction]:
        if not (rest := self.pile.rest):
            return
        report = partial(progress, "Sorting the rest of the pile")
        report(0, len(rest))
        extractor = self.pile.reader.extractor
        for chunk in predict_items(self.classifier, lambda: extractor, rest, report):
            like_skipped = self._like_skipped(chunk)
            for one in chunk.predictions(top_k):
                if one.path in like_skipped or not self._is_believed(one):
                    yield one._replace(decision="unsure", novelty=min(one.novelty or 0.0, 0.0))
                else:
                    yield one

    def _like_skipped(self, chunk: Chunk) -> set[str]:
        """The paths whose nearest studied image is set aside. The classifier knows no skips."""
        if not (set_aside := self.assessment.set_aside).any():
            return set()
        sets = chunk.model.stage.sets if chunk.model.stage else chunk.model.widths
        cosines = [dots(unit(chunk.features[one]), unit(self.pile.features[one])) for one in sets]
        readable = (one for row, one in enumerate(chunk.items.paths) if row not in chunk.unreadable)
        return set(compress(readable, set_aside[stack(cosines).sum(0).argmax(1)].tolist()))

    def _is_believed(self, one: Prediction) -> bool:
        """2% of ordinary new images are a little novel, and the estimate has them in a class."""
        return one.decision != "unknown" or (one.novelty or 0) > self._lesson.like_the_unknown

    @cached_property
    def _lesson(self) -> Lesson:
        data = self.pile.training_data(self.evidence.classes)
        features, groups = self.pile.features, self.pile.groups
        return Lesson(
            data, features, self.assessment, self.labels, self.outcomes, groups, self._rehearsal
        )

    def _draws(self, count: int) -> list[int]:
        if not self.evidence.audit or (self.certificate and self.certificate.passed):
            return []
        order = chain(self.evidence.audit.overruled, self.evidence.audit.order)
        return self._distinct((row for row in order if row not in self.evidence.checked), count)

    def _distinct(self, rows: Iterator[int], count: int) -> list[int]:
        """One answer serves all the copies of an image."""
        firsts: dict[str, int] = {}
        distinct = (row for row in rows if firsts.setdefault(self.pile.digests[row], row) == row)
        return list(islice(distinct, count))
