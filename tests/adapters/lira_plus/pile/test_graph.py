import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.lira_plus.pile import graph as graphs
from lira_pl.adapters.lira_plus.pile.graph import Graph
from lira_pl.adapters.lira_plus.pile.neighbours import nearest, without_copies
from lira_pl.adapters.lira_plus.pile.projection import Projection
from lira_pl.adapters.lira_plus.pile.shares import evening_bias
from tests.helpers import World


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("images", [30, 300], ids=["fewer than the width", "more"])
def test_the_projection_is_a_partly_whitened_pca(images):
    pile = {"original": World().draw(100)[0][:images], "further": 50 * noise(images, 12)}
    projection, columns = Projection(), []
    projection.fit(pile)
    for values in pile.values():
        x = unit(values).double().numpy()
        columns.append(x / np.sqrt(x.shape[1] * (0.9 * x.var(0) + 0.1 * x.var(0).mean())))
    pca = PCA().fit(joined := np.hstack(columns))
    variances = pca.explained_variance_
    expected = unit(torch.tensor(pca.transform(joined) / np.sqrt(variances + 2 * variances.mean())))
    points = projection(pile).double()
    torch.testing.assert_close(points @ points.T, expected @ expected.T, atol=1e-3, rtol=0)


def test_neighbours_are_exact_and_an_image_is_not_its_own():
    points = unit(noise(1500, 40))
    found = nearest(points, points)
    _, expected = NearestNeighbors(n_neighbors=17).fit(points).kneighbors(points)
    assert (found.rows.numpy() == expected).mean() > 0.999
    assert not found.weights[:, [0, -1]].any()
    assert (found.weights[:, 1] > 0).all()


def test_only_the_first_of_some_near_copies_stays():
    points = unit(noise(1100, 64).repeat(2, 1) + 0.1 * noise(2200, 64, seed=1))
    assert without_copies(points).tolist() == list(range(1100))


def test_spreading_is_a_random_walk_with_restarts():
    graph = Graph.of({"original": World().draw(20)[0]})
    count = len(graph.anchors)
    found, links = nearest(graph.anchors, graph.anchors), torch.zeros(count, count)
    links.scatter_(1, found.rows, found.weights)
    step = (links + links.T) / (links + links.T).sum(1, keepdim=True)
    values = noise(count, 3).softmax(1)
    expected = step @ torch.linalg.solve(torch.eye(count) - 0.9 * step, 0.1 * values)
    torch.testing.assert_close(graph.spread(values), expected, atol=2e-3, rtol=0)


def test_a_graph_is_reused_only_for_the_same_content():
    images = World().draw(10)[0]
    graph = Graph.of({"original": images})
    assert Graph.of({"original": images.clone()}) is graph
    images[7, 0] += 1
    assert Graph.of({"original": images}) is not graph


def test_a_large_pile_is_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(graphs, "MOST_ANCHORS", 100)
    images, labels = World().draw(250)
    graph = Graph.of({"original": images})
    assert len(graph.anchors) == 100
    assert labels[graph.rows].bincount().min() > 15


@pytest.mark.parametrize(
    ("counts", "offset", "expected"), [([200, 200], 2.0, 2.0), ([380, 20], 0.0, 0.0)]
)
def test_a_bias_is_undone_and_real_skew_is_left(counts, offset, expected):
    labels = torch.arange(2).repeat_interleave(torch.tensor(counts))
    lead = 2 * (2 - 4 * labels + 1.4 * noise(400)) + offset
    bias = evening_bias(torch.stack([lead, torch.zeros(400)], 1))
    assert float(bias[1] - bias[0]) == pytest.approx(expected, abs=0.7)
