"""What holds for every method in configs/methods.yaml that needs only features."""

import json
from dataclasses import fields, replace

import pytest
import torch

from lira_pl.adapters import create_adapter
from lira_pl.adapters.registry import adapter_class
from lira_pl.adapters.task import take
from lira_pl.configs import shipped
from tests import helpers
from tests.helpers import FEATURE_METHODS as METHODS
from tests.helpers import World, both_sets

every_method = pytest.mark.parametrize("method", METHODS)


def fitted(method, task):
    """A method that can use unlabelled images gets some."""
    return helpers.fitted(method, with_pile(method, task))


def with_pile(method, task):
    if not adapter_class(method.partition(":")[0]).learns_from_unlabelled:
        return task
    return replace(task, unlabelled=both_sets(World(task.classes, noise=0.7).draw(10)[0]))


def quick(method):
    return f"{method}:epochs=30" if hasattr(adapter_class(method), "epochs") else method


@pytest.mark.parametrize(
    "method", [m for m, e in shipped("methods").items() if "settings" not in e]
)
def test_the_bare_class_is_the_named_method(method):
    assert adapter_class(method)().settings == create_adapter(method).settings


@every_method
def test_contract(method):
    world = World(noise=0.7)
    task, (features, labels) = world.task(8, views=2), world.draw(30)
    before = {name: values.clone() for name, values in task.support.items()}, task.text.clone()
    queries, global_state = both_sets(features), torch.get_rng_state()
    adapter = fitted(quick(method), task)
    logits = adapter.logits(queries)

    # T-FCP has no bias to take up the gap between these images and their text.
    assert (logits.argmax(1) == labels).float().mean() > (0.5 if method == "t-fcp" else 0.6)
    torch.testing.assert_close((task.support, task.text), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), global_state)
    assert torch.equal(fitted(quick(method), task).logits(queries), logits)
    torch.testing.assert_close(
        adapter.logits(take(queries, slice(3, 4))), logits[3:4], atol=1e-3, rtol=1e-4
    )
    torch.testing.assert_close(
        adapter.logits(both_sets(7 * features)), logits, atol=1e-3, rtol=1e-4
    )

    state = adapter.state()
    declared = {field.name for field in fields(adapter)} | {"made_by_fit", "task_outline"}
    assert {name.partition(".")[0] for name in state} <= declared
    json.dumps([adapter.settings, [v for v in state.values() if not torch.is_tensor(v)]])
    restored = type(adapter)(**adapter.settings)
    restored.load_state(state)
    assert torch.equal(restored.logits(queries), logits)


@pytest.mark.parametrize("method", {adapter_class(m): m for m in METHODS}.values())
def test_export_gives_plain_operators_and_a_free_batch_size(method):
    world = World()
    adapter = fitted(quick(method), world.task(4))
    few, many = (both_sets(world.draw(count)[0]) for count in (1, 3000))
    batch = torch.export.Dim("batch")
    shapes = [{name: {0: batch} for name in few}]
    program = torch.export.export(adapter, (few,), dynamic_shapes=shapes)
    calls = [str(node.target) for node in program.graph.nodes if node.op == "call_function"]
    assert all(call.startswith(("aten.", "<built-in")) for call in calls)
    torch.testing.assert_close(program.module()(many), adapter(many), atol=1e-3, rtol=1e-4)


@every_method
def test_a_second_fit_starts_afresh(method):
    world = World()
    task, queries = world.task(8), both_sets(world.draw(3)[0])
    adapter = fitted(quick(method), World(7).task(1, validation=2))
    settings, expected = adapter.settings, fitted(quick(method), task)
    adapter.fit(replace(with_pile(method, task), generator=torch.Generator().manual_seed(1)))
    assert torch.equal(adapter(queries), expected(queries))
    assert adapter.settings == settings == expected.settings


@every_method
@pytest.mark.parametrize("counts", [[1, 1], [1, 9, 2]], ids=["one-shot", "unbalanced"])
@pytest.mark.parametrize("flaw", ["constant dimension", "identical images", "identical names"])
def test_degenerate_tasks_give_finite_scores(method, counts, flaw):
    world = World(len(counts))
    task = world.task(counts)
    for features in task.support.values():
        if flaw == "constant dimension":
            features[..., 0] = 0
        elif flaw == "identical images":
            features[:] = features[0].clone()
    if flaw == "identical names":
        task.text[:] = task.text[0].clone()
    assert fitted(quick(method), task).logits(both_sets(world.draw(3)[0])).isfinite().all()


@pytest.mark.parametrize("method", [m for m in METHODS if adapter_class(m).tunable])
def test_tuning_does_no_harm_on_the_validation_set(method):
    task = World(noise=2).task(4, validation=8)
    queries, labels = task.validation
    untuned, tuned = (fitted(method, one) for one in (replace(task, validation=None), task))
    right = [
        int((adapter.logits(queries).argmax(1) == labels).sum()) for adapter in (untuned, tuned)
    ]
    assert right[1] >= right[0] - 1  # The default need not be a point of the grid.


@pytest.mark.parametrize("method", ["tip", "tip-x", "ape"])
def test_adapted_methods_use_adapted_features_for_images_only(method):
    world = World()
    task, (features, _) = world.task(4), world.draw(3)
    same = replace(task, support=dict.fromkeys(task.support, task.support["original"]))
    queries = dict.fromkeys(task.support, features)
    plain = fitted(method, task).logits(queries)
    assert torch.equal(fitted(f"{method}++", same).logits(queries), plain)
    assert not torch.allclose(fitted(f"{method}++", task).logits(queries), plain)
    text_only = fitted(f"{method}++:alpha=0" + ",gamma=0" * (method == "tip-x"), task)
    torch.testing.assert_close(
        text_only.logits(both_sets(features)), fitted("zero-shot", task).logits(queries)
    )


@pytest.mark.parametrize("seed", range(3))
def test_folds_are_balanced_and_spare_a_lone_image(seed):
    task = World().task([1, 4, 8, 3])
    task = task.subset(torch.randperm(16, generator=torch.Generator().manual_seed(seed)))
    folds = list(task.folds(4))
    assert (
        sorted(torch.cat([rows for _, rows in folds]).tolist())
        == task.labels.nonzero()[:, 0].tolist()
    )
    assert [smaller.counts.tolist() for smaller, _ in folds] == [[1, 3, 6, 2]] * 3 + [[1, 3, 6, 3]]
