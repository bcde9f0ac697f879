"""The public Lightning classes, under a user's own Trainer."""

import json
import pickle
import random
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from torch import nn

from lira_pl import FewShotDataModule, FewShotModule, create_adapter
from lira_pl.adapters import Adapter, TrainableAdapter
from lira_pl.adapters.constants import Constants
from lira_pl.callbacks.console import ConsoleTable
from lira_pl.callbacks.result_files import ResultFiles
from lira_pl.errors import LiraError
from lira_pl.report.rows import MEASURES
from tests.helpers import rows, run, without_times, write_bank

pytestmark = pytest.mark.usefixtures("no_report", "bank")


@dataclass
class Probe(TrainableAdapter):
    """It draws from every global generator: in its constructor, in `prepare` and in each step."""

    epochs: int = 6
    batch_size: int = 8
    learning_rate: float = 0.05

    def __post_init__(self):
        self.dropout, self.scale = nn.Dropout(0.2), 3 + random.random() + np.random.rand()

    def prepare(self, task):
        self.head = nn.Linear(task.text.shape[2], task.classes)

    def logits(self, queries):
        return self.scale * self.head(self.dropout(F.normalize(queries["original"])))


class HandWritten(TrainableAdapter):
    """It is written as a torch module usually is, and its optimizer needs a closure."""

    def __init__(self, hidden, scale=2.0):
        super().__init__(epochs=2)
        self.hidden, self.scale = hidden, scale

    def prepare(self, task):
        self.first = nn.Linear(task.text.shape[2], self.hidden)
        self.second = nn.Linear(self.hidden, task.classes)

    def optimizer(self):
        return torch.optim.LBFGS(self.parameters(), 0.1, max_iter=2)

    def logits(self, queries):
        return self.scale * self.second(self.first(queries["original"]))


class PileMean(Adapter):
    learns_from_unlabelled = True

    def fit(self, task):
        self.pile = task.unlabelled["original"]
        self.weights = task.class_means(task.keys()) - F.normalize(self.pile).mean(0)

    def logits(self, queries):
        return queries["original"] @ self.weights.T


PROBE = f"{__name__}.Probe"


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(**quiet | {"accelerator": "cpu"} | options)


def episode(**options):
    return FewShotDataModule("toy.npz", **{"shots": 4, "seed": 1} | options)


def scores(module, data=None, **options):
    [metrics] = trainer().test(module, datamodule=data or episode(), verbose=False, **options)
    return metrics


def assert_matches(metrics, row):
    assert set(MEASURES) <= set(metrics)
    expected = {name: float(row[name] or "nan") for name in metrics}
    assert metrics == pytest.approx(expected, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("method", ["lira", "lira-plus", "lp", "lira-f", PROBE])
def test_test_and_predict_match_the_command(lira, method):
    lira("eval --data toy.npz --shots 4 --seeds 1 --save-probabilities --methods", method)
    module = FewShotModule(create_adapter(method))
    assert_matches(scores(module, episode(batch_size=30)), *rows("runs/eval/results.csv"))
    batches = trainer().predict(module, datamodule=episode(batch_size=30))
    [saved] = Path("runs").rglob("*.probabilities.npz")
    np.testing.assert_allclose(torch.cat(batches), np.load(saved)["probabilities"], atol=1e-5)


@pytest.mark.parametrize("method", ["lira-f", PROBE])
def test_every_way_of_training_gives_one_result(lira, method):
    for command in ("eval", "train"):
        options = "--data toy.npz --shots 4 --seeds 1 --methods"
        lira(f"{command} {options} {method}:epochs=6,batch_size=8")
    module, own = (
        FewShotModule(create_adapter(method, batch_size=8, epochs=6)),
        trainer(max_epochs=6),
    )
    before = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].tolist()
    own.fit(module, datamodule=episode())
    [metrics] = own.test(module, datamodule=episode(), verbose=False)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before[1:]
    for folder in ("eval", "train"):
        assert_matches(metrics, *rows(f"runs/{folder}/results.csv"))
    [record] = Path("runs/train").rglob("shots4-seed1.json")
    assert json.loads(record.read_text())["history"] == module.history
    assert module.history[-1]["loss"] < module.history[0]["loss"]


