import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import optimize, special
from sklearn.linear_model import Ridge

from lira_pl.adapters.algebra import centred, unit
from tests.helpers import World, fitted


def test_streams_match_their_textbook_forms():
    world = World()
    task, (queries, _) = world.task([2, 6, 3, 9]), world.draw(4)
    evidence = fitted("lira-plus", task).evidence
    x, q = evidence.embed(task.keys()).numpy(), evidence.embed(unit(queries)).numpy()
    streams, labels = evidence.streams({"original": queries}), task.labels.numpy()

    weights = (task.shots / task.counts[task.labels]).numpy()
    ridge = Ridge(0.3, fit_intercept=False).fit(x, np.eye(4)[labels], weights)
    np.testing.assert_allclose(streams["ridge"], ridge.predict(q), atol=1e-4)

    means = np.stack([x[labels == c].mean(0) for c in range(4)])
    scatter = (x - means[labels]).T @ (x - means[labels])
    precision = np.linalg.inv(scatter + scatter.trace() / (2 * 16) * np.eye(48))

    def scores(rows):
        gaps = rows[:, None] - means
        return centred(torch.from_numpy(-np.einsum("qcd,de,qce->qc", gaps, precision, gaps)))

    expected = scores(q) / scores(x).square().mean().sqrt()
    np.testing.assert_allclose(centred(streams["gaussian"]), expected, atol=1e-3)


def test_correction_is_the_mode_of_its_posterior():
    adapter, generator = fitted("lira-plus", World().task(1)), torch.Generator().manual_seed(0)
    labels = torch.arange(60) % 3
    streams = (
        torch.randn(5, 60, 3, generator=generator)
        + F.one_hot(labels) * torch.arange(5.0)[:, None, None] / 3
    )
    covariance = np.diag([0.2**2] * 4 + [0]) + 0.05**2

    def loss(delta):
        logits = np.einsum("s,sqc->qc", np.exp(delta), streams.double().numpy())
        return (
            -special.log_softmax(logits, 1)[range(60), labels].sum()
            + delta @ np.linalg.solve(covariance, delta) / 2
        )

    expected = np.exp(optimize.minimize(loss, np.zeros(5)).x)
    np.testing.assert_allclose(adapter._most_probable(streams, labels), expected, rtol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_misleading_names_are_overruled(seed):
    world = World(seed=seed)
    world.text = world.text.roll(1, 0)
    task, (queries, labels) = world.task(8), world.draw(50)
    accuracy = {
        method: (fitted(method, task).logits({"original": queries}).argmax(1) == labels)
        .float()
        .mean()
        for method in ("zero-shot", "lira-plus")
    }
    assert accuracy["zero-shot"] <= 0.25
    assert accuracy["lira-plus"] > 0.75


@pytest.mark.parametrize("seed", range(3))
def test_it_is_unsure_where_nothing_can_be_learnt(seed):
    world = World(seed=seed)
    world.centres *= 0
    task, (queries, _) = world.task(16), world.draw(100)
    confidence = fitted("lira-plus", task).logits({"original": queries}).softmax(1).amax(1)
    assert (confidence >= 0.95).float().mean() < 0.03


def test_a_class_of_one_image_is_not_drowned():
    world = World(noise=0.7)
    task, (queries, labels) = world.task([1, 20, 20, 20]), world.draw(50)
    predicted = fitted("lira-plus", task).logits({"original": queries}).argmax(1)
    assert (predicted[labels == 0] == 0).float().mean() > 0.7


def test_the_debiased_stream_ignores_a_favourite_class():
    world = World(classes=8, noise=0.5)
    world.text[0] += world.shared / 2
    task, (queries, labels) = world.task(4), world.draw(20)
    streams = fitted("lira-plus", task).evidence.streams({"original": queries})
    assert (streams["clip"].argmax(1) == 0).float().mean() > 0.9
    assert (streams["debiased_clip"].argmax(1) == labels).float().mean() > 0.6
