"""Calibrators, prediction sets and users' metrics, in the module and in the commands."""

from pathlib import Path

import pytest
import torch
from lightning import Trainer
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassConfusionMatrix, MulticlassF1Score

from lira_pl import FewShotDataModule, FewShotModule, LiraError
from lira_pl.adapters.zero_shot import ZeroShot
from tests.helpers import rows, without_times, write_bank

pytestmark = pytest.mark.usefixtures("bank", "no_report")


class TooSure(ZeroShot):
    def logits(self, queries):
        return 50 * super().logits(queries)


class MeanLabel(MeanMetric):
    higher_is_better = True

    def update(self, logits, labels):
        super().update(labels)


def trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing"], False)
    return Trainer(accelerator="cpu", **quiet, **options)


def episode(shots=8, **options):
    return FewShotDataModule("toy.npz", shots=shots, **options)


def scores(module, data=None):
    return trainer().test(module, datamodule=data or episode(), verbose=False)[0]


def test_calibrators_mend_a_users_method_and_change_no_prediction():
    plain, zero_shot = scores(FewShotModule(TooSure())), scores(FewShotModule("zero-shot"))
    scaled, ranged = (
        scores(FewShotModule(TooSure(), calibrator=c)) for c in ("temperature", "sals")
    )
    assert plain["accuracy"] == scaled["accuracy"] == ranged["accuracy"]
    assert scaled["nll"] < plain["nll"] / 3
    assert ranged["nll"] == pytest.approx(zero_shot["nll"], abs=1e-4)


@pytest.mark.parametrize(("score", "column"), [("lac", "set90"), ("aps", "aps90")])
def test_sets_cover_in_batches_of_any_size(score, column):
    module = FewShotModule("tip", coverage=[0.9], set_score=score)
    found = [scores(module, episode(seed=seed)) for seed in range(1, 5)]
    assert sum(one[f"{column}_coverage"] for one in found) / 4 >= 90
    assert sum(one[f"{column}_size"] for one in found) / 4 < 2.5
    again = scores(module, episode(batch_size=7))
    assert again[f"{column}_size"] == found[0][f"{column}_size"]


def test_one_shot_gives_full_sets_and_no_temperature():
    found = scores(FewShotModule("tip", calibrator="temperature", coverage=0.9), episode(1))
    assert (found["set90_coverage"], found["set90_size"]) == (100, 4)
    assert found["nll"] == scores(FewShotModule("tip"), episode(1))["nll"]


def test_a_checkpoint_carries_the_calibrator_and_the_sets():
    module, data = FewShotModule("lira-f", calibrator="temperature", coverage=[0.9]), episode()
    (fitting := trainer(max_epochs=2)).fit(module, datamodule=data)
    fitting.save_checkpoint("one.ckpt")
    [(queries, labels)] = data.test_dataloader()
    loaded = FewShotModule.load_from_checkpoint("one.ckpt")
    assert torch.equal(loaded(queries), module(queries))
    assert not torch.equal(loaded(queries), loaded.adapter(queries))
    sets = loaded.predict_set(queries, 0.9)
    assert 100 * sets[range(len(labels)), labels].double().mean() == pytest.approx(
        scores(module)["set90_coverage"]
    )
    other = FewShotModule.load_from_checkpoint("one.ckpt", calibrator="sals")
    with pytest.raises(LiraError, match="not fitted"):
        other(queries)
    assert scores(other)["nll"] != module.results["nll"]


def test_a_users_metric_is_fresh_in_each_test_and_is_left_as_it_was():
    f1 = MulticlassF1Score(4)
    module = FewShotModule("lira", metrics={"f1": f1})
    for seed in (1, 2):
        found = scores(module, episode(2, seed=seed))
        assert 100 * found["f1"] == pytest.approx(found["macro_f1"], abs=1e-4)
    assert not f1.update_called
    micro = FewShotModule("lira", metrics={"f1": MulticlassF1Score(4, average="micro")})
    assert micro.scoring_identity != module.scoring_identity
    assert FewShotModule("lira").scoring_identity == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibrator": "platt"}, "'temperature' or 'sals'"),
        ({"coverage": [90]}, "fraction"),
        ({"metrics": {"ece": MeanLabel()}}, "a column already"),
        ({"metrics": {"f 1": MeanLabel()}}, "cannot name"),
        ({"metrics": {"m": len}}, "must be an instance"),
        ({"metrics": {"m": "nowhere.Metric"}}, "Could not make"),
        ({"metrics": {"m": MulticlassF1Score(7)}}, "logits of 4 classes"),
        ({"metrics": {"m": MulticlassConfusionMatrix(4)}}, "one number"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(LiraError, match=message):
        scores(FewShotModule("zero-shot", **options))


def test_the_flags_reach_the_rows_and_the_tables(lira):
    metrics = f"{__name__}.MeanLabel top2=torchmetrics.Accuracy:top_k=2"
    flags = f"--calibrators none sals --coverage 0.9 0.975 --bins 15 --metrics {metrics}"
    lira(f"eval --data toy.npz --methods tip t-fcp --shots 8 --seeds 1 {flags}")
    found = {(row["method"], row["calibrator"]): row for row in rows("runs/eval/results.csv")}
    expected = scores(FewShotModule("tip", calibrator="sals", coverage=[0.9, 0.975], bins=[15]))
    assert {name: float(found["tip", "sals"][name]) for name in ("nll", "set90_size", "ece15")} == (
        {name: expected[name] for name in ("nll", "set90_size", "ece15")}
    )
    rival = found["t-fcp", "none"]
    assert float(rival["MeanLabel"]) == 1.5
    assert float(rival["set90_size"]) < float(rival["set97_5_size"]) == 4
    assert 100 * float(rival["top2"]) >= float(rival["accuracy"])
    assert float(rows("runs/eval/summary.csv")[0]["MeanLabel"]) == 1.5
    assert "4 of 4 episodes were finished" in lira("eval --config runs/eval/run.yaml")


def test_train_and_eval_agree_on_both_halves_of_the_classes(lira):
    write_bank(Path("six.npz"), classes=6)
    flags = "--data six.npz --methods lira-f:epochs=2 gda --shots 8 --seeds 1 --base-to-new"
    for command in ("eval", "train"):
        lira(f"{command} {flags} --calibrators temperature sals --coverage 0.9")
    found = without_times("runs/eval/results.csv")
    assert found == without_times("runs/train/results.csv")
    assert {(row["classes"], bool(row["set90_size"])) for row in found} == {
        ("base", True),
        ("new", False),
    }
