import pytest
import torch
import torch.nn.functional as F

from lira_pl.adapters.lira.fusion import Lira
from lira_pl.adapters.search import distinct, grid_point, leads_over, right_answers, summed_nll
from tests.helpers import World


@pytest.mark.parametrize("streams", [1, 2, 3])
@pytest.mark.parametrize("spread", [0.1, 3, 100])  # At 100, float32's exp would overflow.
def test_the_shortcuts_equal_scoring_every_weighting(streams, spread):
    generator = torch.Generator().manual_seed(streams)
    scores = spread * torch.randn(streams, 40, 7, generator=generator)
    scores[0, :, 2] = scores[0, :, 5]  # Two classes of one name tie in CLIP's stream.
    labels = torch.randint(7, (40,), generator=generator)
    weights = torch.cartesian_prod(*[torch.tensor([-0.5, 0, 0.01, 0.3, 1, 8])] * streams)
    weights = weights.view(-1, streams)
    leads = leads_over(scores, labels)

    logits = torch.einsum("ws,sqc->wqc", weights.double(), scores.double())
    right = (logits.argmax(2) == labels).sum(1)
    nll = torch.stack([F.cross_entropy(one, labels, reduction="sum") for one in logits])
    assert right_answers(weights, leads, labels).tolist() == right.tolist()
    torch.testing.assert_close(summed_nll(weights, leads), nll, rtol=1e-5, atol=1e-4)


def test_a_task_with_no_doubtful_query():
    leads = torch.tensor([[[0.0, -1, -2], [-3, 0, -1]]])
    assert right_answers(torch.tensor([[1.0], [2.0]]), leads, torch.arange(2)).tolist() == [2, 2]


def test_distinct_rows():
    rows = torch.randint(3, (200, 4), generator=torch.Generator().manual_seed(0)).float()
    different, which = distinct(rows)
    assert torch.equal(different[which], rows)
    assert len(different) == len(rows.unique(dim=0))


def test_a_point_of_the_pool_grid_scores_as_the_adapter_with_those_settings():
    world = World(noise=2)
    task, (queries, labels) = world.task(4), world.draw(10)
    (adapter := Lira()).fit(task)
    right, nll = adapter.search(Lira.pool_grid, {"original": queries}, labels)
    for index in torch.randint(len(nll), (20,), generator=world.generator).tolist():
        (chosen := Lira(**grid_point(Lira.pool_grid, index))).fit(task)
        logits = chosen.logits({"original": queries})
        assert right[index] == (logits.argmax(1) == labels).sum()
        expected = F.cross_entropy(logits, labels, reduction="sum")
        assert float(nll[index]) == pytest.approx(float(expected), rel=1e-4)
