import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lira_pl.adapters import create_adapter
from lira_pl.adapters.calibration import best_under_guard
from lira_pl.adapters.constants import Constants
from lira_pl.adapters.lira.fusion import Lira
from lira_pl.adapters.lira_plus.pile.model import LiraPlusPile
from lira_pl.adapters.recipes import method_recipes
from lira_pl.configs import shipped
from lira_pl.experiments.pool import Pool
from lira_pl.settings.experiments import CalibrationRun
from tests.helpers import rows, write_bank

pytestmark = pytest.mark.usefixtures("no_report")

ROWS = ("train", 32), ("val", 100), ("test", 100)  # Of the toy bank.


def test_the_guard_trades_nll_for_accuracy():
    nll, accuracy = torch.tensor([0.5, 0.6, 0.7]), torch.tensor([0.80, 0.815, 0.82])
    assert [best_under_guard(nll, accuracy, guard) for guard in (0, 0.01, 0.03)] == [2, 1, 0]


def test_the_papers_recipe_has_120_tasks_of_calibration_classes():
    recipe = shipped("calibration/paper") | {"backbone": None}
    recipe["data"] = [str(write_bank(Path(f"{name}.npz"), 10, train=50)) for name in recipe["data"]]
    pool = Pool(CalibrationRun(**recipe))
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
        for one in Pool(CalibrationRun(data=[str(bank)], shots=[1, 4], episodes=2)):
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


@pytest.mark.parametrize("out", ["toy.npz", "notes.yaml"])
def test_it_replaces_only_a_constants_file(lira, bank, out):
    Path("notes.yaml").write_text("methods: mine\n")
    before = Path(out).read_bytes()
    assert out in lira("calibrate --data toy.npz --methods gda --out", out, status=1)
    assert Path(out).read_bytes() == before
    for _ in range(2):
        lira("calibrate --data toy.npz --methods gda --shots 1 --episodes 1")


def test_empty_classes_need_a_method_that_allows_them(lira, bank):
    assert "without --empty" in lira("calibrate --data toy.npz --empty 0.5", status=1)


def test_the_pool_draws_each_kind_of_hard_task():
    further = {f"{split}_{name}": np.ones((rows, 3)) for name in "ab" for split, rows in ROWS}
    bank = str(write_bank(Path("sets.npz"), feature_sets=["a", "b"], **further))

    def tasks(**shares):
        return [
            one.task for one in Pool(CalibrationRun(data=[bank], shots=[4], episodes=12, **shares))
        ]

    assert all({*task.counts.tolist()} == {1, 4} for task in tasks(lopsided=1))
    assert {int((task.counts == 0).sum()) for task in tasks(empty=1)} <= {1, 2, 3, 4}
    assert {1, 2} <= {len(task.text.unique(dim=0)) for task in tasks(unnamed=1)}
    assert {len(task.support) for task in tasks(fewer_sets=1)} == {1, 2}
    for task in tasks(unlabelled=30, fewer_sets=0.5):
        assert {name: len(x) for name, x in task.unlabelled.items()} == dict.fromkeys(
            task.support, 30
        )


def test_lira_plus_reports_the_nll_that_its_constants_give(lira):
    write_bank(Path("toy.npz"), train=36)
    drawn = {"data": ["toy.npz"], "shots": [1, 4], "queries": 32, "lopsided": 0.3, "empty": 0.3}
    Path("pool.yaml").write_text(json.dumps(drawn))
    lira("calibrate --config pool.yaml --methods lira-plus")

    def pool_nll(constants):
        adapter, losses = create_adapter("lira-plus", constants=constants, folds=0), []
        for one in Pool(CalibrationRun(**drawn)):
            adapter.fit(one.task)
            losses.append(float(F.cross_entropy(adapter(one.queries), one.labels)))
        return np.mean(losses)

    written = Constants.load(Path("fusion.yaml"))
    assert pool_nll("fusion.yaml") == pytest.approx(written.methods["lira-plus"].pool_nll, abs=2e-3)
    assert pool_nll("fusion.yaml") < pool_nll(None)
    assert written.calibration["backbones"] == ["unknown"]


def test_a_pile_is_calibrated_on_top_of_the_lira_plus_in_the_same_file(lira, bank):
    lira("calibrate --data toy.npz --shots 1 2 --episodes 2 --methods lira-plus-pile lira-plus")
    methods = Constants.load(Path("fusion.yaml")).methods
    pool = Pool(CalibrationRun(data=[str(bank)], shots=[1, 2], episodes=2))
    assert methods["lira-plus-pile"] == LiraPlusPile.calibrate(pool, methods["lira-plus"].settings)
