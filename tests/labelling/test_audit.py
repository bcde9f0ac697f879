import numpy as np
import pytest
from scipy.stats import hypergeom

from lira_pl.labelling.audit import _FEWER, Audit, most_errors
from lira_pl.labelling.journal.record import Answer


def test_the_bound_is_the_last_count_that_the_likelihood_ratio_leaves():
    images, checked, errors, risk = 300, 60, 2, 0.05

    def ratio(wrong):
        fewer = [hypergeom.pmf(errors, images, int(share * wrong), checked) for share in _FEWER]
        return np.mean(fewer) / hypergeom.pmf(errors, images, wrong, checked)

    bound = most_errors(images, checked, errors, risk)
    assert ratio(bound) < 1 / risk <= ratio(bound + 1)
    assert most_errors(images, images, 7, risk) == 7


@pytest.mark.parametrize("wrong", [12, 40])
def test_looking_after_every_answer_raises_no_false_certificates(wrong):
    images, runs, risk, generator = 200, 1000, 0.1, np.random.default_rng(0)
    counts = np.cumsum(generator.permuted(np.tile(np.arange(images) < wrong, (runs, 1)), axis=1), 1)
    checked = np.arange(1, images + 1)
    too_low = np.zeros((images + 1, wrong + 1), bool)
    for n, k in set(zip(np.tile(checked, runs).tolist(), counts.flatten().tolist(), strict=True)):
        too_low[n, k] = k <= n * wrong / images and most_errors(images, n, k, risk) < wrong
    assert 0 < too_low[checked, counts].any(1).mean() <= risk
    # An exact test that is right for one look does not survive the same looking.
    assert (hypergeom.cdf(np.arange(wrong + 1), images, wrong, checked[:, None]) <= risk)[
        checked - 1, counts
    ].any(1).mean() > 2 * risk


def test_any_number_of_audits_share_one_risk():
    assert sum(Audit([0], 0, 0.95, number).risk for number in range(1, 1000)) == pytest.approx(
        0.05, 1e-4
    )


def test_a_gap_ends_the_sample_and_a_skip_is_an_error_that_stays():
    audit = Audit([None] * 50 + [0] * 950, seed=1, certainty=0.95)
    order = audit.order
    assert sorted(order) == list(range(50, 1000))
    right = dict.fromkeys(order[:150], 0)
    assert audit.certificate(right, 0.95).passed
    assert audit.certificate({row: 0 for row in order[:150] if row != order[9]}, 0.95).checked == 9
    corrected, skipped = (
        audit.certificate(right | {order[9]: one}, 0.95) for one in (1, Answer.SKIP)
    )
    assert corrected.errors == skipped.errors == 1
    assert corrected.at_least == pytest.approx(skipped.at_least + 1 / 1000)


def test_a_bound_once_reached_is_not_taken_back_by_later_errors():
    audit = Audit([0] * 1000, seed=1, certainty=0.95)
    answers = dict.fromkeys(audit.order[:100], 0)
    passed = audit.certificate(answers, 0.95)
    later = audit.certificate(answers | dict.fromkeys(audit.order[100:103], 1), 0.95)
    assert passed.passed
    assert later.at_least == pytest.approx(passed.at_least + 3 / 1000)


def test_the_forecast_of_an_audits_length_is_about_right():
    audit = Audit([0] * 1000, seed=1, certainty=0.95)
    answers = {row: int(at % 40 == 39) for at, row in enumerate(audit.order)}
    firsts = (dict(list(answers.items())[:length]) for length in range(80, 1000, 5))
    early, *later = (audit.certificate(some, 0.95) for some in firsts)
    length = next(one.checked for one in later if one.passed)
    assert 80 + audit.draws_left(early, 0.95) == pytest.approx(length, rel=0.35)
    skips = audit.certificate(dict.fromkeys(audit.order[:10], Answer.SKIP), 0.95)
    assert audit.draws_left(skips, 0.95) is None
