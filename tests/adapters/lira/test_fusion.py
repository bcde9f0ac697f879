import numpy as np
import pytest
import torch
from scipy import special, stats

from lira_pl.adapters.lira.fusion import Gate, Lira
from lira_pl.adapters.lira.generative_head import GenerativeHead, Prior
from tests.helpers import World, fitted


def unit(x):
    x = np.asarray(x, np.float64)
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def scipy_log_likelihoods(task, queries, prior=(0.05, 0.5, 0.05)):
    """Eqs. 2 to 9, a class at a time. The last column is the background."""
    z, w, q = unit(task.support["original"][:, 0]), unit(task.text[:, 0]), unit(queries)
    z, w, q = ((x - z.mean(0)) / z.std(0) for x in (z, w, q))
    groups = [(z[task.labels.numpy() == c], w[c]) for c in range(len(w))] + [(z, w.mean(0))]
    columns = []
    for images, anchor in groups:
        n, mean = len(images), images.mean(0)
        kappa, alpha = prior[0] + n, prior[1] + n / 2
        beta = prior[2] + n * (images.var(0) if n > 1 else 1) / 2
        beta = beta + prior[0] * n * (mean - anchor) ** 2 / (2 * kappa)
        scale = np.sqrt(beta * (kappa + 1) / (alpha * kappa))
        location = (prior[0] * anchor + n * mean) / kappa
        columns.append(stats.t.logpdf(q, max(2 * alpha, 3), location, scale).sum(1))
    return np.stack(columns, 1)


@pytest.mark.parametrize("counts", [4, [1, 2, 9, 5], 1], ids=["balanced", "unbalanced", "one-shot"])
def test_head_matches_scipy(counts):
    world, head = World(), GenerativeHead()
    task, (queries, _) = world.task(counts), world.draw(5)
    head.fit(task, Prior())
    ours = torch.cat(head.log_likelihoods(queries), 1)
    np.testing.assert_allclose(ours, scipy_log_likelihoods(task, queries), rtol=2e-5)


def test_gate_and_fusion_follow_the_equations():
    world = World()
    task, (queries, _) = world.task(4), world.draw(5)
    adapter = Lira(0.7, 1.5, 1.2, -0.5, 0.5, Gate(0.5, 0.6, 1.4), few_class_floor=False)
    adapter.fit(task)

    def clip_and_gate(features):
        clip = 100 * unit(features) @ unit(task.text[:, 0]).T
        margin = np.diff(np.sort(clip)[:, -2:])
        return clip, special.expit(5 * (0.5 - np.tanh(margin)))

    clip, gate = clip_and_gate(queries)
    gate = np.clip(
        (gate / clip_and_gate(task.support["original"][:, 0])[1].mean()) ** 0.5, 0.6, 1.4
    )
    likelihoods = scipy_log_likelihoods(task, queries)
    llr = stats.zscore(likelihoods[:, :-1] - likelihoods[:, -1:], 1)
    expected = 0.7 / 2 * clip + 1.2 * gate * 1.5 * 2 * llr
    np.testing.assert_allclose(adapter.logits({"original": queries}), expected, atol=2e-4)


def test_views_are_not_samples():
    task, once, repeated = World().task(3), GenerativeHead(), GenerativeHead()
    once.fit(task, Prior())
    task.support["original"] = task.support["original"].repeat(1, 5, 1)
    repeated.fit(task, Prior())
    torch.testing.assert_close(repeated.state(), once.state(), atol=1e-4, rtol=1e-4)


def test_two_classes_do_not_saturate():
    world = World(classes=2, noise=3)
    task, (queries, _) = world.task(8), world.draw(100)

    def sizes(method):
        adapter = fitted(method, task)
        return next(adapter.streams({"original": queries}, [adapter.settings]))[1].abs()

    assert sizes("lira-literal").median() > 0.999
    assert sizes("lira").median() < 0.7


def test_a_large_batch_scores_as_its_single_rows_do():
    world = World(classes=30, width=256)
    adapter, (queries, _) = fitted("lira", world.task(2)), world.draw(20)
    together = adapter.head.log_ratios(queries)
    torch.testing.assert_close(
        adapter.head.log_ratios(queries[:3]), together[:3], atol=1e-4, rtol=1e-6
    )
