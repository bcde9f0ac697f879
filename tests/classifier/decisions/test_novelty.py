from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from lira_pl.adapters.task import Task
from lira_pl.classifier.decisions.novelty import Novelty, _upper_bound, stored_novelty
from lira_pl.classifier.decisions.signs import Signs
from tests.helpers import World


def fitted(task):
    novelty = Novelty()
    novelty.fit(task)
    return novelty


def unknown(novelty, features):
    return float((novelty.score({"original": features}) > novelty.threshold).float().mean())


def known_only(task, classes):
    return replace(task.subset(task.labels < classes), text=task.text[:classes])


@pytest.mark.parametrize("counts", [1, 2, 4, 16, [1, 40, 3, 1]], ids=str)
def test_known_images_are_kept_and_foreign_ones_are_not(counts):
    lost, found = [], []
    for seed in range(8):
        world = World(seed=seed)
        novelty = fitted(world.task(counts))
        lost.append(unknown(novelty, world.draw(50)[0]))
        found.append(unknown(novelty, World(seed=100 + seed).draw(50)[0]))
    assert np.mean(lost) < 0.05
    assert np.mean(found) > 0.9


@pytest.mark.parametrize("counts", [[0, 8, 8, 0], [0, 1, 1, 1]], ids=str)
def test_classes_without_images_are_kept(counts):
    world = World(noise=0.5)
    world.text = world.shared + world.centres
    novelty = fitted(world.task(counts))
    assert unknown(novelty, world.draw(50)[0]) < 0.05
    assert unknown(novelty, World(seed=1).draw(50)[0]) == 1


def test_a_further_feature_set_finds_a_class_that_the_first_cannot():
    blind, sharp = World(noise=4), World(noise=0.4, width=20, seed=1)

    def draw(count):
        (original, labels), (further, _) = blind.draw(count), sharp.draw(count)
        return {"original": original, "further": further}, labels

    task, (queries, labels) = known_only(Task.build(*draw(8), blind.text, 100.0), 3), draw(60)
    alone = replace(task, support={"original": task.support["original"]})
    first, both = (roc_auc_score(labels == 3, fitted(t).score(queries)) for t in (alone, task))
    assert first < 0.75 < 0.9 < both


def test_near_copies_count_once():
    world = World()
    task, queries = world.task(4), {"original": world.draw(20)[0]}
    rows = torch.arange(16).repeat_interleave(5)
    copied = replace(task.subset(rows), groups=rows)
    torch.testing.assert_close(fitted(copied).score(queries), fitted(task).score(queries))


def test_a_lone_image_beside_a_tight_class_is_not_unknown():
    world = World(classes=2)
    task = world.task([16, 1])
    images = task.support["original"]
    images[:16] = images[0] + 0.05 * images[:16]
    assert unknown(fitted(task), world.draw([0, 100])[0]) < 0.07


def test_a_remote_class_without_images_is_known_by_its_name():
    world = World(classes=3, noise=0.2)
    world.centres[2] *= 3
    world.text[2] = world.shared + world.centres[2]
    task, strangers = world.task([8, 8, 0]), world.draw([0, 0, 50])[0]
    assert unknown(fitted(known_only(task, 2)), strangers) == 1
    assert unknown(fitted(task), strangers) == 0


@pytest.mark.parametrize("counts", [[1, 0], [6, 0]], ids=str)
def test_images_of_one_class_rule_nothing_out(counts):
    novelty = fitted(World(2).task(counts))
    scores = novelty.score({"original": World(seed=1).draw(20)[0]})
    assert scores.isfinite().all()
    assert (scores < 0).all()


def test_identical_images_give_finite_scores():
    world = World()
    task = world.task(3)
    task.support["original"][:] = task.support["original"][0].clone()
    queries = torch.cat([world.draw(2)[0], task.as_queries["original"]])
    assert fitted(task).score({"original": queries}).isfinite().all()


def test_one_image_a_class_gives_the_plain_distances():
    world, signs = World(), Signs()
    task, queries = world.task(1), {"original": world.draw(5)[0]}
    signs.fit(task, ["original"])
    points = signs.points(queries)
    expected = cdist(points, signs.points(task.as_queries), "sqeuclidean")
    distance, _ = signs(points, signs.matches(queries))
    np.testing.assert_allclose(distance.exp(), expected, atol=1e-3)


@pytest.mark.parametrize("count", [8, 40, 400])
def test_the_bound_keeps_its_share_of_further_scores(count):
    draws = 0.35 * torch.randn(200, count, generator=torch.Generator().manual_seed(0))
    kept = np.mean([norm.cdf(_upper_bound(scores), scale=0.35) for scores in draws])
    assert 0.955 < kept < 0.985


def test_it_loads_and_traces_with_a_free_batch_size():
    class Scorer(torch.nn.Module):
        def __init__(self, novelty):
            super().__init__()
            self.novelty = novelty

        def forward(self, features):
            return self.novelty.score({"original": features})

    world = World()
    novelty, queries = fitted(world.task([4, 4, 1, 0])), world.draw(9)[0]
    scorer, free = Scorer(stored_novelty(novelty.state())), ({0: torch.export.Dim("batch")},)
    traced = torch.export.export(scorer, (queries[:3],), dynamic_shapes=free).module()
    torch.testing.assert_close(traced(queries), novelty.score({"original": queries}))
