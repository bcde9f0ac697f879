"""One episode as a datamodule, with no Trainer around it."""

import pytest
import torch

from lira_pl import FewShotDataModule
from lira_pl.errors import LiraError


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


@pytest.mark.parametrize("wrong", [{"shots": 0}, {"shots": True}, {"bakcbone": "RN50"}])
def test_a_wrong_keyword_is_named(bank, wrong):
    with pytest.raises(LiraError, match=f"cannot take {next(iter(wrong))}"):
        FewShotDataModule(bank, **wrong)


@pytest.mark.parametrize(("name", "hint"), [("seeds", "mean seed"), ("num_workers", "takes shots")])
def test_an_unknown_keyword_gets_a_hint(bank, name, hint):
    with pytest.raises(LiraError, match=hint):
        FewShotDataModule(bank, **{name: 1})
