"""The calibrators, and the two methods that make prediction sets of their own."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar

from lira_pl.adapters.calibrators import best_temperature, sals
from tests.helpers import World, both_sets, fitted


def test_the_temperature_minimises_the_nll():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(3000, 5, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    best = minimize_scalar(lambda t: float(F.cross_entropy(4 * logits / t, labels)), bounds=(1, 9))
    assert best_temperature(4 * logits, labels) == pytest.approx(best.x, rel=0.005)


def test_eight_right_answers_give_nine_in_ten_and_not_certainty():
    logits = torch.tensor([[5.0, 0, -math.inf]]).expand(8, -1)
    temperature = best_temperature(logits, torch.zeros(8, dtype=torch.long))
    assert (logits / temperature).softmax(1)[0, 0] == pytest.approx(0.9)


def test_sals_takes_the_zero_shot_range_and_keeps_the_order():
    logits = torch.tensor([[0.0, 10, 40], [1, 1, 1], [2, -math.inf, 3]])
    zero_shot = torch.tensor([[24.0, 20, 21]]).expand(3, -1)
    assert sals(logits, zero_shot).tolist() == [[20, 21, 24], [24, 24, 24], [20, -math.inf, 24]]


def test_t_fcp_equals_a_refit_for_each_image_and_class():
    world = World(noise=2.5)
    task, (features, _) = world.task([5, 7, 6, 6]), world.draw(5)
    shots, text = (F.normalize(x[:, 0].double()) for x in (task.support["original"], task.text))
    residuals = shots - text[task.labels]
    scatter = residuals.T @ residuals
    scatter += 10 * scatter.diag().diag()
    expected = torch.zeros(20, 4, dtype=torch.bool)
    for row, x in enumerate(F.normalize(features.double())):
        for label in range(4):
            images, labels = torch.cat([shots, x[None]]), F.pad(task.labels, (0, 1), value=label)
            means = torch.stack([images[labels == c].mean(0) for c in range(4)])
            precision = (scatter + (x - text[label]).outer(x - text[label])).inverse()
            logits = 100 * images @ F.normalize((means + text) @ precision).T
            scores = F.cross_entropy(logits, labels, reduction="none")
            expected[row, label] = scores[-1] <= scores[:-1].sort().values[20]  # ⌈25 × 0.805⌉
    assert torch.equal(fitted("t-fcp", task).prediction_sets(both_sets(features), 0.8), expected)
    assert 0.1 < expected.float().mean() < 0.9


def test_conf_ot_equals_sinkhorns_scaling_of_the_whole_matrix():
    world = World(noise=2)
    pile = both_sets(world.draw(10)[0])
    task = replace(world.task([3, 7, 5, 5]), unlabelled=pile)
    clip, adapter = fitted("zero-shot", task), fitted("conf-ot", task)
    plan = torch.cat([clip(task.as_queries), clip(pile)]).double().exp()
    for _ in range(3):
        plan = F.normalize(plan * task.counts / plan.sum(0), p=1, eps=0)
    torch.testing.assert_close(adapter(pile).double().softmax(1), plan[20:], atol=1e-5, rtol=1e-4)
    threshold = (1 - plan[range(20), task.labels]).sort().values[18]
    assert torch.equal(adapter.prediction_sets(pile, 0.9), 1 - plan[20:] <= threshold)
