import math

import pytest
import torch
from scipy import stats

from lira_pl import conformal
from lira_pl.adapters.calibrators import scores_expected_by


def sample(images, seed, classes=5):
    """Labels that are drawn from the probabilities, which are then made too sure."""
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(images, classes, generator=generator, dtype=torch.float64)
    return 2 * logits, torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]


def spread(images, start):
    """The same on any machine and in any version of torch."""
    rows = torch.arange(start, start + images, dtype=torch.float64)[:, None]
    logits = 3 * (rows * torch.tensor([1.0, 2.3, 3.7, 5.1, 7.9], dtype=torch.float64)).sin()
    return logits, (logits + 2 * (rows * torch.arange(11, 16)).cos()).argmax(1)


# From MAPIE 1.6.0's SplitConformalClassifier(prefit=True, conformity_score="lac"), on the same
# probabilities: its threshold, and how many of the 200 sets hold each class.
@pytest.mark.parametrize(
    ("images", "coverage", "threshold", "members"),
    [
        (39, 0.9, 0.81373852, [75, 74, 71, 72, 74]),
        (64, 0.9, 0.8512846707, [83, 85, 81, 81, 80]),
        (100, 0.9, 0.8124947058, [75, 74, 71, 72, 74]),
        (64, 0.95, 0.8892708184, [92, 91, 92, 91, 89]),
        (99, 0.95, 0.8537994624, [83, 85, 81, 81, 80]),
        (250, 0.95, 0.8944477391, [93, 92, 94, 93, 90]),
    ],
)
def test_the_split_method_equals_mapies(images, coverage, threshold, members):
    logits, labels = spread(images, 0)
    ours = conformal.split_threshold(conformal.of_labels(conformal.lac(logits), labels), coverage)
    assert ours == pytest.approx(threshold, abs=1e-9)
    assert (conformal.lac(spread(200, 1000)[0]) <= ours).sum(0).tolist() == members


def test_aps_adds_the_likelier_classes_to_a_share_of_its_own():
    scores = conformal.aps(torch.tensor([[0.2, 0.5, 0.3]]).log(), torch.tensor([0.5]))
    assert scores[0].tolist() == pytest.approx([0.9, 0.25, 0.65])


@pytest.mark.parametrize(("coverage", "fewest"), [(0.9, 9), (0.95, 19), (0.99, 99)])
def test_too_few_scores_give_no_threshold(coverage, fewest):
    scores = torch.arange(fewest, dtype=torch.float64)
    assert conformal.fewest_labels(coverage) == fewest
    assert conformal.split_threshold(scores, coverage) == fewest - 1
    assert conformal.split_threshold(scores[1:], coverage) == math.inf


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_the_mean_coverage_is_the_promised_one(score):
    logits, labels = sample(40_000, 0)
    draws = torch.rand(len(labels), generator=torch.Generator().manual_seed(1))
    scores = conformal.lac(logits) if score == "lac" else conformal.aps(logits, draws)
    rounds = conformal.of_labels(scores, labels).view(400, 100)
    covered = [(one[29:] <= conformal.split_threshold(one[:29], 0.9)) for one in rounds]
    assert torch.cat(covered).double().mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("images", [30, 100, 5000])
def test_the_margin_is_the_least_rank_that_covers_seven_times_in_ten(images):
    rank = conformal.rank(images, conformal.with_margin(images, 0.9))
    less, ours = (stats.beta(k, images + 1 - k).sf(0.9) for k in (rank - 1, rank))
    assert less < 0.7 <= ours


def test_the_expected_scores_are_those_of_labels_drawn_from_the_chances():
    logits, labels = sample(40_000, 0)
    scores, levels = conformal.lac(logits), torch.tensor([0.5, 0.9, 0.95], dtype=torch.float64)
    expected = conformal.expected_scores(scores, (logits / 2).softmax(1), labels)
    drawn = conformal.of_labels(scores, labels)
    torch.testing.assert_close(expected.quantile(levels), drawn.quantile(levels), atol=0.01, rtol=0)


@pytest.mark.parametrize(("scale", "least"), [(0.5, 0.85), (0.01, 0.85), (2, 0.75)])
def test_most_support_sets_keep_the_promise_whatever_the_methods_scale(scale, least):
    logits, labels = sample(24_000, 1)
    scores, covered = conformal.lac(scale * logits), []
    own = conformal.of_labels(scores, labels)
    for rows in torch.arange(8000).view(-1, 40):
        expected = scores_expected_by(scale * logits[rows], labels[rows], scores[rows])
        thresholds = conformal.support_thresholds(own[rows], labels[rows], 5, 0.9, expected)
        assert thresholds.min() >= conformal.split_threshold(own[rows], 0.9)
        covered.append((own[8000:] <= thresholds.min()).double().mean())
    assert (torch.stack(covered) >= 0.895).double().mean() >= least
    assert torch.stack(covered).mean() < 0.97


def test_a_large_easy_class_cannot_hide_the_small_hard_ones():
    labels = torch.arange(5).repeat_interleave(torch.tensor([400, 6, 6, 6, 6]))
    generator, covered = torch.Generator().manual_seed(0), []
    for _ in range(200):
        scores = torch.rand(len(labels), generator=generator) * torch.where(labels > 0, 1, 0.1)
        thresholds = conformal.support_thresholds(scores, labels, 6, 0.9, scores[:0])
        covered.append((thresholds[:5] / torch.tensor([0.1, 1, 1, 1, 1])).clamp(max=1).mean())
    assert 0.9 <= torch.stack(covered).mean() < 0.98
    assert thresholds[5] == math.inf  # It has no score.
