"""The mathematics of the counts, on piles whose errors are known."""

from dataclasses import replace
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import hypergeom, poisson

from lira_pl.labelling.learning.counting import SortedRows, certified_counts, estimated_counts
from lira_pl.labelling.learning.estimate import Calibration, Trials
from lira_pl.labelling.learning.learner import UNLABELLED, Learner

KINDS = 4


def sorted_rows(outcomes, doubts=0.0, answered=False, vouched=True, clumps=1, searched=()):
    ones = torch.ones_like(outcomes)
    errors = (doubts * ones / (KINDS - 1))[:, None] * (1 - F.one_hot(outcomes, KINDS))
    answered = ones.bool() & answered
    is_searched = torch.tensor([kind in searched for kind in range(KINDS)])
    return SortedRows(outcomes, errors, answered, ~answered & vouched, clumps * ones, is_searched)


def true_counts(truth, parts, count):
    return (parts * KINDS + truth).bincount(minlength=count * KINDS).view(count, KINDS)


def whole(rows, unsampled=0):
    found = estimated_counts(rows, torch.zeros_like(rows.outcomes), torch.tensor([unsampled]))
    return [one[0].tolist() for one in found]


def awkward(seed):
    """Any mixture of answers, skips, bursts, empty parts and images that are not sampled."""
    torch.manual_seed(seed)
    images, count = int(torch.randint(1, 200, ())), int(torch.randint(1, 8, ()))
    answered, vouched = (torch.rand(images) < 1.4 * torch.rand(()) - 0.2 for _ in range(2))
    outcomes, clumps = torch.randint(1 + seed % KINDS, (images,)), torch.randint(1, 9, (images,))
    rows = sorted_rows(outcomes, torch.rand(images) ** 4, answered, vouched, clumps, [seed % 7])
    return rows, torch.randint(count, (images,)), torch.randint(3, (count + 1,)) ** 9 * (seed % 2)


@pytest.mark.parametrize("seed", range(40))
def test_counts_add_up_and_lie_within_what_is_possible(seed):
    rows, parts, unsampled = awkward(seed)
    counts, low, high = estimated_counts(rows, parts, unsampled)
    sizes = parts.bincount(minlength=len(unsampled)) + unsampled
    sure = true_counts(rows.outcomes[rows.answered], parts[rows.answered], len(sizes))
    possible = sure + (sizes - sure.sum(1))[:, None]
    assert counts.sum(1).equal(sizes)
    assert (torch.stack([sure, low, counts, high, possible]).diff(dim=0) >= 0).all()
    least, most = certified_counts(rows, parts, len(parts), len(sizes))
    assert least.equal(sure)
    assert most.equal(possible - unsampled[:, None])


def test_answers_are_exact_and_untested_guesses_may_be_anything():
    outcomes = torch.arange(40) % KINDS
    assert whole(sorted_rows(outcomes, answered=True)) == [[10] * KINDS] * 3
    untested = sorted_rows(outcomes, answered=torch.arange(40) < 8, vouched=False)
    assert whole(untested) == [[10] * KINDS, [2] * KINDS, [34] * KINDS]


@pytest.mark.parametrize("doubt", [0.001, 0.01, 0.05, 0.2])
def test_the_interval_is_no_narrower_than_independent_errors_need(doubt):
    counts, low, high = whole(sorted_rows(torch.arange(800) % KINDS, doubt))
    needed = poisson.ppf(0.975, 200 * doubt)
    allowed = (2 if doubt < 0.1 else 4) * needed + 2  # A model that errs so often errs in clumps.
    assert needed <= counts[0] - low[0] <= allowed
    assert needed <= high[0] - counts[0] <= allowed


