"""Changing a method's confidence but never its predictions, and giving it prediction sets."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl import conformal
from lira_pl.adapters.base import Adapter, Fitted, Scorer, learned, part
from lira_pl.adapters.held_out import HeldOut
from lira_pl.adapters.task import Features, Task
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.errors import LiraError

_LOG_RANGE, _HALVINGS = math.log(1000), 40  # Of the search for a temperature.
_RULED_OUT = -1e6  # Stands for a logit of −∞.


@dataclass(eq=False)
class PostHoc(Fitted):
    """A calibrator and the scores that sets need, for any method, from its support set alone."""

    calibrator: str = "none"
    set_score: str | None = None  # None, if no sets are wanted.

    clip: ZeroShot = part(ZeroShot)
    temperature: float = learned()
    scores: Tensor = learned()  # Of held-out images, one of each group,
    labels: Tensor = learned()  # their classes,
    expected: Tensor = learned()  # and the scores that the method itself expects.
    made_for: str = learned()
    made_with: str = learned()  # A checkpoint may be loaded into a module with other settings.

    @property
    def is_needed(self) -> bool:
        return self.calibrator != "none" or bool(self.set_score)

    @property
    def is_ready(self) -> bool:
        return self.is_fitted and self.made_with == str(self.settings)

    def fit(self, build: Callable[[], Adapter], task: Task, made_for: str = "") -> None:
        """`build` makes the method afresh for each fold. `made_for` says what the fit is of."""
        self.clip.fit(task)
        self.temperature, self.made_for, self.made_with = 1.0, made_for, str(self.settings)
        if self.calibrator != "temperature" and not self.set_score:
            return
        held_out = HeldOut.of(build, task)
        if self.calibrator == "temperature":
            self.temperature = best_temperature(held_out.logits, task.labels[held_out.rows])
        rows, logits = held_out.one_of_each_group(task)
        logits = self._calibrated(logits, {"original": task.as_queries["original"][rows]})
        self.labels, scores = task.labels[rows], self.scores_of(logits, task.generator)
        self.scores = conformal.of_labels(scores, self.labels)
        self.expected = scores_expected_by(logits, self.labels, scores)

    def forward(self, logits: Tensor, queries: Features, clip: Scorer | None = None) -> Tensor:
        """`clip` gives the zero-shot logits, if the classes are not those of the task."""
        if self.is_needed and not self.is_ready:
            raise LiraError(
                "The calibrator and the sets are not fitted. Give the Trainer a FewShotDataModule."
            )
        return self._calibrated(logits, queries, clip)

    def _calibrated(self, logits: Tensor, queries: Features, clip: Scorer | None = None) -> Tensor:
        if self.calibrator == "sals":
            return sals(logits, (clip or self.clip)(queries))
        return logits / self.temperature if self.calibrator == "temperature" else logits

    def scores_of(self, logits: Tensor, generator: torch.Generator) -> Tensor:
        """From calibrated logits."""
        if self.set_score == "aps":
            return conformal.aps(logits, torch.rand(len(logits), generator=generator))
        return conformal.lac(logits)

    def thresholds(self, coverage: float) -> Tensor:
        classes = len(self.clip.weights)
        return conformal.support_thresholds(
            self.scores, self.labels, classes, coverage, self.expected
        )


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor with the least NLL on held-out images (Guo et al., 2017), or 1 without any.

    If all were right, that would be 0. So, after Platt (1999), each label gives a share of
    1/(n + 2) to the likeliest other class.
    """
    if not len(labels):
        return 1.0
    logits = logits.double().log_softmax(1).clamp(min=_RULED_OUT)
    is_label = F.one_hot(labels, logits.shape[1]).bool()
    rival = logits.masked_fill(is_label, -math.inf).amax(1)
    target = logits[is_label].lerp(rival, 1 / (len(labels) + 2)).sum()
    low, high = -_LOG_RANGE, _LOG_RANGE
    for _ in range(_HALVINGS):  # The NLL is convex in 1/T, and its slope is E[logit] − target.
        middle = (low + high) / 2
        is_too_sure = ((logits / math.exp(middle)).softmax(1) * logits).sum() > target
        low, high = (middle, high) if is_too_sure else (low, middle)
    return math.exp(low)


def scores_expected_by(logits: Tensor, labels: Tensor, scores: Tensor) -> Tensor:
    """The prior of `conformal.support_thresholds`, from held-out logits and their n × C scores.

    The method's scale is believed as far as the labels allow: within about one standard error,
    1/√n, of their best log temperature.
    """
    if not len(labels):
        return scores.flatten()
    best, error = math.log(best_temperature(logits, labels)), len(labels) ** -0.5
    temperature = math.exp(min(max(0, best - error), best + error))
    return conformal.expected_scores(scores, (logits.double() / temperature).softmax(1), labels)


def sals(logits: Tensor, zero_shot: Tensor) -> Tensor:
    """Give each image's logits the range of its zero-shot ones (Murugesan et al., 2024)."""
    most = logits.amax(1, keepdim=True)
    span = most - logits.where(logits.isfinite(), most).amin(1, keepdim=True)
    low, high = zero_shot.aminmax(dim=1, keepdim=True)
    return (logits - most) * torch.where((span > 0) & (high > low), (high - low) / span, 1) + high
