"""Comparing a batch of images with those that a classifier's promise was made for."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.algebra import class_means, unit
from lira_pl.adapters.task import Features, Task, moved
from lira_pl.classifier.decisions.reference import FEWEST_IMAGES, Average, Profile, Reference
from lira_pl.classifier.model import Model, past_limit
from lira_pl.matrices import dots

_MOST_SAMPLED = 1000  # More would show only differences that are too small to matter.
_RELATED = 0.2  # Of the usual squared distance within a class: the frames of a burst are closer.
_ROUNDING = 1e-6
_FEWEST_FOR_LOOK = 4
_PYTHON_ADVICE = (
    "label a few of its images, starting from this classifier's saved file:\n"
    '    Labeller(images, model="model.safetensors", out="next")'
)
# The novelty score aims at this share of known images, and a few-shot one misses it as widely as
# a sample of this size would.
_USUAL_UNKNOWN = Average(mean=0.04, variance=0.04 * 0.96, images=50)


@dataclass(frozen=True)
class BatchCheck:
    """Whether a batch is like the images that the promise was made for. Print it to see why."""

    reasons: list[str]  # A sentence for each difference.
    untested: str = ""  # What could not be compared, and why.

    @property
    def familiar(self) -> bool:
        return not self.reasons

    def __str__(self) -> str:
        return self.with_advice(_PYTHON_ADVICE)

    def with_advice(self, advice: str) -> str:
        if self.familiar:
            return self.untested or "This batch is like the images that the promise was made for."
        return "\n".join(
            [
                "The promise does not hold for this batch, which is unlike the images that it was "
                "made for. Its accepted images may be less accurate than the target. In this "
                "comparison, very similar images count once.",
                *(f"- {reason}" for reason in self.reasons),
                f"To sort it at a known accuracy, {advice}",
            ]
        )


class BatchSample:
    """A uniform sample of the rows that stream past, by reservoir sampling (Algorithm R)."""

    def __init__(self, *parts: Features):
        self.features: Features = {}
        self.seen = 0
        self._generator = np.random.default_rng(0)
        for part in parts:
            self.add(part)

    def add(self, part: Features) -> None:
        count = len(next(iter(part.values()), ()))
        room = min(count, max(_MOST_SAMPLED - self.seen, 0))
        if room:
            self.features = {
                name: torch.cat([self.features.get(name, rows[:0]), rows[:room]])
                for name, rows in part.items()
            }
        later = np.arange(count - 1, room - 1, -1)  # Backwards, as a slot goes to its last taker.
        drawn = self._generator.random(len(later))[::-1] * (self.seen + later + 1)
        slots, takers = np.unique(drawn.astype(int).clip(max=_MOST_SAMPLED), return_index=True)
        if (taken := slots < _MOST_SAMPLED).any():
            for name, rows in self.features.items():
                rows[slots[taken]] = part[name][later[takers[taken]]]
        self.seen += count


def check_batch(model: Model, sample: BatchSample) -> BatchCheck:
    if not sample.seen:
        return BatchCheck([], "No image could be read, so there was nothing to check.")
    reference = model.reference or Reference("", Profile(unknown=_USUAL_UNKNOWN))
    batch = _profile(model, sample.features, reference)
    untested = ""
    if not model.reference:
        untested = (
            "This classifier's file has no record of the images that its promise was made for, so "
            "this batch may differ from them. Make the classifier again to have batches checked."
        )
    elif (batch.images or 0) < FEWEST_IMAGES:
        untested = "This batch has too few separate images to tell whether the promise applies."
    elif not reference.profile.novelty and not reference.centre:
        untested = (
            "This batch's class shares are as expected. Its look could not be compared, which "
            "takes two labelled images or more of each class."
        )
    return BatchCheck(reference.differences(batch, model.classes), untested)


def promise_for(model: Model, check: BatchCheck, advice: str) -> str:
    """What may be said of a batch's accepted images."""
    if not model.acceptance.accepts_any:
        return model.promise
    return (
        f"{model.promise if check.familiar else model.acceptance.rule}\n{check.with_advice(advice)}"
    )


