"""Loading an adapter whose `fit` makes networks."""

import json
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lira_pl import FewShotClassifier
from lira_pl.adapters import Adapter, create_adapter
from tests.adapters import own_adapters
from tests.helpers import World, both_sets


class Block(nn.Module):
    def __init__(self, width, classes, scale):
        super().__init__()
        self.shape, self.scale = (-1, 1, width), scale
        self.layers = nn.ModuleList([nn.Conv1d(1, 1, 3, padding=1, bias=False), nn.BatchNorm1d(1)])
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Dropout(), nn.LazyLinear(classes))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x.view(self.shape))
        return self.scale * self.head(x[:, 0])


def block(task):
    return Block(task.text.shape[2], task.classes, float(task.keys().std()))


def with_a_function(task):
    network = block(task)
    network.scale, network.activation = 1.0, F.relu
    return network


def with_a_hook(task):
    network = nn.Linear(task.text.shape[2], task.classes)
    network.register_forward_hook(lambda module, inputs, output: 2 * output)
    return network


MAKERS = {"block": block, "function": with_a_function, "hook": with_a_hook}
MAKERS["no weights"] = lambda task: nn.AdaptiveAvgPool1d(task.classes)


@dataclass
class Makes(Adapter):
    maker: str = "block"

    def __post_init__(self):
        self.network = nn.Sequential(nn.Tanh())

    def fit(self, task):
        self.network.append(MAKERS[self.maker](task))
        self.network(task.keys())

    def logits(self, queries):
        return self.network(queries["original"])


class Ensemble(Adapter):
    def fit(self, task):
        self.members = nn.ModuleList([create_adapter("lira", kappa0=0.2), Makes()])
        for member in self.members:
            member.fit(task)

    def logits(self, queries):
        return sum(member(queries) for member in self.members)


def forbid_fitting(monkeypatch):
    monkeypatch.setattr(Adapter, "_fit_afresh", lambda *_: pytest.fail("It was fitted again."))


@pytest.mark.parametrize(
    "build",
    [Makes, lambda: Makes("no weights"), Ensemble, own_adapters.Residual, own_adapters.Wrapper],
)
def test_loading_fits_nothing(build, monkeypatch):
    world, adapter = World(), build()
    adapter.fit(world.task(4))
    forbid_fitting(monkeypatch)
    by_dict, by_state, queries = build(), build(), both_sets(world.draw(3)[0])
    by_dict.load_state_dict(adapter.state_dict())
    by_state.load_state(by_dict.state())
    assert torch.equal(by_state(queries), adapter(queries))


def test_a_saved_classifier_loads_without_fitting(lira, bank, monkeypatch):
    lira("adapt --data toy.npz --method", f"{__name__}.Makes")
    forbid_fitting(monkeypatch)
    assert FewShotClassifier.load("model.safetensors").predict(World().draw(2)[0]).shape == (8,)


@pytest.mark.parametrize("maker", ["function", "hook"])
def test_layers_that_hold_code_are_made_by_fit(maker):
    world, adapter, loaded = World(), Makes(maker), Makes(maker)
    adapter.fit(world.task(4))
    loaded.load_state(adapter.state())
    queries = both_sets(world.draw(3)[0])
    assert torch.equal(loaded(queries), adapter(queries))


@pytest.mark.parametrize("name", [["pathlib", "Path"], ["torch.fx", "GraphModule"], ["no", "Such"]])
def test_a_file_cannot_name_any_other_class(name):
    adapter, loaded = own_adapters.HeadInFit(), own_adapters.HeadInFit()
    adapter.fit(World().task(2))
    layers = json.loads(json.dumps(adapter.made_by_fit))
    layers["head"]["class"] = name
    loaded.load_state(adapter.state() | {"made_by_fit": layers})
    assert type(loaded.head) is nn.Linear
