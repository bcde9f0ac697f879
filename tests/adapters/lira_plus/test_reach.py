from dataclasses import replace

import pytest
import torch

from lira_pl import create_adapter
from lira_pl.adapters.lira_plus.census import Census
from lira_pl.adapters.lira_plus.images import ImageEvidence
from tests.helpers import World, both_sets, fitted


def with_and_without_reach(task):
    ours = fitted("lira-plus", task)
    rows = {name: row for name, row in ours.coefficients.items() if name != "reach"}
    (plain := create_adapter("lira-plus", coefficients=rows)).fit(task)
    return ours, plain


def world_with_good_names():
    world = World(classes=6, noise=0.5)
    world.text = world.centres + 3 * torch.eye(48)[0]
    return world


def test_a_distance_allows_for_the_noise_in_a_small_classs_mean():
    world = World()
    task, (queries, _) = world.task([2, 3, 9, 20]), world.draw(5)
    (evidence := ImageEvidence()).fit(task.support["original"], Census.of(task), locate=True)
    means = task.class_means(evidence.standardised(task.as_queries["original"]))
    points = evidence.standardised(queries)
    squares = torch.cdist(points, means).square() / (1 + 1 / task.counts)
    torch.testing.assert_close(evidence.distances(points), squares.amin(1).log())


def test_familiar_queries_keep_their_answers_and_far_ones_get_the_names():
    world = world_with_good_names()
    task, (queries, _) = world.task(8), world.draw(50)
    ours, plain = with_and_without_reach(task)
    near = both_sets(queries)
    assert (ours(near) == plain(near)).all(1).float().mean() > 0.9
    far = both_sets(queries + 2 * torch.randn(48, generator=world.generator))
    by_name = fitted("zero-shot", task)(far).argmax(1)
    agreement = [(one(far).argmax(1) == by_name).float().mean() for one in (ours, plain)]
    assert agreement[0] > 0.95 > 0.8 > agreement[1]


@pytest.mark.parametrize("case", ["wrong names", "a class of one image"])
def test_the_names_take_over_nothing_with(case):
    world = world_with_good_names()
    task = world.task([8] * 5 + [8 if case == "wrong names" else 1])
    task = replace(task, text=task.text.roll(1, 0)) if case == "wrong names" else task
    far = both_sets(world.draw(10)[0] + 2 * torch.randn(48, generator=world.generator))
    ours, plain = with_and_without_reach(task)
    assert ours(far).equal(plain(far))


def test_copies_do_not_shorten_the_reach():
    task = world_with_good_names().task(4)
    copies = replace(task, groups=torch.arange(24)).subset(torch.arange(24).repeat(5))
    limits = [fitted("lira-plus", one).reach.limit for one in (task, copies)]
    assert limits[0] == pytest.approx(limits[1], abs=1e-4)
