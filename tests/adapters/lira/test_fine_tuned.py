"""The loss and the folds of LiRA-CLIP-F."""

import torch

from lira_pl.adapters.lira.fusion_loss import FusionLoss
from tests.helpers import World, fitted


def test_the_expanded_loss_has_the_value_and_gradient_of_the_exact_one():
    generator = torch.Generator().manual_seed(0)
    streams, labels = 4 * torch.randn(2, 40, 9, generator=generator), torch.arange(40) % 9
    streams[:, torch.arange(40), labels] += 5
    loss = FusionLoss(streams, labels, 0.3)
    for delta in 0.3 * torch.randn(20, 3, generator=generator):
        delta = delta.clone().requires_grad_()
        logits = delta[0].exp() * streams[0] + (delta[1] + delta[2]).exp() * streams[1]
        both = loss(delta), torch.nn.functional.cross_entropy(logits, labels) + 0.15 * delta @ delta
        torch.testing.assert_close(*both)
        gradients = [torch.autograd.grad(one, delta)[0] for one in both]
        torch.testing.assert_close(*gradients, atol=2e-4, rtol=0)


def test_fine_tuning_scores_each_image_without_it():
    task = World(noise=30).task(4)  # The labels cannot be learnt, only remembered.
    adapter = fitted("lira-f:epochs=1", task)
    streams, labels = adapter.held_out_streams(task), task.labels
    in_sample = adapter.head.log_ratios(task.as_queries["original"])
    assert (in_sample.argmax(1) == labels).all()
    assert (streams[1].argmax(1) == labels).float().mean() < 0.6


def test_the_only_image_of_a_class_informs_the_clip_weight_alone():
    task = World().task([1, 3, 1, 4])
    adapter = fitted("lira-f:epochs=1", task)
    streams, is_alone = adapter.held_out_streams(task), task.counts[task.labels] == 1
    clip = adapter.weights(adapter.settings)[0] * adapter.clip.logits(task.as_queries)
    torch.testing.assert_close(streams[0, is_alone], clip[is_alone])
    assert torch.equal(streams[1].any(1), ~is_alone)
