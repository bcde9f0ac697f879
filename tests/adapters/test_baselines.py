"""Each baseline against its published formula, written out plainly or trained by autograd."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.kernel_ridge import KernelRidge

from benchmarks.plain import plain_clap
from lira_pl import create_adapter
from lira_pl.adapters.algebra import ridge_solve, unit
from tests.helpers import World, fitted


@pytest.fixture
def case():
    world = World()
    task = world.task(3, views=2)
    return task, unit(world.draw(4)[0]), unit(task.text[:, 0]), F.one_hot(task.labels).float()


def assert_same_probabilities(adapter, f, logits, tolerance=1e-3):
    ours = adapter.logits({"original": f}).double().log_softmax(1)
    torch.testing.assert_close(ours, logits.double().log_softmax(1), atol=tolerance, rtol=1e-4)


def test_clip_adapter(case):
    (task, f, t, _), blank = case, create_adapter("clip-adapter")
    blank.begin_training(task)
    w1, w2 = (weight.detach().requires_grad_() for weight in blank.parameters())
    assert (w1.shape, w2.shape) == ((12, 48), (48, 12))

    def logits(z):
        return 100 * unit(0.8 * z + 0.2 * ((z @ w1.T).relu() @ w2.T).relu()) @ t.T

    optimizer = torch.optim.SGD([w1, w2], momentum=0.9)
    for rate in (1e-5, 0.1, 0.075):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        pool = task.support["original"].flatten(0, 1)
        F.cross_entropy(logits(pool), task.labels.repeat_interleave(2)).backward()
        optimizer.step()
    adapter = fitted("clip-adapter:epochs=3", task)
    renamed = adapter.for_new_classes(task, task.text.flip(0))
    assert_same_probabilities(adapter, f, logits(f))
    assert_same_probabilities(renamed, f, logits(f).flip(1))


def test_tip(case):
    task, f, t, y = case
    keys = unit(task.support["original"].mean(1))
    expected = 100 * f @ t.T + 0.39 * torch.exp(-3.57 * (1 - f @ keys.T)) @ y
    assert_same_probabilities(fitted("tip", task), f, expected)


def test_a_large_class_does_not_win_the_cache_by_its_size():
    world = World(classes=2)
    task, (queries, labels) = world.task([30, 2]), world.draw(20)
    predicted = fitted("tip:alpha=1000", task).logits({"original": queries}).argmax(1)
    assert predicted[labels == 1].float().mean() > 0.5


def test_tip_x(case):
    task, f, t, y = case
    keys, first = unit(task.support["original"].mean(1)), unit(task.support["original"][:, 0])

    def kl(rows):
        p, q = ((x.double() @ t.double().T / 0.5).softmax(1) for x in (rows, keys))
        return (p[:, None] * (p[:, None] / q).log()).sum(2).float()

    others = ~torch.eye(len(keys), dtype=torch.bool)
    (a0, a1), (m0, m1) = (first @ keys.T)[others].aminmax(), kl(first)[others].aminmax()
    rescaled = (kl(f) - m0) / (m1 - m0) * (a1 - a0) + a0
    expected = 100 * f @ t.T + (2 * torch.exp(-3 * (1 - f @ keys.T)) - 5 * rescaled) @ y
    assert_same_probabilities(fitted("tip-x:alpha=2,beta=3,gamma=5,exponent=0", task), f, expected)


def test_ape(case):
    task, f, t, y = case
    keys = unit(task.support["original"].mean(1))
    u = (t + y.T @ keys) / 4
    similarity = torch.stack([u[a] * u[b] for a, b in product(range(4), repeat=2) if a != b]).mean(
        0
    )
    kept = (-0.7 * similarity + 0.3 * t.var(0)).topk(24).indices
    fp, kp, tp = (unit(x[:, kept]) for x in (f, keys, t))
    delta = torch.log2((1 + 1e-6) / (((kp @ tp.T).softmax(1) * y).sum(1) + 1e-6))
    expected = 100 * f @ t.T + 2 * (torch.exp(0.3 * delta) * torch.exp(-3 * (1 - fp @ kp.T))) @ y
    adapter = fitted("ape:alpha=2,beta=3,gamma=0.3,exponent=0,keep=0.5", task)
    assert_same_probabilities(adapter, f, expected)


def test_gda(case):
    task, f, t, _ = case
    rows, labels = (x.numpy() for x in task.rows())
    means = np.stack([rows[labels == c].mean(0) for c in range(4)])
    covariance = np.cov((rows - means[labels]).T)
    precision = 48 * np.linalg.pinv((len(rows) - 1) * covariance + covariance.trace() * np.eye(48))
    gaussian = f.numpy() @ precision @ means.T - np.diag(means @ precision @ means.T) / 2
    expected = 100 * f @ t.T + 0.1 * torch.from_numpy(gaussian)
    assert_same_probabilities(fitted("gda:alpha=0.1,exponent=0", task), f, expected)


def test_timo(case):
    task, f, t, _ = case
    noise = torch.randn(4, 5, 48, generator=torch.Generator().manual_seed(0))
    task = replace(task, text=t[:, None] + 0.2 * noise)
    rows, labels = ([*x.numpy()] for x in task.rows())
    text = []
    for c, prompts in enumerate(unit(task.text).numpy()):
        matches = prompts @ unit(task.keys()[task.labels == c].mean(0)).numpy()
        weighted = np.exp(5 * matches / np.linalg.norm(matches)) @ prompts
        text.append(weighted / np.linalg.norm(weighted))
        rows, labels = [*rows, *(matches[:, None] * prompts)], [*labels, *[c] * 5]
    rows, labels = np.array(rows, float), np.array(labels)
    means = np.stack([rows[labels == c].mean(0) for c in range(4)])
    covariance = np.cov((rows - means[labels]).T)
    precision = 48 * np.linalg.pinv((len(rows) - 1) * covariance + covariance.trace() * np.eye(48))
    gaussian = f.numpy() @ precision @ means.T - np.diag(means @ precision @ means.T) / 2
    expected = torch.from_numpy(10 * f.numpy() @ np.stack(text).T + gaussian)
    assert_same_probabilities(fitted("timo:alpha=10,scale=1,exponent=0,gamma=5", task), f, expected)


def test_proker(case):
    task, f, t, _ = case
    rows, labels = task.rows()
    ridge = KernelRidge(alpha=0.1, kernel="rbf", gamma=1).fit(rows, F.one_hot(labels) - rows @ t.T)
    expected = 100 * (f @ t.T + 0.1 * torch.from_numpy(ridge.predict(f)))
    assert_same_probabilities(fitted("proker:beta=2,ridge=0.1", task), f, expected)


def test_clap_takes_the_steps_of_an_autograd_loop():
    task = World().task(140, views=2)  # Two steps an epoch.
    ours = fitted("clap:epochs=20", task).weights
    task.generator.manual_seed(1)
    torch.testing.assert_close(ours, unit(plain_clap(task, 20)), atol=1e-5, rtol=0)


def test_taskres_gradient(case):
    task, *_ = case
    batch, residual = task.rows(), torch.ones_like(task.prototypes, requires_grad=True)
    loss = F.cross_entropy(100 * batch[0] @ unit(task.prototypes + residual / 2).T, batch[1])
    ours = fitted("taskres:epochs=1", task).gradients([residual.detach()], batch, task, 0)
    torch.testing.assert_close(ours, torch.autograd.grad(loss, residual))


def test_bayes_adapter_gradient(case):
    task, *_ = case
    adapter, (rows, labels), s = fitted("bayes-adapter:epochs=10", task), task.rows(), 0.01
    mean, log_sigma = (
        (task.prototypes + 0.1).requires_grad_(),
        torch.full((4, 1), -3.0, requires_grad=True),
    )
    noise = torch.randn(3, 4, 48, generator=torch.Generator().manual_seed(5))
    fit = (
        sum(F.cross_entropy(100 * rows @ unit(mean + log_sigma.exp() * e).T, labels) for e in noise)
        / 3
    )
    variance = (2 * log_sigma).exp()
    r = (48 * variance / s**2 + 48 * (s**2 / variance).log()).sum() + (
        mean - task.prototypes
    ).square().sum() / s**2
    expected = torch.autograd.grad(fit + 7 / 10 * r / (1000 * 4 * 48), [mean, log_sigma])
    task.generator.manual_seed(5)
    torch.testing.assert_close(
        adapter.gradients([mean.detach(), log_sigma.detach()], (rows, labels), task, 7), expected
    )


def test_bayes_adapter_can_average_probabilities(case):
    task, f, *_ = case
    adapter = fitted("bayes-adapter:epochs=5,average=probabilities,prior_deviation=0.5", task)
    assert_same_probabilities(adapter, f, (100 * f @ adapter.weights.mT).softmax(2).mean(0).log())


def test_crossmodal_pairs_each_prompt_with_its_class(case):
    task, *_ = case
    vars(task)["text"] = torch.eye(48)[:12].view(4, 3, 48)
    rows, labels = fitted("crossmodal:epochs=1", task).pool(task)
    assert torch.equal(rows[24:].argmax(1) // 3, labels[24:])


def test_tip_f_takes_the_steps_of_an_autograd_loop():
    task = World().task(3)
    f, y = task.keys(), F.one_hot(task.labels).float()
    keys, clip = f.clone().requires_grad_(), 100 * f @ unit(task.prototypes).T
    optimizer = torch.optim.AdamW([keys], 1e-3, eps=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    for _ in range(20):
        optimizer.zero_grad()
        F.cross_entropy(
            clip + 0.39 * torch.exp(-3.57 * (1 - f @ keys.T)) @ y, task.labels
        ).backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(fitted("tip-f", task).keys, keys.detach(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("accumulate", [False, True])
def test_lp_plus_plus_takes_the_steps_of_an_autograd_loop(accumulate):
    task = World(noise=3).task(3)
    f, y = task.keys(), F.one_hot(task.labels).float()
    cosines = f @ unit(task.prototypes).T
    w = (y.T @ f).requires_grad_()
    b = (
        (2 * torch.rand(4, generator=torch.Generator().manual_seed(1)) - 1) / math.sqrt(48)
    ).requires_grad_()
    a = torch.full((4,), 250 * float((cosines * y).sum(1).mean()), requires_grad=True)
    optimizer = torch.optim.SGD([w, b], 4 * 12 / float(torch.linalg.matrix_norm(f, 2)) ** 2, 0.9)
    for step in range(1, 21):
        optimizer.zero_grad()
        a.grad = a.grad if accumulate else None
        F.cross_entropy(f @ w.T + b + a * cosines, task.labels).backward()
        optimizer.step()
        if step % 10 == 0:
            a.data -= 12 / (4 * cosines.square().sum(0).max()) * a.grad
    ours = fitted(f"lp++:steps=20,accumulate={accumulate}", task)
    torch.testing.assert_close(
        [ours.w, ours.b, ours.a], [w.data, b.data, a.data], atol=1e-3, rtol=1e-3
    )


def test_grid_search_equals_trying_every_point(case):
    task, f, *_ = case
    labels, queries = torch.arange(4).repeat_interleave(4), {"original": f}
    grid = {
        "alpha": [0.0, 1.0, 9.0],
        "beta": [1.0, 5.0],
        "gamma": [0.0, 30.0],
        "exponent": [0.0, 1.0],
    }
    adapter = fitted("tip-x", task)
    right, nll = adapter.search(grid, queries, labels)
    for index, point in enumerate(product(*grid.values())):
        vars(adapter).update(zip(grid, point, strict=True))
        logits = adapter.logits(queries)
        assert right[index] == (logits.argmax(1) == labels).sum()
        assert nll[index].item() == pytest.approx(
            F.cross_entropy(logits, labels, reduction="sum").item(), abs=1e-3
        )


@pytest.mark.parametrize("count", [5, 40])
def test_ridge_solve(count):
    rows, targets = torch.randn(count + 3, 12, generator=torch.Generator().manual_seed(0)).split(
        [count, 3]
    )
    expected = np.linalg.solve((rows.T @ rows + 0.7 * torch.eye(12)).numpy(), targets.T.numpy()).T
    np.testing.assert_allclose(ridge_solve(rows, targets, 0.7), expected, atol=1e-4)
