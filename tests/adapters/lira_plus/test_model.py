from dataclasses import replace

import pytest
import torch

from lira_pl.adapters import create_adapter
from lira_pl.errors import LiraError
from tests.helpers import World, fitted

seeds = pytest.mark.parametrize("seed", range(3))


def probabilities(method, task, queries):
    return fitted(method, task)({"original": queries}).softmax(1)


def accuracy(scores, labels):
    return float((scores.argmax(1) == labels).float().mean())


def with_sets(task, **further):
    return replace(task, support={**task.support, **further})


@seeds
def test_misleading_names_are_overruled(seed):
    world = World(seed=seed)
    world.text = world.text.roll(1, 0)
    task, (queries, labels) = world.task(8), world.draw(50)
    assert accuracy(probabilities("zero-shot", task, queries), labels) <= 0.25
    assert accuracy(probabilities("lira-plus", task, queries), labels) > 0.75


@seeds
def test_it_is_unsure_where_nothing_can_be_learnt(seed):
    world = World(seed=seed)
    world.centres *= 0
    task, (queries, _) = world.task(16), world.draw(100)
    assert (probabilities("lira-plus", task, queries).amax(1) >= 0.95).float().mean() < 0.03


@pytest.mark.parametrize("counts", [[1, 200, 200, 200], [200, 1, 1, 1], [1, 200]], ids=str)
def test_more_images_of_other_classes_do_not_hurt(counts):
    scores = []
    for seed in range(4):
        world = World(len(counts), seed=seed)
        task, (queries, labels) = world.task(counts), world.draw(100)
        cut = task.subset(task.counts.cumsum(0) - 1)
        cases = ("lira-plus", task), ("lira-plus", cut), ("zero-shot", task)
        scores.append([accuracy(probabilities(*case, queries), labels) for case in cases])
    uneven, *floors = torch.tensor(scores).mean(0)
    assert uneven > max(floors) - 0.01


def test_a_class_with_a_name_and_no_image_is_found():
    found = []
    for seed in range(4):
        world = World(noise=0.7, seed=seed)
        task, (queries, labels) = world.task([0, 8, 8, 8]), world.draw(50)
        right = probabilities("lira-plus", task, queries).argmax(1) == labels
        found.append(right.view(4, 50).float().mean(1))
    assert torch.stack(found).mean(0).min() > 0.7


@pytest.mark.parametrize("counts", [[0, 0, 0, 0], [0, 1, 0, 0], [0, 9, 0, 0]], ids=str)
def test_with_images_of_at_most_one_class_it_ranks_as_zero_shot(counts):
    world = World()
    task, (queries, _) = world.task(counts), world.draw(20)
    ours, theirs = (probabilities(m, task, queries) for m in ("lira-plus", "zero-shot"))
    assert torch.equal(ours.argmax(1), theirs.argmax(1))


@seeds
def test_without_readable_names_only_the_images_count(seed):
    world = World(seed=seed)
    task, (queries, labels) = world.task(8), world.draw(100)
    first, second = (
        probabilities("lira-plus", replace(task, text=task.text[[c] * 4]), queries) for c in (0, 1)
    )
    torch.testing.assert_close(first, second)
    assert accuracy(first, labels) > 0.8
    assert float(first.amax(1).mean()) == pytest.approx(accuracy(first, labels), abs=0.08)


@seeds
def test_it_follows_the_set_that_tells_the_classes_apart(seed):
    blind, sharp = World(seed=seed), World(width=20, noise=0.5, seed=seed + 9)
    blind.centres *= 0
    task = with_sets(blind.task(8), **{"layer.1": sharp.draw(8, views=1)[0]})
    (original, labels), (layer, _) = blind.draw(50), sharp.draw(50)
    adapter = fitted("lira-plus", task)
    assert adapter.feature_sets == ("original", "layer.1")
    assert accuracy(adapter({"original": original, "layer.1": layer}), labels) > 0.9

    restored = create_adapter("lira-plus")
    restored.load_state(adapter.state())
    with pytest.raises(LiraError, match=r"reads the layer\.1 features"):
        restored({"original": original})


def test_the_settings_choose_the_sets():
    task = World().task(2)
    task = with_sets(task, a=task.support["original"][..., :9], b=task.support["original"][..., 9:])

    def image_sets(**settings):
        adapter = create_adapter("lira-plus", **settings)
        adapter.fit(task)
        return adapter.evidence.sets

    assert image_sets() == ["original", "a", "b"]
    assert image_sets(features="adapted") == ["adapted", "a", "b"]
    assert image_sets(further_sets=["b"]) == ["original", "b"]
    with pytest.raises(LiraError, match="reads the c features"):
        image_sets(further_sets=["c"])


def test_adapted_features_replace_the_original_ones_for_the_images_only():
    world, other = World(), World(width=30, seed=1)
    task = with_sets(world.task(4), adapted=other.draw(4, views=1)[0])
    queries = {"original": world.draw(3)[0], "adapted": other.draw(3)[0]}
    plain, adapted = (
        fitted(method, task).evidence.streams(queries)
        for method in ("lira-plus", "lira-plus:features=adapted")
    )
    assert torch.equal(plain["zero_shot"], adapted["zero_shot"])
    assert not torch.allclose(plain["images"], adapted["images"])


def test_scoring_exports_with_a_free_batch_size():
    world = World()
    task, (features, _) = world.task([0, 1, 5, 5]), world.draw(3)
    adapter = fitted("lira-plus", with_sets(task, part=task.support["original"][..., :9]))
    queries = {"original": features, "part": features[:, :9].clone()}
    free = {key: {0: torch.export.Dim("images")} for key in queries}
    traced = torch.export.export(adapter, (queries,), dynamic_shapes=(free,)).module()
    fewer = {name: values[:5] for name, values in queries.items()}
    torch.testing.assert_close(traced(fewer), adapter(queries)[:5])


@pytest.mark.parametrize("wrong", [{}, {"image": {"constant": 1}}, {"images": {"shots": 1}}])
def test_unknown_coefficients_are_refused(wrong):
    with pytest.raises(LiraError, match="The streams are zero_shot, names, images"):
        create_adapter("lira-plus", coefficients=wrong)
