from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from lira_pl.adapters.algebra import centred, unit
from lira_pl.adapters.lira_plus import images
from lira_pl.adapters.lira_plus.census import Census
from lira_pl.adapters.lira_plus.evidence import TaskEvidence
from lira_pl.adapters.lira_plus.images import ImageEvidence
from lira_pl.adapters.lira_plus.names import NameEvidence
from tests.helpers import World


def image_evidence(task):
    evidence = ImageEvidence()
    evidence.fit(task.support["original"], Census.of(task))
    return evidence


def scores(evidence, queries):
    return evidence(evidence.standardised(queries))


def name_evidence(task):
    evidence = NameEvidence()
    evidence.fit(task, Census.of(task))
    return evidence


@pytest.mark.parametrize("counts", [[2, 6, 1, 9], [30, 0, 1, 40]], ids=["dual", "primal"])
def test_image_scores_are_distances_to_the_posterior_means(counts):
    world = World()
    task, (queries, _) = world.task(counts), world.draw(4)
    evidence, labels = image_evidence(task), task.labels.numpy()
    x, q = (
        unit(evidence.standardised(v)).double().numpy()
        for v in (task.as_queries["original"], queries)
    )

    # The random effects model as one Gaussian process, with a wide prior on the centre.
    classes, signal = np.eye(4), evidence.signal
    kernel = 1e7 + signal * classes
    gram = kernel[labels][:, labels] + np.eye(len(x))
    posterior = kernel[:, labels] @ np.linalg.solve(gram, x)
    offsets = posterior - 1e7 * np.linalg.solve(gram, x).sum(0)

    seen = np.flatnonzero(counts)
    means = np.stack([x[labels == c].mean(0) for c in seen])
    residuals = x - means[np.searchsorted(seen, labels)]
    ridge = images._RIDGE + images._RIDGE_GROWTH * len(x) / 48
    scatter = residuals.T @ residuals + ridge * np.eye(48)
    spread = np.trace(np.linalg.solve(scatter, np.cov(means.T))) + images._LEAST_SPREAD
    noise = spread / (signal + np.mean(1 / np.array(counts)[seen]))
    covariance = noise * scatter + images._OVERLAP / signal * offsets.T @ offsets
    expected = [stats.multivariate_normal(mean, covariance).logpdf(q) for mean in posterior]
    np.testing.assert_allclose(
        centred(scores(evidence, queries)), centred(torch.tensor(np.array(expected)).T), atol=1e-4
    )


def test_the_signal_recovers_the_ratio_of_variances():
    world = World(classes=40, width=100, noise=0.7)
    expected = 0.5**2 / 0.7**2
    for counts in (10, [2, 25] * 20):
        assert image_evidence(world.task(counts)).signal == pytest.approx(expected, rel=0.15)


def test_a_set_without_signal_has_little_say():
    world = World()
    task, (queries, _) = world.task(8), world.draw(20)
    world.centres *= 0
    noise, (noise_queries, _) = world.task(8), world.draw(20)
    say = centred(scores(image_evidence(task), queries)).std()
    assert centred(scores(image_evidence(noise), noise_queries)).std() < say / 3


def test_the_names_stream_ignores_a_favourite_class():
    world = World(classes=8, noise=0.5)
    world.text[0] += world.shared / 2
    task, (queries, labels) = world.task(4), world.draw(20)
    evidence = name_evidence(task)
    zero_shot = evidence.zero_shot(queries)
    assert (zero_shot.argmax(1) == 0).float().mean() > 0.9
    assert (evidence.likelihoods(zero_shot).argmax(1) == labels).float().mean() > 0.6


def test_unreadable_names_get_an_even_share_of_the_zero_shot_probability():
    world = World(classes=5)
    world.text[3] = world.text[1]
    task, (queries, _) = world.task(2), world.draw(3)
    evidence = name_evidence(task)
    cosines = torch.cosine_similarity(queries[:, None], world.text[[0, 2, 4]], dim=2)
    expected = torch.full((15, 5), 1 / 5)
    expected[:, [0, 2, 4]] = 3 / 5 * (100 * cosines).softmax(1)
    torch.testing.assert_close(evidence.zero_shot(queries).softmax(1), expected, atol=1e-4, rtol=0)
    assert evidence.leads[[1, 3]].tolist() == [0, 0]


def test_copies_in_a_group_count_as_one_image():
    world = World()
    task, (queries, _) = world.task([1, 3, 2, 4]), world.draw(3)
    rows = torch.tensor([0, 0, 0, 0, 5, 5, *range(10)])
    plain, copied = TaskEvidence(), TaskEvidence()
    plain.fit(task, ["original"])
    copied.fit(replace(task.subset(rows), groups=rows), ["original"])
    assert copied.descriptors == pytest.approx(plain.descriptors, abs=1e-4)
    streams = [one.streams({"original": queries}) for one in (plain, copied)]
    torch.testing.assert_close(*streams, atol=1e-4, rtol=1e-4)
