from dataclasses import replace

import pytest
import torch

from lira_pl.adapters import Task
from lira_pl.errors import LiraError
from tests.helpers import World


def held_out(task):
    return [rows.tolist() for _, rows in task.folds(4)]


@pytest.mark.parametrize("seed", range(20))
def test_a_group_stays_in_one_fold_and_no_class_is_emptied(seed):
    generator = torch.Generator().manual_seed(seed)
    task = World().task([1, 4, 8, 3]).subset(torch.randperm(16, generator=generator))
    assert held_out(replace(task, groups=torch.arange(16))) == held_out(task)
    task = replace(task, groups=torch.randint(2 + seed, (16,), generator=generator))
    for smaller, rows in task.folds(4):
        assert not set(smaller.groups.tolist()) & set(task.groups[rows].tolist())
        assert smaller.counts.all()


def test_folds_tolerate_empty_classes_and_carry_the_unlabelled_images():
    pile, text = {"original": torch.ones(5, 2)}, torch.ones(4, 2)
    task = Task.build(pile, [0, 0, 2, 2, 2], text, 100, groups=[7, 7, 1, 1, 3], unlabelled=pile)
    assert held_out(task) == [[2, 3], [4]]
    assert all(smaller.unlabelled["original"].shape == (5, 2) for smaller, _ in task.folds(4))
    with pytest.raises(LiraError, match="from 0 to 3"):
        Task.build(pile, [0, 0, 2, 2, 4], text, 100)
