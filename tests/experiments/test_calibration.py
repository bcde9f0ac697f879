from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lira_pl.adapters.calibration import best_under_guard
from lira_pl.adapters.constants import Constants
from lira_pl.adapters.lira.fusion import Lira
from lira_pl.adapters.recipes import method_recipes
from lira_pl.configs import shipped
from lira_pl.experiments.pool import Pool
from lira_pl.settings.experiments import Calibration
from tests.helpers import rows, write_bank

pytestmark = pytest.mark.usefixtures("no_report")


def test_the_guard_trades_nll_for_accuracy():
    nll, accuracy = torch.tensor([0.5, 0.6, 0.7]), torch.tensor([0.80, 0.815, 0.82])
    assert [best_under_guard(nll, accuracy, guard) for guard in (0, 0.01, 0.03)] == [2, 1, 0]


def test_the_papers_recipe_has_120_tasks_of_calibration_classes():
    recipe = shipped("calibration/paper") | {"backbone": None}
    recipe["data"] = [str(write_bank(Path(f"{name}.npz"), 10, train=50)) for name in recipe["data"]]
    pool = Pool(Calibration(**recipe))
    assert len(pool) == 120
    for draw, one in zip(pool.draws, pool, strict=True):
        assert one.labels.bincount().tolist() == [16] * 8
        assert not np.isin(draw.queries, draw.support).any()
        assert [draw.source.class_names[c] for c in draw.classes] == pool.classes[one.dataset]


def test_calibrated_constants_are_used_and_their_pool_is_marked(lira, bank):
    write_bank(Path("other.npz"), seed=1)
    lira(
        "calibrate --data toy.npz --shots 1 4 --episodes 2 --accuracy-guard 1 --methods lira lira-plus gda"
    )
    entry = Constants.load(Path("fusion.yaml")).methods["lira"]

    def pool_nll(settings):
        losses = []
        for one in Pool(Calibration(data=[str(bank)], shots=[1, 4], episodes=2)):
            (adapter := Lira(**settings)).fit(one.task)
            losses.append(F.cross_entropy(adapter.logits(one.queries), one.labels))
        return float(np.mean(losses))

    assert pool_nll(entry.settings) == pytest.approx(entry.pool_nll, abs=1e-3)
    assert entry.pool_nll <= pool_nll(method_recipes("lira")[0].settings) + 1e-4
    assert (
        method_recipes("lira", constants="fusion.yaml")[0].settings["gamma_llr"]
        == entry.settings["gamma_llr"]
    )
    lira(
        "eval --constants fusion.yaml --data toy.npz other.npz --shots 1 --seeds 1 --methods lira-plus tip"
    )
    assert [row["in_calibration_pool"] for row in rows("runs/eval/results.csv")] == [
        "True",
        "False",
        "False",
        "False",
    ]
