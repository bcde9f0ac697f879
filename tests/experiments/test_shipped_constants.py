"""The shipped constants are those that their configs give.

The banks are not distributed, so only a run with LIRA_BANKS set fits the constants again. Every run
checks the losses that those constants gave on some made-up tasks. Change LOSSES only after a refit.
"""

import copy
import os
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import pytest
import torch.nn.functional as F

from lira_pl.adapters import create_adapter
from lira_pl.adapters.constants import Constants
from lira_pl.adapters.lira_plus.model import FIT
from lira_pl.configs import FOLDER, shipped
from lira_pl.experiments.calibration import calibrate
from lira_pl.settings.experiments import CalibrationRun
from tests.helpers import World

BANKS = Path(os.environ.get("LIRA_BANKS", "")).resolve()
CONFIGS = pytest.mark.parametrize("config", ["shipped", "lira-plus"])
LOSSES = {
    "lira": [0.26522, 2.58808, 1.78693, 0.93822],
    "lira-literal": [0.88836, 3.03635, 1.69936, 0.80754],
    "tip-x": [0.26196, 2.60552, 1.10896, 0.88924],
    "ape": [0.24755, 2.29795, 1.47333, 1.03874],
    "ape-unpruned": [0.23184, 2.3638, 1.44395, 0.85748],
    "gda": [0.2828, 2.35359, 1.51583, 1.22118],
    "lira-plus": [0.33485, 2.29221, 1.06955, 0.70477, 0.95166],
}
TOLERANCE = 2e-4


def settings_and_constants(config):
    settings = CalibrationRun(**shipped(f"calibration/{config}"))
    return settings, Constants.load(FOLDER.parent / settings.out)


@cache
def episodes():
    found = []
    for seed, counts in enumerate(
        [[1, 1], [1] * 20, [2, 1, 9, 9, 1, 9], [16] * 5, [0, 0, 3, 8, 8]]
    ):
        world = World(len(counts), noise=1.5, seed=seed)
        task, (queries, labels) = world.task(counts), world.draw(20)
        task = replace(task, support={**task.support, "part": task.support["original"][..., :20]})
        found.append((task, {"original": queries, "part": queries[:, :20]}, labels))
    return found


def losses(method, **settings):
    adapter, found = create_adapter(method, **settings), []
    for task, queries, labels in episodes():
        if adapter.allows_empty_classes or task.counts.all():
            adapter.fit(task)
            found.append(float(F.cross_entropy(adapter(queries), labels)))
    return found


@pytest.mark.parametrize("method", LOSSES)
def test_the_constants_give_the_losses_of_the_last_refit(method):
    assert losses(method) == pytest.approx(LOSSES[method], abs=TOLERANCE)


@pytest.mark.parametrize("name", ["gamma_clip", "gamma_llr", "clip_exponent", "llr_exponent"])
def test_a_wrong_constant_of_lira_would_be_noticed(name):
    wrong = {name: create_adapter("lira").settings[name] + 0.02}
    assert losses("lira", **wrong) != pytest.approx(LOSSES["lira"], abs=TOLERANCE)


def test_any_wrong_coefficient_of_lira_plus_would_be_noticed():
    right = create_adapter("lira-plus").coefficients
    assert FIT.fixed.items() <= right.items()
    for row, name in product(right.keys() - FIT.fixed, right["images"]):
        wrong = copy.deepcopy(right)
        wrong[row][name] += 0.1
        found = losses("lira-plus", coefficients=wrong)
        assert found != pytest.approx(LOSSES["lira-plus"], abs=TOLERANCE), (row, name)


@CONFIGS
def test_the_file_records_its_config(config):
    settings, constants = settings_and_constants(config)
    recorded = dict(constants.calibration)
    banks = [Path(bank).stem.partition("-") for bank in settings.data]
    assert list(constants.methods) == settings.methods
    assert {*constants.pool} == {dataset for dataset, _, _ in banks}
    assert {*recorded.pop("backbones")} == {backbone for _, _, backbone in banks}
    assert recorded.pop("tasks") > 100
    assert recorded == settings.model_dump(include={*recorded})
    assert settings.model_fields_set - {"data", "methods", "out"} <= {*recorded}


@pytest.mark.skipif("LIRA_BANKS" not in os.environ, reason="LIRA_BANKS names no folder of banks")
@CONFIGS
def test_a_refit_gives_the_same_constants(config):
    settings, constants = settings_and_constants(config)
    places = {"root": BANKS / ("samples" if config == "shipped" else ""), "out": Path("refit.yaml")}
    for name, entry in calibrate(settings.model_copy(update=places)).methods.items():
        expected = constants.methods[name]
        assert entry.pool_nll == pytest.approx(expected.pool_nll, abs=1e-3)
        for setting, value in entry.settings.items():
            if setting != "coefficients":
                assert value == expected.settings[setting]
                continue
            for row, values in value.items():  # L-BFGS stops elsewhere on another processor.
                assert values == pytest.approx(expected.settings[setting][row], abs=0.1)