@pytest.mark.parametrize("method", ["lira-plus", "lira-f", PROBE])
def test_a_checkpoint_restores_the_fit_and_another_episode_refits(method, monkeypatch):
    module, own = FewShotModule(create_adapter(method)), trainer(max_epochs=3)
    own.fit(module, datamodule=episode())
    path, expected = own.checkpoint_callback.best_model_path, scores(module)["nll"]
    loaded = FewShotModule.load_from_checkpoint(path, weights_only=True)
    with monkeypatch.context() as patch:
        patch.setattr(FewShotDataModule, "task", None)  # Nothing may be fitted again.
        assert scores(loaded)["nll"] == expected
        assert scores(FewShotModule(create_adapter(method)), ckpt_path=path)["nll"] == expected
    other = scores(FewShotModule(create_adapter(method)), episode(seed=2))["nll"]
    assert scores(loaded, episode(seed=2))["nll"] == other != expected
    with pytest.raises(LiraError, match="a new one for each episode"):
        own.fit(module, datamodule=episode(seed=2))


def test_the_arguments_of_a_hand_written_constructor_are_settings(lira):
    methods = [f"{__name__}.HandWritten:hidden={hidden},epochs=3" for hidden in (3, 5)]
    lira("train --data toy.npz --shots 4 --seeds 1 --methods", *methods)
    for hidden, row in zip((3, 5), rows("runs/train/results.csv"), strict=True):
        module, own = FewShotModule(HandWritten(hidden)), trainer(max_epochs=3)
        own.callbacks.append(ResultFiles("own"))
        own.fit(module, datamodule=episode())
        own.test(module, datamodule=episode(), verbose=False)
        own.save_checkpoint("own.ckpt")
        assert_matches(scores(FewShotModule.load_from_checkpoint("own.ckpt")), row)
    variants = [row["variant"] for row in rows("own/results.csv")]
    assert variants == ["epochs=3,hidden=3", "epochs=3,hidden=5"]


def test_a_checkpoint_of_another_method_or_other_settings_is_refused():
    own = trainer()
    own.test(FewShotModule("lira"), datamodule=episode(), verbose=False)
    own.save_checkpoint("lira.ckpt")
    with pytest.raises(LiraError, match=r"kappa0 is 0\.05, and in the module it is 5"):
        scores(FewShotModule("lira", {"kappa0": 5}), ckpt_path="lira.ckpt")
    with pytest.raises(LiraError, match="the adapter is Lira"):
        scores(FewShotModule("gda"), ckpt_path="lira.ckpt")


def test_trained_weights_are_not_dropped_in_silence(caplog):
    module = FewShotModule(Probe())
    trainer(max_epochs=1).fit(module, datamodule=episode())
    scores(module)
    assert "another episode" not in caplog.text
    scores(module, episode(max_test=20))
    assert "Probe was trained on another episode" in caplog.text


def test_a_restored_module_says_when_fit_starts_again(caplog):
    first = trainer(max_epochs=2)
    first.fit(FewShotModule("lira-f"), datamodule=episode())
    first.save_checkpoint("two.ckpt")
    restored = partial(FewShotModule.load_from_checkpoint, "two.ckpt")
    trainer(max_epochs=3).fit(restored(), datamodule=episode(), ckpt_path="two.ckpt")
    assert "starts again" not in caplog.text
    trainer(max_epochs=1).fit(restored(), datamodule=episode())
    assert "LiraF was already trained on this episode" in caplog.text
    with pytest.raises(LiraError, match="This Trainer has already trained"):
        first.fit(restored(), datamodule=episode())


def test_training_that_stops_early_is_not_taken_for_a_shorter_schedule():
    for options in ({"max_epochs": 2}, {"max_epochs": 6, "max_steps": 2}):
        own = trainer(**options)
        own.fit(FewShotModule("lira-f"), datamodule=episode())
        own.save_checkpoint("own.ckpt")
        restored = FewShotModule.load_from_checkpoint("own.ckpt")
        trainer(callbacks=[ResultFiles("own")]).test(restored, datamodule=episode(), verbose=False)
    variants = {row["variant"] for row in rows("own/results.csv")}
    assert variants == {"epochs=2", "epochs=6,stopped=2"}


