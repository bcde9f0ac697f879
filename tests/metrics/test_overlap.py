"""The overlap of same-class and different-class cosines."""

import pytest
import torch
from scipy import stats

from lira_pl.metrics import IntraModalOverlap


def test_overlap_of_two_normal_distributions():
    metric, noise = (
        IntraModalOverlap(),
        torch.randn(2, 400_000, generator=torch.Generator().manual_seed(0)),
    )
    metric.update(0.5 + 0.05 * noise[0], torch.tensor(True))
    metric.update(0.4 + 0.05 * noise[1], torch.tensor(False))
    assert metric.compute().item() == pytest.approx(2 * stats.norm.cdf(-1), abs=0.005)


def test_overlap_counts_each_pair_of_different_images_once():
    metric, labels = IntraModalOverlap(), torch.arange(1100) % 2
    metric.update_with_all_pairs(torch.eye(2)[labels] + 0.1, labels)
    assert metric.counts.sum(1).tolist() == [550 * 549, 550 * 550]
    assert metric.compute() == 0