@pytest.mark.parametrize("burst", [1, 10])
def test_intervals_hold_in_sites_with_their_own_classes_and_with_bursts(burst):
    """The model is half as doubtful again as it says."""
    torch.manual_seed(0)
    held = []
    for _ in range(40):
        doubts, outcomes = torch.rand(800 // burst) ** 12 / 2, torch.randint(KINDS, (800 // burst,))
        is_wrong = torch.rand(len(doubts)) < 1.5 * doubts
        truth = (outcomes + is_wrong * torch.randint(1, KINDS, outcomes.shape)) % KINDS
        parts = torch.multinomial((torch.rand(KINDS, 5) ** 4 + 1e-3)[truth], 1)[:, 0]
        doubts, outcomes, truth, parts = (
            one.repeat_interleave(burst) for one in (doubts, outcomes, truth, parts)
        )
        rows = sorted_rows(outcomes, doubts, clumps=burst)
        _, low, high = estimated_counts(rows, parts, torch.zeros(5, dtype=torch.long))
        true = true_counts(truth, parts, 5)
        held.append((low <= true) & (true <= high))
    assert torch.stack(held).double().mean() > 0.95


def test_a_class_that_is_still_searched_for_may_be_larger():
    outcomes = torch.arange(900) % 3
    (_, _, found), (_, _, searched) = (whole(sorted_rows(outcomes, searched=s)) for s in ([], [3]))
    assert searched[:3] == found[:3]
    assert found[3] < 5
    assert searched[3] > 0.02 * 900


@pytest.mark.parametrize(
    ("found", "sampled", "further"), [(0, 50, 500), (3, 40, 1000), (30, 100, 100), (9, 10, 25)]
)
def test_a_sample_gives_the_exact_hypergeometric_interval(found, sampled, further):
    _, low, high = whole(
        sorted_rows((torch.arange(sampled) >= found).long(), answered=True), further
    )
    draws = {n: hypergeom(sampled + further, n, sampled) for n in range(found, found + further + 1)}
    exact = [n for n, one in draws.items() if min(one.cdf(found), one.sf(found - 1)) > 0.025]
    assert (low[0], high[0]) == pytest.approx((exact[0], exact[-1]), abs=1)


def test_a_part_with_no_sampled_image_may_hold_anything():
    rows = sorted_rows(torch.tensor([0, 0, 0, 1] * 10), 0.01)
    counts, low, high = estimated_counts(rows, torch.zeros(40).long(), torch.tensor([0, 8]))
    assert [one[1].tolist() for one in (counts, low, high)] == [[6, 2, 0, 0], [0] * 4, [8] * 4]


def test_further_images_are_trusted_no_more_than_the_sample():
    outcomes, calibration = torch.arange(200) % 2, Calibration(Trials.of([]), 0)
    chances = (12.0 * F.one_hot(torch.arange(2000) % 2, KINDS)).softmax(1)

    def further(vouched):
        return whole(
            sorted_rows(outcomes, 0.01, vouched=vouched).with_further(chances, calibration)
        )

    counts, low, high = further(True)
    assert counts == [1100, 1100, 0, 0]
    assert 1075 < low[0] < 1100 < high[0] < 1125
    assert further(False)[1:] == [[0] * KINDS, [2200] * KINDS]
    half_of_the_first_class_is_skipped = torch.arange(200) % 4 > 0
    assert further(half_of_the_first_class_is_skipped)[1][0] <= 550


def test_certified_bounds_are_the_extremes_of_every_truth_with_so_few_errors():
    outcomes, parts = torch.tensor([0, 0, 0, 1, 1, 2, 0]), torch.tensor([0, 0, 0, 0, 1, 1, 1])
    rows = sorted_rows(outcomes, answered=torch.arange(7) >= 5)
    truths = torch.tensor([(*guessed, 2, 0) for guessed in product(range(KINDS), repeat=5)])
    allowed = truths[(truths != outcomes).sum(1) <= 2]
    tables = torch.stack([true_counts(truth, parts, 2) for truth in allowed])
    least, most = certified_counts(rows, parts, most_wrong=2, part_count=2)
    assert least.equal(tables.amin(0))
    assert most.equal(tables.amax(0))


def assessed(labels, answers):
    """Four clear clusters. Image i is of class i % 4, and the model is tested and sure."""
    torch.manual_seed(0)
    clusters = F.one_hot(torch.arange(400) % KINDS, 16)
    trials = Trials.of([(4.0, True, 40, row) for row in range(60)])
    learner = Learner({"original": clusters + 0.05 * torch.randn(400, 16)})
    seen = learner.assess(10.0 * clusters[:, :KINDS], labels, trials, answers=answers)
    return replace(seen, trials_needed=0), answers.where(answers >= 0, seen.guesses)


def test_errors_that_the_model_cannot_foresee_widen_their_own_classes():
    rows = torch.arange(400)
    truth, labels = rows % KINDS, (rows % KINDS).where(rows < 40, UNLABELLED)

    def reach(labels, answers, answered):
        seen, outcomes = assessed(labels, answers)
        counts, low, high = map(torch.tensor, whole(SortedRows.of(seen, answered, outcomes)))
        return counts - low, high - counts

    fewer, more = reach(labels, labels, labels >= 0)
    audited = truth.where(truth != 0, (rows % 8 == 0).long()).where((rows >= 200), labels)
    audited_fewer, audited_more = reach(labels, audited, audited >= 0)
    assert audited_fewer[0] > max(fewer[0], audited_fewer[2])
    assert audited_more[1] > max(more[1], audited_more[2])

    one_class = truth.where((truth == 0) & (rows < 360), labels)
    assert reach(one_class, one_class, one_class >= 0)[0][0] >= 8  # Of its last ten guesses.
    assert reach(truth, truth, labels >= 0)[0].min() > fewer.max()  # Labels in bulk may be wrong.