def test_a_constants_file_gives_the_row_that_the_command_gives(lira):
    entry = {"settings": {"gamma_clip": 0.3}, "pool_nll": 1, "pool_accuracy": 0.5}
    pool = {"toy": episode().class_names}
    Constants(methods={"lira": entry}, calibration={}, pool=pool).save(Path("mine.yaml"))
    lira("eval --data toy.npz --shots 4 --seeds 1 --methods lira --constants mine.yaml")
    module = FewShotModule(create_adapter("lira", constants="mine.yaml"))
    trainer(callbacks=[ResultFiles("own")]).test(module, datamodule=episode(), verbose=False)
    assert without_times("own/results.csv") == without_times("runs/eval/results.csv")
    assert rows("own/results.csv")[0]["in_calibration_pool"] == "True"


def test_a_class_in_place_of_an_adapter_is_refused():
    with pytest.raises(LiraError, match="an instance"):
        FewShotModule(Probe)


def test_resuming_takes_the_same_steps():
    whole, resumed, first = FewShotModule(Probe()), FewShotModule(Probe()), trainer(max_epochs=2)
    trainer(max_epochs=5).fit(whole, datamodule=episode())
    first.fit(FewShotModule(Probe()), datamodule=episode())
    first.save_checkpoint("two.ckpt")
    trainer(max_epochs=5).fit(resumed, datamodule=episode(), ckpt_path="two.ckpt")
    assert resumed.history == whole.history
    with pytest.raises(LiraError, match="another episode"):
        trainer(max_epochs=5).fit(resumed, datamodule=episode(seed=2), ckpt_path="two.ckpt")


def test_a_checkpoint_cannot_make_python_import_a_module():
    own = trainer()
    own.test(FewShotModule(create_adapter("lira")), datamodule=episode(), verbose=False)
    own.save_checkpoint("lira.ckpt")
    checkpoint = torch.load("lira.ckpt", weights_only=True)
    checkpoint["hyper_parameters"]["adapter"] = "this.Adapter"
    torch.save(checkpoint, "lira.ckpt")
    with pytest.raises(LiraError, match="would run its code"):
        FewShotModule.load_from_checkpoint("lira.ckpt")


