"""What the base class does for a user's adapter."""

import pickle
import random
import sys
from dataclasses import FrozenInstanceError, dataclass, field, replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lira_pl.adapters import Adapter, TrainableAdapter, create_adapter
from lira_pl.adapters.base import parts
from lira_pl.adapters.registry import stored_adapter_class
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.errors import LiraError
from tests.adapters.own_adapters import NearestMean
from tests.helpers import World, both_sets


@dataclass
class DefaultOnTheClass(NearestMean):
    weights: torch.Tensor | None = field(default=None, init=False)


@dataclass
class NetworkInConstructor(NearestMean):
    def __post_init__(self):
        self.network = nn.Sequential(nn.Linear(1, 3), nn.Dropout(), nn.Linear(3, 1))
        self.offset, self.activation = np.random.rand() + random.random(), torch.tanh

    def fit(self, task):
        super().fit(task)
        self.network[0].weight.data += torch.randn(3, 1)

    def logits(self, queries):
        scores = super().logits(queries)
        return scores + self.offset * self.activation(self.network(scores[..., None]))[..., 0]


class NetworkInFit(Adapter):
    def fit(self, task):
        self.head = nn.Linear(task.text.shape[2], task.classes)
        F.cross_entropy(self.head(task.keys("adapted")), task.labels).backward()
        self.head.weight.data -= self.head.weight.grad

    def logits(self, queries):
        return self.head(queries["adapted"])


@dataclass
class PartsByName(Adapter):
    heads: object = parts(ZeroShot)

    def fit(self, task):
        for name in ("vit.base", "other"):
            self.heads.add(name).fit(task)

    def logits(self, queries):
        return self.heads["vit.base"](queries) + self.heads["other"](queries)


class KeepsNothing(Adapter):
    def fit(self, task):
        pass

    def logits(self, queries):
        return queries["original"][:, :3]


class NumbersAsKeys(NearestMean):
    def fit(self, task):
        super().fit(task)
        self.factors = {"by_class": {0: 2.0}, (0, 1): 3.0}

    def logits(self, queries):
        return super().logits(queries) * self.factors["by_class"][0] * self.factors[0, 1]


PLAIN = [NearestMean, DefaultOnTheClass, PartsByName, KeepsNothing, NumbersAsKeys]
every_kind = pytest.mark.parametrize("kind", [*PLAIN, NetworkInConstructor, NetworkInFit])


def global_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


@every_kind
def test_state_travels_by_every_route(kind):
    world, adapter = World(), kind()
    queries = both_sets(world.draw(3)[0])
    adapter.fit(world.task(4))
    by_dict, by_state, over_another = kind(), kind(), kind()
    over_another.fit(World(7).task(2))
    assert all(map(torch.is_tensor, adapter.state_dict().values()))
    by_dict.load_state_dict(adapter.state_dict())
    over_another.load_state_dict(adapter.state_dict())
    by_state.load_state(adapter.state())
    for copy in (by_dict, by_state, over_another, pickle.loads(pickle.dumps(adapter))):
        assert torch.equal(copy(queries), adapter(queries))
    assert adapter.double()({k: v.double() for k, v in queries.items()}).dtype == torch.float64


@every_kind
def test_the_seed_alone_decides_and_a_second_fit_starts_afresh(kind):
    world, first, second = World(), kind(), kind()
    task, queries, before = world.task(4), both_sets(world.draw(3)[0]), global_states()
    second.fit(World(7).task(2))
    first.fit(task)
    second.fit(task)
    assert torch.equal(first(queries), second(queries))
    assert global_states() == before
    second.fit(replace(task, generator=torch.Generator().manual_seed(9)))
    assert torch.equal(first(queries), second(queries)) == ("Network" not in kind.__name__)


def test_a_network_that_was_given_starts_each_fit_with_its_given_weights():
    @dataclass
    class Given(TrainableAdapter):
        network: nn.Module | None = None

        def prepare(self, task):
            pass

        def logits(self, queries):
            return self.network(queries["original"])

    task = World().task(2)
    network = nn.Linear(task.text.shape[2], task.classes)
    given, adapter, found = network.weight.clone(), Given(epochs=2, network=network), []
    for _ in range(2):
        adapter.fit(task)
        found.append(adapter.network.weight.clone())
    assert torch.equal(*found)
    assert torch.equal(network.weight, given)
    assert not torch.equal(found[0], given)


