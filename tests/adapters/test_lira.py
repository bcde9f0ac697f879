import numpy as np
import pytest
import torch
from scipy import special, stats

from lira_pl.adapters.lira import student_t
from lira_pl.adapters.lira.fusion import Gate, Lira
from lira_pl.adapters.lira.fusion_loss import FusionLoss
from lira_pl.adapters.lira.generative_head import GenerativeHead, Prior
from lira_pl.adapters.lira.student_t import log_gamma_ratio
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


@pytest.mark.parametrize("width", [1, 7, 8, 513, 1024])
@pytest.mark.parametrize(
    ("distance", "tightness"), [(1, 1), (1, 100), (1e6, 1), (1, 1e8), (1e8, 1e8)]
)
def test_fast_path_agrees_with_float64(width, distance, tightness, monkeypatch):
    monkeypatch.setattr(student_t, "_SMALL", 0)
    generator = torch.Generator().manual_seed(width)
    z, location, inverse = (torch.randn(n, width, generator=generator).double() for n in (70, 5, 5))
    arguments = z * distance, location, inverse.abs() * tightness
    expected = student_t.sum_of_logs(*arguments)
    torch.testing.assert_close(student_t._sum_of_logs(*arguments), expected, rtol=1e-6, atol=1e-6)


def test_a_large_batch_scores_as_its_single_rows_do():
    world = World(classes=30, width=256)
    adapter, (queries, _) = fitted("lira", world.task(2)), world.draw(20)
    together = adapter.head.log_ratios(queries)
    torch.testing.assert_close(
        adapter.head.log_ratios(queries[:3]), together[:3], atol=1e-4, rtol=1e-6
    )


def test_the_expanded_loss_has_the_value_and_gradient_of_the_exact_one():
    generator = torch.Generator().manual_seed(0)
    streams, labels = 4 * torch.randn(2, 40, 9, generator=generator), torch.arange(40) % 9
    streams[:, torch.arange(40), labels] += 5
    loss = FusionLoss(streams, labels, 0.3)
    for delta in 0.3 * torch.randn(20, 3, generator=generator):
        delta = delta.clone().requires_grad_()
        logits = delta[0].exp() * streams[0] + (delta[1] + delta[2]).exp() * streams[1]
        both = loss(delta), torch.nn.functional.cross_entropy(logits, labels) + 0.15 * delta @ delta
        torch.testing.assert_close(*both)
        gradients = [torch.autograd.grad(one, delta)[0] for one in both]
        torch.testing.assert_close(*gradients, atol=2e-4, rtol=0)


def test_the_gamma_ratio_is_that_of_lgamma():
    x = torch.tensor([0.5, 1.5, 2, 7.3, 900], dtype=torch.float64)
    expected = (x + 0.5).lgamma() - x.lgamma()
    torch.testing.assert_close(log_gamma_ratio(x), expected, atol=1e-11, rtol=0)


def test_fine_tuning_scores_each_image_without_it():
    task = World(noise=30).task(4)  # The labels cannot be learnt, only remembered.
    adapter = fitted("lira-f:epochs=1", task)
    streams, labels = adapter.held_out_streams(task), task.labels
    in_sample = adapter.head.log_ratios(task.as_queries["original"])
    assert (in_sample.argmax(1) == labels).all()
    assert (streams[1].argmax(1) == labels).float().mean() < 0.6
