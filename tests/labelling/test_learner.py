import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from lira_pl.labelling.learning import estimate, scoring
from lira_pl.labelling.learning.estimate import Calibration, Trials
from lira_pl.labelling.learning.geometry import Geometry
from lira_pl.labelling.learning.herding import _POOL, Herd, _priority_sample
from lira_pl.labelling.learning.learner import UNLABELLED, Learner
from lira_pl.labelling.learning.regions import Regions
from lira_pl.labelling.learning.suspects import Agreements, Suspects
from tests.helpers import World

NO_TRIALS = Trials.of([])


def pile(counts, noise=1.0):
    """Features, their classes, and text logits that say nothing."""
    features, truth = World(len(counts), width=96, noise=noise).draw(counts)
    return {"original": features}, truth, torch.zeros(len(truth), len(counts))


def only(truth, rows):
    return torch.full_like(truth, UNLABELLED).index_copy(0, rows, truth[rows])


@pytest.fixture
def geometry():
    geometry = Geometry(pile([30] * 3)[0])
    geometry.strangeness.zero_()
    return geometry


def test_the_process_and_its_held_out_scores_are_scikit_learns(geometry):
    rows, points = torch.arange(0, 90, 4), geometry.points.double().numpy()
    mean, targets = (
        torch.randn(90, 3, generator=torch.Generator().manual_seed(0)) / 5,
        torch.eye(3)[rows // 30],
    )

    def reference(kept):
        process = GaussianProcessRegressor(
            RBF(scoring._DECAY**-0.5), alpha=scoring._NOISE, optimizer=None
        )
        return mean.numpy() + process.fit(points[rows[kept]], (targets - mean[rows])[kept]).predict(
            points
        )

    process, places = scoring._Process(geometry, rows), torch.arange(len(rows))
    np.testing.assert_allclose(process.posterior(mean, targets), reference(places), atol=3e-3)
    np.testing.assert_allclose(
        process.held_out(mean, targets)[5], reference(places != 5)[rows[5]], atol=3e-3
    )


def test_labels_beyond_the_anchors_still_count(monkeypatch):
    features, truth, text = pile([60] * 3)
    monkeypatch.setattr(scoring, "_MOST_ANCHORS", 12)
    seen = Learner(features).assess(text, only(truth, torch.arange(0, 180, 2)), NO_TRIALS)
    assert (seen.guesses == truth).float().mean() > 0.95


def test_herding_takes_the_greedy_maximum_of_weighted_cover(geometry):
    generator = torch.Generator().manual_seed(0)
    doubt, labelled = torch.rand(90, generator=generator), [3]
    herd = Herd(geometry.points, doubt, torch.tensor(labelled), generator)
    reach = torch.exp(3 * (geometry.points @ geometry.points.T - 1))
    for _ in range(4):
        best = max(range(90), key=lambda row: doubt @ reach[[*labelled, row]].amax(0))
        assert herd.pick(torch.ones(90, dtype=torch.bool)) == best
        labelled.append(best)


def test_a_priority_sample_keeps_the_sum():
    generator = torch.Generator().manual_seed(0)
    weights = torch.rand(20 * _POOL, generator=generator) ** 8
    rows, sampled = _priority_sample(weights, generator)
    assert len(rows) == _POOL
    assert float(sampled.sum()) == pytest.approx(float(weights.sum()), rel=0.06)


def test_rare_classes_are_found_in_two_rounds():
    """Twenty random images would show both in one run of seven."""
    features, truth, text = pile([200, 200, 10, 10], noise=0.6)
    learner, asked = Learner(features), []
    for _ in range(2):
        seen = learner.assess(text, only(truth, torch.tensor(asked, dtype=torch.long)), NO_TRIALS)
        asked += learner.suggest(seen, 10, 0.95)
    assert len(set(asked)) == 20
    assert set(truth[asked].tolist()) == {0, 1, 2, 3}


def test_copies_count_once_and_are_asked_about_once():
    features, truth, text = pile([10] * 3)
    copies = torch.arange(30).repeat(4)
    learner = Learner({"original": features["original"][copies]}, copies, copies=copies)
    seen = learner.assess(text[copies], only(truth[copies], torch.arange(0, 120, 10)), NO_TRIALS)
    assert seen.trials_needed == 27
    assert sorted(copies[learner.suggest(seen, 500, 0.95)].tolist()) == sorted(
        {*range(30)} - {0, 10, 20}
    )


def test_related_images_lend_no_label_and_a_round_takes_one_of_each_group_first():
    features, truth, text = pile([10] * 3)
    groups, labels = torch.arange(30) // 2, only(truth, torch.arange(0, 30, 2))
    related, apart = Learner(features, groups), Learner(features)
    seen = related.assess(text, labels, NO_TRIALS)
    torch.testing.assert_close(seen.leads, apart.assess(text, labels, NO_TRIALS).leads)
    assert not seen.reaches(0.6)
    fresh = related.assess(text, torch.full_like(truth, UNLABELLED), NO_TRIALS)
    assert len(groups[related.suggest(fresh, 15, 0.95)].unique()) == 15


def test_related_trials_of_one_round_with_one_result_count_once():
    rows = [(1.0, True, 10, 7)] * 4 + [(1.0, False, 10, 7), (1.0, True, 20, 7), (1.0, True, 10, 8)]
    assert Trials.of(rows).weights.tolist() == [0.25] * 4 + [1] * 3


def test_each_cluster_without_an_answer_has_a_region_to_visit():
    features, truth, _ = pile([60] * 5, noise=0.3)
    regions = Regions(Geometry(features).points)
    assert set(truth[regions.unvisited(truth > 1)].tolist()) == {2, 3, 4}
    assert not regions.unvisited(truth < 0)


def test_the_share_that_was_confirmed_unseen_is_recovered():
    """Each agreement is wrong at the model's odds times that share, and 600 are seen again."""
    generator, share = torch.Generator().manual_seed(0), 0.2
    against = 4 * torch.rand(3000, generator=generator)
    wrong = torch.rand(3000, generator=generator) < share * against / (1 + share * against)
    own = 1 / (1 + against.sinh() / 2)
    probabilities, labels = torch.stack([own, 1 - own], 1), torch.zeros(3000, dtype=torch.long)
    agreed = Agreements.of((row, row < 600 and bool(wrong[row]), row < 600) for row in range(3000))
    found = Suspects.of(0 * probabilities, probabilities, labels, torch.arange(3000), agreed)
    assert found.unseen == pytest.approx(share, abs=0.04)
    assert found.unnoticed == pytest.approx(int(wrong[600:].sum()), rel=0.2)


def test_a_pile_of_one_image_many_times_stays_finite():
    learner = Learner({"original": torch.ones(20, 8)})
    seen = learner.assess(
        torch.zeros(20, 2), only(torch.arange(20) % 2, torch.arange(4)), NO_TRIALS
    )
    torch.testing.assert_close(seen.probabilities.sum(1), torch.ones(20))
    assert len(learner.suggest(seen, 5, 0.95)) == 5


def test_the_interval_covers_the_truth_although_the_trials_are_hard_cases():
    generator, inside, errors = np.random.default_rng(0), [], []
    for _ in range(100):
        shift, slope = (
            0.15 + 0.25 * generator.standard_t(4),
            generator.choice([*estimate._SLOPES], p=[*estimate._SLOPES.values()]),
        )
        leads, hard = generator.normal(3, 1.5, 1000), generator.normal(0.5, 1.5, 100)
        right, passed = (
            generator.logistic(size=len(x)) < shift + slope * x
            for x in (leads, hard - estimate._HARDER)
        )
        trials = Trials.of([(hard[n], passed[n], 100, n) for n in range(100)])
        found = Calibration(trials, 100).estimate(
            torch.tensor(leads).float(), torch.ones(1000), 1000
        )
        inside.append(found.low <= right.mean() <= found.high)
        errors.append(found.accuracy - right.mean())
        assert passed.mean() < right.mean()
    assert np.mean(inside) >= estimate.COVERAGE
    assert abs(np.mean(errors)) < 0.01


def test_confident_errors_pull_the_estimate_down_and_copies_widen_it():
    leads, ones = torch.full((500,), 4.0), torch.ones(500)
    clean, spoiled = (
        Calibration(Trials.of([(4.0, n >= wrong, 40, n) for n in range(40)]), 40)
        for wrong in (0, 8)
    )
    assert clean.estimate(leads, ones, 500).low > 0.97
    assert spoiled.estimate(leads, ones, 500).accuracy == pytest.approx(0.82, abs=0.06)
    assert clean.estimate(leads, 20 * ones, 500).low < clean.estimate(leads, ones, 500).low
    assert 500 * (1 - spoiled.estimate(leads, ones, 500).accuracy) == pytest.approx(
        float((1 - spoiled.confidence(leads)).sum()), 1e-3
    )
