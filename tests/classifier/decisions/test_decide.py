import pytest
import torch

from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.decisions.decide import DECISIONS, decide


def names(confidence, novelty, threshold):
    scores = None if novelty is None else torch.tensor(novelty)
    decided = decide(torch.tensor(confidence, dtype=torch.float64), scores, threshold)
    return [DECISIONS[index] for index in decided]


def test_an_image_is_accepted_from_the_threshold_on():
    assert names([0.89, 0.9, 1.0], None, 0.9) == ["unsure", "accept", "accept"]


def test_a_novelty_above_zero_is_unknown_however_confident():
    decided = names([1.0, 1.0, 0.6, 1.0], [0.0, 0.01, 0.01, torch.nan], 0.9)
    assert decided == ["accept", "unknown", "unknown", "unknown"]


@pytest.mark.parametrize("threshold", [0.0, 0.3, torch.tensor(0.0)])
def test_no_image_is_accepted_under_a_half(threshold):
    assert names([0.49, 0.5], None, threshold) == ["unsure", "accept"]


def test_the_promise_names_the_threshold_in_force():
    assert "confidence ≥ 0.5," in str(Acceptance.estimate(0.3))