def test_loggers_and_callbacks_get_the_losses_and_the_metrics():
    csv_logger, best = CSVLogger("logs"), ModelCheckpoint(monitor="val_nll")
    wandb_logger = WandbLogger(
        mode="offline",
        save_dir=".",
        settings={"x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True},
    )
    module = FewShotModule(Probe())
    own = trainer(
        max_epochs=4, logger=[csv_logger, wandb_logger], callbacks=[best, EarlyStopping("val_nll")]
    )
    try:
        own.fit(module, datamodule=episode())
        [metrics] = own.test(datamodule=episode(), ckpt_path="best", verbose=False)
        assert wandb_logger.experiment.summary["accuracy"] == metrics["accuracy"]
        assert wandb_logger.experiment.config["shots"] == 4
    finally:
        wandb_logger.experiment.finish()
    logged = rows(Path(csv_logger.log_dir, "metrics.csv"))
    assert len([row for row in logged if row["train_loss"]]) == 4
    assert float(logged[-1]["ece"]) == metrics["ece"]
    [validated] = trainer().validate(module, datamodule=episode(), verbose=False)
    assert validated["val_nll"] == pytest.approx(float(best.best_model_score))


def test_a_dataset_without_a_validation_split_trains_but_cannot_validate(bank):
    write_bank(bank, val_features=None)
    module = FewShotModule(Probe())
    trainer(max_epochs=2).fit(module, datamodule=episode())
    assert len(module.history) == 2
    with pytest.raises(LiraError, match="no validation split"):
        trainer().validate(module, datamodule=episode())


def test_our_callbacks_write_what_the_command_writes(lira, capsys):
    lira("eval --data toy.npz --shots 4 --seeds 1 2 --save-predictions --methods lira:kappa0=0.1")
    callbacks = [ResultFiles("own", save_predictions=True), ConsoleTable()]
    module = FewShotModule(create_adapter("lira", kappa0=0.1))
    for seed, limit in ((1, None), (2, None), (3, 1)):  # The last test is cut short.
        own = trainer(callbacks=list(callbacks), limit_test_batches=limit)
        own.test(module, datamodule=episode(seed=seed, batch_size=60), verbose=False)
    assert without_times("own/results.csv") == without_times("runs/eval/results.csv")
    assert len(rows("own/predictions.csv")) == 200
    assert "Sel@95" in capsys.readouterr().out


def test_tuning_and_unlabelled_images_match_the_command(lira):
    methods = ["tip", f"{__name__}.PileMean"]
    lira(
        "eval --data toy.npz --shots 4 --seeds 1 --tuning validation --unlabelled test --methods",
        *methods,
    )
    data = episode(tuning="validation", unlabelled="test")
    for method, row in zip(methods, rows("runs/eval/results.csv"), strict=True):
        module = FewShotModule(create_adapter(method))
        assert_matches(scores(module, data), row)
        assert row["unlabelled"] == "test"
    given, test = module.adapter.pile[:, 0], data.test_dataloader().features["original"][:, 0]
    assert torch.equal(given.sort().values, test.sort().values)
    assert not torch.equal(given, test)  # The split's own order would give the labels away.


def test_the_trainers_precision_does_not_change_a_built_in_method():
    found = []
    for precision in ("32-true", "bf16-mixed"):
        module, own = (
            FewShotModule(create_adapter("lira-f")),
            trainer(max_epochs=3, precision=precision),
        )
        own.fit(module, datamodule=episode())
        found.append(own.test(module, datamodule=episode(), verbose=False)[0]["nll"])
    assert found[0] == found[1]
    with pytest.raises(LiraError, match="mixed precision"):
        trainer(precision="64-true").test(module, datamodule=episode())


def test_lira_plus_learns_from_unlabelled_images_as_the_command_does(lira):
    lira("eval --data toy.npz --shots 4 --seeds 1 --unlabelled test --methods lira-plus")
    [row], module = rows("runs/eval/results.csv"), FewShotModule(create_adapter("lira-plus"))
    assert row["method"] == "lira-plus"
    assert_matches(scores(module, episode(unlabelled="test")), row)
    assert module.adapter.learns_from_unlabelled
    own = trainer()
    own.test(module, datamodule=episode(unlabelled="test"), verbose=False)
    own.save_checkpoint("pile.ckpt")
    loaded = FewShotModule.load_from_checkpoint("pile.ckpt")
    assert_matches(scores(loaded, episode(unlabelled="test")), row)
    assert scores(module)["nll"] == scores(FewShotModule(create_adapter("lira-plus")))["nll"]
    assert "finished already" in lira("eval --config runs/eval/run.yaml")
    assert "--unlabelled test" in lira("eval --data toy.npz --methods transclip", status=1)


def test_a_used_datamodule_of_images_can_be_pickled_for_another_process(shapes, vit):
    data, module = FewShotDataModule(shapes, backbone=vit, shots=2), FewShotModule("lira")
    expected = scores(module, data)["nll"]
    assert scores(FewShotModule("lira"), pickle.loads(pickle.dumps(data)))["nll"] == expected


DDP_SCRIPT = """
import json, torch
from lightning.pytorch import Trainer
from lira_pl import FewShotDataModule, FewShotModule, create_adapter

found = {}
for method in ("lira", "lira-f"):
    data, module = FewShotDataModule("toy.npz", batch_size=33), FewShotModule(create_adapter(method))
    trainer = Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, logger=False)
    trainer.fit(module, datamodule=data)
    [metrics] = trainer.test(module, datamodule=data)
    found[method] = metrics, torch.cat(trainer.predict(module, datamodule=data)).tolist()
if trainer.is_global_zero:
    json.dump(found, open("found.json", "w"))
"""


def test_two_processes_count_each_image_once():
    Path("ddp.py").write_text(DDP_SCRIPT)  # The last batch has one image, for two processes.
    run(sys.executable, "ddp.py")
    for method, (metrics, probabilities) in json.loads(Path("found.json").read_text()).items():
        module = FewShotModule(create_adapter(method))
        trainer(max_epochs=3).fit(module, datamodule=episode())
        assert metrics == pytest.approx(scores(module), abs=1e-4, nan_ok=True)
        [expected] = trainer().predict(module, datamodule=episode())
        np.testing.assert_allclose(probabilities, expected, atol=1e-5)