def test_an_adapter_with_a_shared_network_exports():
    world, adapter = World(), NetworkInFit()
    adapter.fit(world.task(2))
    adapter.same_head, queries = adapter.head, both_sets(world.draw(2)[0])
    assert torch.equal(torch.export.export(adapter, (queries,)).module()(queries), adapter(queries))


def test_settings_are_checked_and_frozen():
    assert NearestMean("0.25").settings == {"text_share": 0.25}
    for wrong in ("much", True):
        with pytest.raises(LiraError, match="text_share is"):
            NearestMean(wrong)
    with pytest.raises(FrozenInstanceError, match="text_share is a setting"):
        NearestMean().text_share = 0.1
    with pytest.raises(LiraError, match="has no setting 'gama'"):
        create_adapter("lira", gama=1)


def test_wrong_queries_are_refused():
    world, plain = World(), NearestMean()
    with pytest.raises(LiraError, match="not fitted yet"):
        plain(both_sets(world.draw(1)[0]))
    plain.fit(world.task(2))
    with pytest.raises(LiraError, match="features by name"):
        plain(world.draw(1)[0])
    with pytest.raises(LiraError, match="reads the original features"):
        plain({"adapted": world.draw(1)[0]})
    with pytest.raises(LiraError, match="reads the dinov2 features"):
        create_adapter("tip", features="dinov2").fit(world.task(2))


def test_an_empty_class_is_refused_unless_the_adapter_allows_it():
    task = World(3).task(2)
    task = task.subset(task.labels != 1)
    with pytest.raises(LiraError, match="class 1 has none"):
        NearestMean().fit(task)
    ZeroShot().fit(task)
    assert not task.class_means(task.keys())[1].any()


def test_a_stored_name_imports_nothing_unless_it_is_allowed(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("from lira_pl.adapters.zero_shot import ZeroShot")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LiraError, match="would run its code"):
        stored_adapter_class("stranger.ZeroShot")
    assert "stranger" not in sys.modules
    assert stored_adapter_class("stranger.ZeroShot", ["stranger"]) is ZeroShot
    assert stored_adapter_class("stranger.ZeroShot") is stored_adapter_class("zero-shot")
    del sys.modules["stranger"]


def test_logits_that_are_not_a_tensor_are_refused():
    class InNumpy(ZeroShot):
        def logits(self, queries):
            return super().logits(queries).numpy()

    task, adapter = World().task(2), InNumpy()
    adapter.fit(task)
    with pytest.raises(LiraError, match="returned ndarray"):
        adapter.checked_logits(task.as_queries, task.classes)


class InPlace(Adapter):
    def fit(self, task):
        for values in (task.text, task.labels, task.support["original"]):
            values.add_(1)
        self.weights = task.text[:, 0]

    def logits(self, queries):
        queries["original"] /= 2
        return queries["original"] @ self.weights.T


def test_work_in_place_changes_nothing_of_the_callers():
    task, adapter = World().task(2), InPlace()
    adapter.fit(task)
    adapter(task.as_queries)
    fresh = World().task(2)
    torch.testing.assert_close(
        (task.text, task.labels, task.support), (fresh.text, fresh.labels, fresh.support)
    )


def test_a_forgotten_dataclass_is_named():
    class Undecorated(NearestMean):
        share: float = 0.5

    with pytest.raises(LiraError, match="@dataclass"):
        Undecorated(share=0.1)


@pytest.mark.parametrize("hook", ["training_step", "configure_optimizers"])
def test_lightnings_hooks_are_not_silently_ignored(hook):
    methods = dict.fromkeys(["prepare", "logits", hook], lambda *_: None)
    with pytest.raises(LiraError, match=f"`{hook}` would never be called"):
        type("Mine", (TrainableAdapter,), methods | {"__module__": __name__})().fit(World().task(2))


def test_a_misspelt_class_lists_the_modules_adapters():
    with pytest.raises(LiraError, match=r"Its adapters are: .*ZeroShot"):
        create_adapter("lira_pl.adapters.zero_shot.Zeroshot")