def reference_of_unseen(model: Model, features: Features, source: str) -> Reference:
    """From a random sample of the images to come, on which the model was not fitted."""
    features = BatchSample(features).features
    points = _points(model, features)
    logits, novelty = model.scores(features)
    known = slice(None) if novelty is None else novelty <= 0
    spread = _spread(points[known], logits[known].argmax(1))
    profile = _profile(model, features, Reference(source, Profile(), spread=spread))
    if len(points) < _FEWEST_FOR_LOOK:
        return Reference(source, profile, spread=spread)
    # Each image is compared with the centre of the others, as a new one will be.
    remoteness = 1 - (points * unit(points.sum(0) - points)).sum(1)
    profile = replace(profile, remoteness=Average.of(remoteness, _weights(points, spread)))
    return Reference(source, profile, unit(points.sum(0)).tolist(), spread)


def reference_of_support(model: Model, task: Task, held_out: Tensor) -> Reference:
    """From the task that the model was fitted on, and the novelties that `Novelty.fit` gave."""
    # The classes are taken to be equally likely, but a batch like the support set is no surprise.
    shares = (task.counts / task.counts.sum().clamp(min=1)).clamp(min=1 / task.classes)
    profile = Profile(shares.tolist())
    if task.unlabelled and task.has_unlabelled:  # The classifier has learnt the pile's shares.
        pile = reference_of_unseen(model, task.unlabelled, "").profile
        profile = Profile(pile.shares, pile.images)
    if not model.novelty:
        return Reference("the class names", profile)
    profile = replace(profile, unknown=_USUAL_UNKNOWN, novelty=_known(held_out))
    spread = _spread(_points(model, task.as_queries), task.labels)
    return Reference("the support images", profile, spread=spread)


def reference_of_pile(model: Model, pile: Features) -> Reference:
    """From the whole of a sorted pile, for a model that was fitted on images of it.

    The model is surer of these images than it will be of new ones. So its doubt is left out, and
    the novelties are those of the support images that were held out, unless the pile's are higher.
    """
    reference = reference_of_unseen(model, pile, "the pile that was labelled")
    seen = reference.profile
    strange = _USUAL_UNKNOWN.mean
    if seen.unknown:
        strange += (1 - strange) * seen.unknown.mean
    unknown = _USUAL_UNKNOWN._replace(mean=strange)
    held_out = model.reference.profile.novelty if model.reference else None
    novelty = held_out and max(held_out, seen.novelty or held_out, key=lambda one: one.mean)
    return replace(reference, profile=replace(seen, doubt=None, unknown=unknown, novelty=novelty))


def _profile(model: Model, features: Features, reference: Reference) -> Profile:
    """Of one row or more, measured as the reference was."""
    logits, novelty = model.scores(features)
    probabilities, points = logits.softmax(1), _points(model, features)
    weights = _weights(points, reference.spread or _spread(points, logits.argmax(1)))
    doubt = Average.of(1 - probabilities.amax(1), weights)
    images = float(weights.sum())
    profile = Profile((weights.to(logits.dtype) @ probabilities / images).tolist(), images, doubt)
    if reference.centre:
        remoteness = 1 - points @ points.new_tensor(reference.centre)
        profile = replace(profile, remoteness=Average.of(remoteness, weights))
    if model.novelty and (excess := past_limit(novelty, model.novelty)) is not None:
        # A memory has learnt its own pile's novelties, so the score is read without it. A first
        # stage leaves too few features for that.
        is_read_anew = model.memory and not model.stage
        own = model.novelty.score(moved(features, model.device)) if is_read_anew else excess
        unknown = Average.of((excess > 0).float(), weights)
        profile = replace(profile, unknown=unknown, novelty=_known(own, weights * (excess <= 0)))
    return profile


def _points(model: Model, features: Features) -> Tensor:
    """In a feature set that the model has of every image."""
    return unit(features[model.stage.sets[0] if model.stage else "original"].to(model.device))


def _known(novelties: Tensor, weights: Tensor | float = 1.0) -> Average | None:
    return Average.of(novelties, weights * (novelties <= 0).float())


def _spread(points: Tensor, labels: Tensor) -> float | None:
    """The mean squared distance between two points of one class, if there are such."""
    if not (freedom := len(points) - len(labels.unique())):
        return None
    means = class_means(points, labels, int(labels.max()) + 1)
    return 2 * float((points - means[labels]).square().sum()) / freedom


def _weights(points: Tensor, spread: float | None) -> Tensor:
    """Related images, such as the frames of a burst, share the weight of one."""
    related = 2 - 2 * dots(points, points) <= _RELATED * (spread or 0) + _ROUNDING
    return 1 / related.sum(1).clamp(min=1)
