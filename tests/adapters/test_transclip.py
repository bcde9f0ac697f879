from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from lira_pl.adapters import create_adapter
from lira_pl.errors import LiraError
from tests.helpers import World, both_sets


def reference(task, gamma):
    """The paper's loop, with dense matrices and no shortcuts."""

    def unit(x):
        return x / np.linalg.norm(x, axis=-1, keepdims=True)

    pile, labelled = (
        unit(f["original"].double().numpy()) for f in (task.unlabelled, task.as_queries)
    )
    x, m, n = np.concatenate([pile, labelled]), len(pile), len(labelled)
    zero_shot = softmax(task.logit_scale * pile @ unit(task.text[:, 0].double().numpy()).T, 1)
    z = np.concatenate([zero_shot, np.eye(task.classes)[task.labels]])
    surest = zero_shot * (zero_shot >= np.sort(zero_shot, 0)[-8])
    means = unit(z[m:].T @ labelled if n else surest.T @ pile)
    variance = np.full(x.shape[1], 1 / x.shape[1])
    cosines = x @ x.T - 2 * np.eye(m + n)
    cosines[:, m:] = -1
    links = cosines * (cosines >= np.sort(cosines, 1)[:, -3:-2])
    for _ in range(11):
        likelihood = -0.5 * ((pile[:, None] - means) ** 2 / variance).sum(2)
        for _ in range(5):
            linked = ((links + links.T) @ z)[:m]
            z[:m] = softmax((0.5 if n else 1) * np.log(zero_shot) + likelihood / 50 + linked / 6, 1)
        weights = z * np.array([1 / m] * m + [50 * gamma / max(n, 1)] * n)[:, None]
        means = unit(weights.T @ x)
        variance = np.einsum("ic,icd->d", weights, (x[:, None] - means) ** 2) / weights.sum()
    return z[:m]


@pytest.mark.parametrize("shots", [0, 2])
def test_it_labels_the_pile_as_the_paper_does(shots):
    world = World(noise=0.8)
    task = replace(world.task(shots), unlabelled=both_sets(world.draw(20)[0]))
    adapter = create_adapter("transclip", gamma=0.01)
    adapter.fit(task)
    ours = adapter(task.unlabelled).softmax(1)
    np.testing.assert_allclose(ours, reference(task, 0.01), atol=2e-3)


def test_tuning_chooses_among_the_papers_gammas():
    world = World(noise=1.5)
    task = replace(world.task(4, validation=6), unlabelled=both_sets(world.draw(20)[0]))
    queries, labels = task.validation

    def right(adapter, task):
        adapter.fit(task)
        return int((adapter(queries).argmax(1) == labels).sum())

    plain, tuned = replace(task, validation=None), create_adapter("transclip")
    each = {g: right(create_adapter("transclip", gamma=g), plain) for g in (0.002, 0.01, 0.02, 0.2)}
    assert right(tuned, task) == max(each.values()) == each[tuned.settings_in_use["gamma"]]


def test_a_pile_of_one_image_is_enough():
    world = World()
    adapter, pile = create_adapter("transclip"), both_sets(world.draw([1, 0, 0, 0])[0])
    adapter.fit(replace(world.task(2), unlabelled=pile))
    assert torch.isfinite(adapter(pile)).all()


def test_an_empty_pile_is_refused():
    world = World()
    with pytest.raises(LiraError, match="needs unlabelled images"):
        create_adapter("transclip").fit(
            replace(world.task(2), unlabelled=both_sets(world.text[:0]))
        )
