import numpy as np
import torch
import torch.nn.functional as F
from scipy import optimize, special

from lira_pl.adapters.lira_plus.correction import most_probable_factors


def test_the_factors_are_the_mode_of_their_posterior():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(60) % 3
    parts = torch.randn(4, 60, 3, generator=generator)
    parts += F.one_hot(labels) * torch.arange(4.0)[:, None, None] / 3
    weights = torch.rand(60, generator=generator)
    prior = torch.cat([0.2 * torch.eye(4), torch.full((4, 1), 0.1)], 1)
    covariance = (prior @ prior.T).numpy()

    def loss(logs):
        logits = np.einsum("s,sqc->qc", np.exp(logs), parts.double().numpy())
        mixed = (special.softmax(0.7 * logits, 1) + special.softmax(1.3 * logits, 1)) / 2
        nll = -np.log(mixed[range(60), labels]) @ weights.numpy()
        return nll + logs @ np.linalg.solve(covariance, logs) / 2

    expected = np.exp(optimize.minimize(loss, np.zeros(4)).x)
    prior = F.pad(prior, (0, 1))
    found = most_probable_factors(parts, labels, weights, prior, doubt=0.3)
    np.testing.assert_allclose(found, expected, rtol=2e-3)


def test_the_last_cause_only_ever_flattens():
    labels, prior = torch.arange(60) % 3, torch.tensor([[0.0, 1.0]])
    modest = F.one_hot(labels)[None].float()
    rash = 5 * F.one_hot(labels * (torch.arange(60) < 30))[None].float()
    assert most_probable_factors(modest, labels, torch.ones(60), prior) == 1
    assert most_probable_factors(rash, labels, torch.ones(60), prior) < 0.5
