from dataclasses import replace

import numpy as np
import pytest
import torch

from lira_pl.adapters import create_adapter
from lira_pl.adapters.calibration import PoolTask
from lira_pl.adapters.lira_plus.pile import graph as graphs
from lira_pl.adapters.lira_plus.pile.drawing import KINDS, with_a_pile
from lira_pl.adapters.lira_plus.pile.model import TERMS, LiraPlusPile, by_trust
from lira_pl.adapters.recipes import method_recipes
from lira_pl.adapters.task import take
from lira_pl.errors import LiraError
from tests.helpers import World, both_sets


def fitted(task, pile=None):
    adapter = create_adapter("lira-plus" if pile is None else "lira-plus-pile")
    adapter.fit(task if pile is None else replace(task, unlabelled={"original": pile}))
    return adapter


def chances(adapter, images):
    return adapter({"original": images}).softmax(1)


def accuracy(adapter, images, labels):
    return float((chances(adapter, images).argmax(1) == labels).float().mean())


def mean_gain(shots, counts, make_pile=lambda images: images):
    gains = []
    for seed in range(6):
        world = World(seed=seed)
        world.text = world.shared + 0.1 * (world.centres + torch.roll(world.centres, 1, 1))
        task, (images, labels) = world.task(shots), world.draw(counts)
        with_pile, without = fitted(task, make_pile(images)), fitted(task)
        gains.append(accuracy(with_pile, images, labels) - accuracy(without, images, labels))
    return np.mean(gains)


@pytest.mark.parametrize("shots", [0, 1, [0, 1, 8, 2]], ids=str)
def test_a_pile_raises_the_accuracy(shots):
    assert mean_gain(shots, 80) > 0.02


@pytest.mark.parametrize("counts", [[200, 70, 25, 10], [100, 100, 0, 0]], ids=["skewed", "absent"])
def test_uneven_classes_do_no_harm(counts):
    assert mean_gain(2, counts) > 0


def test_foreign_images_do_no_harm():
    foreign = World(seed=99).draw(30)[0]
    assert mean_gain(1, 80, lambda images: torch.cat([images, foreign])) > 0


def test_a_pile_of_ten_does_no_harm():
    assert mean_gain(2, 80, lambda images: images[::32]) > -0.01


def test_near_copies_count_once():
    world = World()
    images = world.draw(25)[0]
    adapter = fitted(world.task(1), torch.cat([images, images[:5].repeat(20, 1) + 0.01]))
    assert len(adapter.pile.anchors) == 100 + 4


@pytest.mark.parametrize("pile", [None, 0], ids=["none", "empty"])
def test_with_no_pile_it_is_lira_plus(pile):
    world = World()
    task, images, adapter = world.task(2), world.draw(5)[0], create_adapter("lira-plus-pile")
    adapter.fit(replace(task, unlabelled=None if pile is None else both_sets(images[:0])))
    assert torch.equal(chances(adapter, images), chances(fitted(task), images))


@pytest.mark.parametrize("pile", ["one image", "identical images", "the support"])
def test_degenerate_piles_change_little(pile):
    world = World(noise=0.5)
    task, (images, labels) = world.task(4), world.draw(10)
    piles = {"one image": images[:1], "identical images": images[:1].repeat(50, 1)}
    adapter = fitted(task, piles.get(pile, task.as_queries["original"]))
    assert chances(adapter, images).isfinite().all()
    assert accuracy(adapter, images, labels) == accuracy(fitted(task), images, labels)


def test_an_image_gets_one_answer_alone_in_a_batch_loaded_and_traced():
    world = World()
    images = world.draw(40)[0]
    adapter = fitted(world.task(2), images)
    together = adapter({"original": images})
    loaded = LiraPlusPile(**adapter.settings)
    loaded.load_state(adapter.state())
    free = ({"original": {0: torch.export.Dim("batch")}},)
    traced = torch.export.export(loaded, ({"original": images[:3]},), dynamic_shapes=free).module()
    torch.testing.assert_close(traced({"original": images}), together, atol=1e-3, rtol=0)
    torch.testing.assert_close(loaded({"original": images[7:8]}), together[7:8], atol=1e-3, rtol=0)


def test_its_size_does_not_grow_with_a_large_pile(monkeypatch):
    monkeypatch.setattr(graphs, "MOST_ANCHORS", 64)
    world = World()
    states = [fitted(world.task(1), world.draw(count)[0]).state() for count in (50, 500)]
    small, large = (sum(x.numel() for x in s.values() if torch.is_tensor(x)) for s in states)
    assert small == large


def test_the_pile_needs_every_set_that_is_read():
    task = World().task(2)
    task = replace(task, support={**task.support, "further": task.support["original"]})
    with pytest.raises(LiraError, match="further"):
        fitted(task, task.as_queries["original"])


def test_lira_plus_hands_over_with_its_settings():
    (recipe,) = method_recipes("lira-plus", {"folds": 3})
    adapter = recipe.with_unlabelled().build()
    assert isinstance(adapter, LiraPlusPile)
    assert adapter.folds == 3


@pytest.mark.parametrize("table", [{"own": {}}, {term: {"shoots": 1} for term in TERMS}])
def test_wrong_coefficients_are_refused(table):
    with pytest.raises(LiraError, match="pile_coefficients"):
        create_adapter("lira-plus-pile", pile_coefficients=table)


def test_no_trust_leaves_an_images_own_logits():
    assert by_trust(torch.full([len(TERMS)], 0.7), 0.0).tolist() == [1, 0, 0, 0, 0]


def pool_task(seed, unlabelled=30):
    world = World(5, noise=1.3, seed=seed)
    task = replace(world.task(2), unlabelled=both_sets(world.draw(unlabelled)[0]))
    images, labels = world.draw(10)
    return PoolTask("world", task, both_sets(images), labels)


def test_drawn_tasks_have_the_shares_of_their_kind():
    whole, generator, seen = pool_task(0), torch.Generator().manual_seed(0), set()
    for _ in range(80):
        kind, one = with_a_pile(whole, generator)
        counts = one.labels.bincount(minlength=one.task.classes)
        smallest, largest = int(counts.min()), int(counts.max())
        assert (smallest == 0) == (kind == "partial")
        assert (largest > 12 * smallest) == (kind in ("partial", "skewed"))
        assert kind != "small" or len(one.task.unlabelled["original"]) <= 160
        seen.add(kind)
    assert seen == {*KINDS}


def test_calibration_beats_the_shipped_coefficients_on_its_own_pool():
    pool = [pool_task(seed) for seed in range(12)]
    entry, generator = LiraPlusPile.calibrate(pool, {}), torch.Generator().manual_seed(0)
    losses = []
    for _, one in (with_a_pile(whole, generator) for whole in pool):
        for adapter in (create_adapter("lira-plus-pile", **entry.settings), LiraPlusPile()):
            adapter.fit(one.task)
            losses.append(
                float(torch.nn.functional.cross_entropy(adapter(one.queries), one.labels))
            )
    assert np.mean(losses[::2]) == pytest.approx(entry.pool_nll, abs=1e-2)
    assert np.mean(losses[::2]) < np.mean(losses[1::2])


def test_classes_without_queries_are_never_asked_alone():
    """In a user's dataset, the support set may take all the images of most classes."""
    whole, generator = pool_task(0), torch.Generator().manual_seed(0)
    rows = whole.labels == 4
    whole = replace(whole, queries=take(whole.queries, rows), labels=whole.labels[rows])
    for _ in range(30):
        _, one = with_a_pile(whole, generator)
        assert (one.task.text[one.labels] == whole.task.text[4]).all()
