"""Teaching a classifier its first stage, and deciding on held-out images how far to rely on it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lira_pl.adapters.task import Features, Task, concatenated, in_batches, take
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.decisions.decide import decide
from lira_pl.classifier.model import Model
from lira_pl.classifier.stage import Draft, FirstStage, lead
from lira_pl.encoders.cost import CheapEncoder
from lira_pl.images.related.features import group_features
from lira_pl.images.related.groupings import joined

_MOST_TAUGHT = 2048  # Images. The time is cubic in their number.
_MOST_FROM_SUPPORT = _MOST_TAUGHT // 4
_FEWEST_GROUPS = 200  # Fewer held-out images cannot show a loss as small as `_MOST_LOST`.
_MOST_LOST = 0.004  # The accuracy that the stage may cost on the held-out images.
_NEXT_LOSS = 0.5  # Conformal risk control adds one unseen image, which is taken to lose this much.
_LEAST_LOSS = 0.3  # Of a changed answer. What a few-shot classifier takes for a tie is often none.
# What counts of an error that the labeller made too. The classifier that it taught avoids some.
_SHARED_ERROR = 0.5
_LEAST_SPEED = 1.25  # A smaller gain is not worth a changed answer.
_SHARPNESSES = 2 ** torch.linspace(-2, 2, 65)
_NO_NOVELTY = -10.0  # With names alone, only its distance from the pile makes an image strange.


@dataclass(frozen=True)
class PileLesson:
    """A pile that a full classifier has seen. Its first `_MOST_TAUGHT` rows by `order` teach."""

    images: Features
    order: Tensor
    groups: Tensor | None = None  # Related images share a number. The features may show more.
    # Logits without each image's own answer, if the classifier has learnt a person's answers.
    unseen: Tensor | None = None

    @classmethod
    def of(cls, task: Task, pile_groups: Tensor | None) -> "PileLesson":
        """Some of the unlabelled images, and of the support set, whose classes they may lack."""
        support, pile = task.as_queries, task.unlabelled or {}
        generator = torch.Generator().manual_seed(0)
        own = torch.randperm(len(task.labels), generator=generator)[:_MOST_FROM_SUPPORT]
        rows = torch.randperm(len(pile["original"]), generator=generator)[: _MOST_TAUGHT - len(own)]
        images = concatenated(take(support, own), take(pile, rows))
        first = own if task.groups is None else task.groups.cpu()[own]
        groups = torch.cat([first, -1 - (rows if pile_groups is None else pile_groups[rows])])
        return cls(images, torch.arange(len(groups)), groups)


def with_stage(model: Model, cheapest: CheapEncoder | None, pile: PileLesson) -> Model:
    """The model as it is, unless a stage would pay."""
    is_part = cheapest and {*cheapest.sets} < {*model.widths}
    if not cheapest or not is_part or len(pile.order) < _FEWEST_GROUPS or len(model.classes) < 2:
        return model
    rows = pile.order[:_MOST_TAUGHT]
    images = {name: pile.images[name][rows].cpu() for name in model.widths}
    logits, novelty = _scores(model, images)
    found = group_features(images[cheapest.sets[0]], logits.argmax(1))
    given = [] if pile.groups is None else [pile.groups[rows].numpy()]
    groups = torch.from_numpy(joined(found, *given))
    if len(groups[novelty <= 0].unique()) < _FEWEST_GROUPS:
        return model

    stage = FirstStage()
    draft = stage.fit({name: images[name] for name in cheapest.sets}, logits, novelty, groups)
    unseen = logits if pile.unseen is None else pile.unseen[rows]
    trial = _Trial(draft, unseen, logits.softmax(1))
    stage.margin = trial.margin()
    trial = replace(trial, draft=draft._replace(trust=stage.trust(trial.leads, draft.strangeness)))
    stage.sent_on = float(trial.draft.is_sent_on.double().mean())
    cost = cheapest.share + (1 - cheapest.share) * stage.sent_on
    if cost * _LEAST_SPEED > 1 or not (sharpness := trial.sharpness(model.acceptance)):
        return model
    stage.sharpness = sharpness
    stage.changed = float((trial.staged(sharpness).argmax(1) != unseen.argmax(1)).double().mean())
    return replace(model, stage=stage.to(model.device))


def with_exceptions(model: Model, pile: Features) -> Model:
    """Make the stage send on each image of the pile whose class or decision it would change."""
    if not (stage := model.stage):
        return model
    points, threshold = [stage.exceptions], model.acceptance.threshold
    for batch in in_batches(pile):
        staged, full = _scores(model, batch), _scores(replace(model, stage=None), batch)
        differs = (_answers(*staged, threshold) != _answers(*full, threshold)).any(0)
        points.append(stage.points(take(batch, differs.nonzero()[:, 0])))
    stage.exceptions = torch.cat(points)
    return model


@dataclass(frozen=True)
class _Trial:
    """The stage against the full classifier, on images that each has not seen."""

    draft: Draft
    full: Tensor  # Logits.
    truth: Tensor  # The chance that each class is right, by all that is known.

    @property
    def leads(self) -> Tensor:
        return lead(self.draft.logits)

    def margin(self) -> float:
        """The least lead down to which the stage stays within `_MOST_LOST`.

        A changed answer costs the fall in the chance of being right, so a near tie costs less.
        """
        is_changed = self.draft.logits.argmax(1) != self.full.argmax(1)
        errors = self.truth.amax(1) - self._right(self.draft.logits)
        losses = errors.clamp(min=_LEAST_LOSS).where(
            is_changed & (errors > 0), _SHARED_ERROR * errors
        )
        leads, order = self.leads.sort(descending=True)
        lost = (losses * (self.draft.strangeness < 0))[order].cumsum(0)
        allowed = leads[lost + _NEXT_LOSS <= _MOST_LOST * (len(leads) + 1)]
        return float(allowed[-1]) if len(allowed) else torch.inf

    def sharpness(self, acceptance: Acceptance) -> float | None:
        """The best calibrated one (by cross-entropy) under which `accept` keeps its promise.

        It must hold for all the images, and for the settled ones alone, which an export may take.
        The stage may not accept more images than the full classifier, which may have no slack.
        """
        allowed, losses = max(float(self._excess_errors(self.full, acceptance).sum()), 0), {}
        most_accepted = _is_accepted(self.full, acceptance).sum()
        for sharpness in _SHARPNESSES.tolist():
            logits = self.staged(sharpness)
            if _is_accepted(logits, acceptance).sum() > most_accepted:
                break
            excess = self._excess_errors(logits, acceptance)
            if excess.sum() <= allowed and excess[~self.draft.is_sent_on].sum() <= 0:
                losses[sharpness] = -float((self.truth * logits.log_softmax(1)).sum())
        return min(losses, key=losses.__getitem__, default=None)

    def staged(self, sharpness: float) -> Tensor:
        draft = self.draft._replace(logits=sharpness * self.draft.logits)
        return draft.completed(self.full, None)[0]

    def _right(self, logits: Tensor) -> Tensor:
        return self.truth.gather(1, logits.argmax(1, keepdim=True))[:, 0]

    def _excess_errors(self, logits: Tensor, acceptance: Acceptance) -> Tensor:
        """How much likelier each accepted image is to be wrong than the target allows."""
        return (acceptance.target - self._right(logits)) * _is_accepted(logits, acceptance)


def _is_accepted(logits: Tensor, acceptance: Acceptance) -> Tensor:
    return logits.softmax(1).amax(1) >= acceptance.threshold


def _scores(model: Model, images: Features) -> tuple[Tensor, Tensor]:
    logits, novelty = model.scores(images)
    novelty = torch.full([len(logits)], _NO_NOVELTY) if novelty is None else novelty
    return logits.cpu(), novelty.cpu()


def _answers(logits: Tensor, novelty: Tensor, threshold: float) -> Tensor:
    confidence, labels = logits.double().softmax(1).max(1)
    return torch.stack([labels, decide(confidence, novelty, threshold)])
