"""What release 0.2.0 did with each method. Its own code wrote tests/stored/v2/adapters."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from lira_pl import FewShotClassifier, FewShotModule
from lira_pl.adapters.recipes import Recipe, method_recipes
from lira_pl.storage.hashing import fingerprint, plain
from tests.adapters import own_adapters  # noqa: F401  A stored file imports nothing itself.
from tests.helpers import World, both_sets, rows

STORED = Path(__file__).parents[1] / "stored/v2/adapters"
BANK, FIRST_CONSTANTS = STORED.parent / "bank.npz", STORED / "first-constants.yaml"
RELEASED = json.loads((STORED / "released.json").read_text())


def observed(case):
    """A case is a method, and `:first` gives it the constants of the first lira-plus."""
    name, _, first = case.partition(":")
    (recipe,) = method_recipes(name, constants=FIRST_CONSTANTS if first else None)
    if "reach" in (now := recipe.settings.get("coefficients", ())):  # The release had no such row.
        then = {name: row for name, row in now.items() if name != "reach"}
        recipe = replace(recipe, settings=recipe.settings | {"coefficients": then})
    identity = fingerprint(plain(recipe.identity))
    if hasattr(recipe.kind, "epochs"):
        recipe = recipe.with_changes({"epochs": 5})
    world, adapter = World(3), recipe.build()
    adapter.fit(replace(world.task([2, 4, 5]), unlabelled=both_sets(world.draw(10)[0])))
    return {
        "identity": identity,
        "state": sorted(adapter.state()),
        "checkpoint": sorted(adapter.state_dict()),
        "probabilities": adapter(both_sets(world.draw(1)[0])).softmax(1).tolist(),
    }


def probabilities(file):
    features = np.load(BANK)["test_features"][:3]
    if file.suffix == ".ckpt":
        module = FewShotModule.load_from_checkpoint(file)
        return module({"original": torch.from_numpy(features).float()}).softmax(1).tolist()
    adapter = FewShotClassifier.load(file).model_.adapter
    return adapter({"original": torch.from_numpy(features).float()}).softmax(1).tolist()


def checkpoints_hash(file):
    return fingerprint(plain(Recipe.of(FewShotModule.load_from_checkpoint(file).adapter).identity))


@pytest.mark.parametrize("case", RELEASED["methods"])
def test_a_method_keeps_its_hash_its_state_names_and_its_answers(case):
    now, then = observed(case), dict(RELEASED["methods"][case])
    np.testing.assert_allclose(now.pop("probabilities"), then.pop("probabilities"), atol=1e-3)
    assert now == then


@pytest.mark.parametrize("name", RELEASED["files"])
def test_a_file_gives_its_old_answers(name):
    np.testing.assert_allclose(probabilities(STORED / name), RELEASED["files"][name], atol=1e-4)


def test_a_restored_method_keeps_its_hash():
    assert checkpoints_hash(STORED / "first.ckpt") == RELEASED["checkpoints"]["first.ckpt"]


def test_the_released_lira_plus_is_not_taken_for_the_present_one():
    present = fingerprint(plain(method_recipes("lira-plus")[0].identity))
    assert present != RELEASED["methods"]["lira-plus"]["identity"]
    assert present != checkpoints_hash(STORED / "lira-plus.ckpt")


@pytest.mark.usefixtures("no_report")
def test_a_released_run_repeats_under_its_own_hashes(lira):
    lira("eval --out again --config", STORED / "run.yaml", "--data", BANK)
    assert [row["config_hash"] for row in rows("again/results.csv")] == RELEASED["run"]
