"""One episode as a datamodule, with no Trainer around it."""

import inspect
import json
from pathlib import Path

import pytest
import torch
from lightning.pytorch.cli import LightningCLI

from lira_pl import FewShotDataModule, FewShotModule
from lira_pl.errors import LiraError
from lira_pl.settings.experiments import Subsets


def test_a_seed_draws_nested_support_sets(bank):
    def support(shots, seed):
        task = FewShotDataModule(bank, shots=shots, seed=seed).task()
        assert task.counts.tolist() == [shots] * task.classes
        return set(task.support["original"][:, 0, 0].tolist())

    assert support(2, seed=1) < support(4, seed=1) != support(4, seed=2)


def test_the_batches_hold_each_test_image_once_and_in_order(bank):
    data = FewShotDataModule(bank, batch_size=33)
    batches = data.test_dataloader()
    assert [len(labels) for _, labels in batches] == [33, 33, 33, 1]
    assert len(batches) == 4
    labels = torch.cat([labels for _, labels in batches])
    assert labels.tolist() == data.source.labels["test"].tolist()


@pytest.mark.parametrize("wrong", [{"shots": 0}, {"shots": True}, {"encoding": "latin-99"}])
def test_a_wrong_value_is_named(bank, wrong):
    with pytest.raises(LiraError, match=f"{next(iter(wrong))} is"):
        FewShotDataModule(bank, **wrong)


def test_the_signature_names_every_flag_that_reads_data():
    assert inspect.signature(FewShotDataModule).parameters.keys() >= Subsets.model_fields.keys()


@pytest.mark.filterwarnings("ignore:::lightning.pytorch.cli")
def test_a_lightning_cli_config(shapes, vit, capsys):
    data = {"data": str(shapes), "backbone": str(vit), "shots": 2, "template": ["a {} block"]}
    data |= {"exclude": ["*4.png"], "cache": "cache"}
    config = {"model": {"adapter": "lira"}, "data": data, "trainer": {"logger": False}}
    Path("episode.yaml").write_text(json.dumps(config))
    cli = LightningCLI(FewShotModule, FewShotDataModule, args=["test", "--config", "episode.yaml"])
    assert cli.datamodule.task().counts.tolist() == [2, 2, 2]
    assert cli.datamodule.source.templates == ["a {} block"]
    assert cli.trainer.callback_metrics["n_test"] == 6
    with pytest.raises(SystemExit):
        LightningCLI(FewShotModule, FewShotDataModule, args=["test", "--help"])
    assert "--data.backbone" in capsys.readouterr().out
