"""Calibration and selective classification, as pure float64 functions.

`confidence` is each image's largest probability and `correct` says whether that class was right.
Values are fractions. No value depends on the order of the images, even in its last bit.
"""

import math
import statistics
from typing import NamedTuple

import torch
from torch import Tensor

BINS = 10


class Outcomes(NamedTuple):
    """One entry an image."""

    predicted: Tensor
    confidence: Tensor
    correct: Tensor
    nll: Tensor
    brier: Tensor
    label: Tensor


def outcomes(logits: Tensor, labels: Tensor) -> Outcomes:
    """Score images × classes logits. Among equal logits, the first class is the prediction."""
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise ValueError(f"Logits {[*logits.shape]} do not match labels {[*labels.shape]}.")
    if labels.is_floating_point() or ((labels < 0) | (labels >= logits.shape[1])).any():
        raise ValueError(f"Labels must be integers from 0 to {logits.shape[1] - 1}.")
    log_probabilities = logits.double().log_softmax(1)
    if log_probabilities.isnan().any():
        raise ValueError("The logits hold NaN or infinity.")
    probabilities = log_probabilities.exp()  # Eqs. 17 and 21
    confidence, predicted = probabilities.max(1)
    true = log_probabilities.gather(1, labels.long()[:, None])[:, 0]
    brier = probabilities.square().sum(1) - 2 * true.exp() + 1
    return Outcomes(predicted, confidence, predicted == labels, -true, brier, labels.long())


def mean(values: Tensor) -> float:
    return statistics.fmean(values.tolist())


def balanced_accuracy(labels: Tensor, correct: Tensor) -> float:
    """The mean of each class's own accuracy, over the classes that have an image."""
    images = labels.bincount()
    right = labels.bincount(correct.double())
    return mean((right / images)[images > 0])


def confusion(labels: Tensor, predicted: Tensor) -> Tensor:
    """The confusion matrix's cells that are not zero, as rows of (label, predicted, images)."""
    width = int(predicted.max()) + 1
    cells, images = (labels * width + predicted).unique(return_counts=True)
    return torch.stack([cells // width, cells % width, images], 1)


def reliability(confidence: Tensor, correct: Tensor, bins: int = BINS) -> Tensor:
    """For each equal-width bin (low, high]: its images, summed confidence and right answers."""
    confidence, correct = _ranked(confidence, correct)
    index = torch.bucketize(confidence, torch.arange(1, bins, dtype=torch.float64) / bins)
    columns = (torch.ones_like(correct), confidence, correct)
    return torch.stack([index.bincount(column, bins) for column in columns], 1)


def ece(confidence: Tensor, correct: Tensor, bins: int = BINS) -> float:
    """Expected calibration error, on equal-width bins."""
    images, claimed, right = reliability(confidence, correct, bins).T
    return float((right - claimed).abs().sum() / images.sum())


def aece(confidence: Tensor, correct: Tensor, bins: int = BINS) -> float:
    """Adaptive ECE, on equal-count bins. The least confident bins take any odd images."""
    confidence, correct = _ranked(confidence, correct)
    gaps = [abs(math.fsum(part.tolist())) for part in (correct - confidence).tensor_split(bins)]
    return math.fsum(gaps) / len(confidence)


def selected_accuracy(confidence: Tensor, correct: Tensor, level: float) -> float:
    """Accuracy on the images with confidence ≥ level, or NaN if there are none."""
    _check(confidence, correct)
    selected = correct[confidence.double() >= level]
    return mean(selected) if len(selected) else math.nan


def reliable_coverage(confidence: Tensor, correct: Tensor, level: float) -> float:
    """The share of images with confidence ≥ level, or 0 if those are right less often than that."""
    kept_promise = selected_accuracy(confidence, correct, level) >= level
    return mean(confidence.double() >= level) if kept_promise else 0.0


def risk_curve(confidence: Tensor, correct: Tensor) -> Tensor:
    """Entry i is the error rate among the i + 1 most confident images."""
    errors = 1 - _ranked(confidence, correct)[1].flip(0)
    return errors.cumsum(0) / torch.arange(1, len(errors) + 1)


def aurc(confidence: Tensor, correct: Tensor) -> float:
    """Area under the risk-coverage curve."""
    return mean(risk_curve(confidence, correct))


def _ranked(confidence: Tensor, correct: Tensor) -> tuple[Tensor, Tensor]:
    """Sort by confidence. Images that tie share their mean correctness, so no order is favoured."""
    _check(confidence, correct)
    values, group, sizes = confidence.cpu().double().unique(return_inverse=True, return_counts=True)
    shared = group.bincount(correct.cpu().double()) / sizes
    return values.repeat_interleave(sizes), shared.repeat_interleave(sizes)


def _check(confidence: Tensor, correct: Tensor) -> None:
    if confidence.ndim != 1 or confidence.shape != correct.shape or not len(confidence):
        raise ValueError("Give one confidence and one outcome for each of at least one image.")
    if not ((confidence >= 0) & (confidence <= 1)).all():
        raise ValueError("Each confidence must be from 0 to 1, and not NaN.")
