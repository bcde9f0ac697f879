from dataclasses import dataclass

import torch
from lightning import Trainer

from lira_pl import FewShotDataModule, FewShotModule
from lira_pl.adapters import Adapter


@dataclass
class InPlace(Adapter):
    tunable = True

    def fit(self, task):
        task.text.add_(1)
        task.support["original"].add_(1)
        task.unlabelled["original"].add_(1)
        task.validation[0]["original"].add_(1)
        self.weights = task.text[:, 0]

    def logits(self, queries):
        return queries["original"].add_(1) @ self.weights.T


def test_an_adapter_that_works_in_place_changes_no_later_episode(bank):
    data = FewShotDataModule(bank, tuning="validation", unlabelled="test")

    def tensors():
        task, [(queries, _)] = data.task(), data.test_dataloader()
        sets = task.support, task.unlabelled, task.validation[0], queries
        return [task.text.clone(), *(features["original"].clone() for features in sets)]

    before = tensors()
    Trainer(logger=False, enable_progress_bar=False).test(FewShotModule(InPlace()), datamodule=data)
    torch.testing.assert_close(tensors(), before, rtol=0, atol=0)
