"""Constants that the first release wrote still give its answers."""

from pathlib import Path

import pytest
import torch

from lira_pl.adapters import create_adapter
from lira_pl.errors import LiraError
from tests.helpers import World

CONSTANTS = Path(__file__).parents[2] / "stored/v2/adapters/first-constants.yaml"
RELEASED_PROBABILITIES = [
    [0.49449, 0.09874, 0.10032, 0.15239, 0.08559, 0.06846],
    [0.00050, 0.62822, 0.01195, 0.02561, 0.18803, 0.14568],
    [0.00511, 0.05603, 0.78643, 0.12932, 0.01192, 0.01118],
]


@pytest.fixture
def adapter():
    return create_adapter("lira-plus", constants=CONSTANTS)


def test_a_released_constants_file_gives_the_released_answers(adapter):
    world = World(6)
    adapter.fit(world.task([1, 2, 6, 3, 9, 4], views=2))
    found = adapter({"original": world.draw(1)[0][:3]}).softmax(1)
    torch.testing.assert_close(found, torch.tensor(RELEASED_PROBABILITIES), atol=1e-4, rtol=0)


def test_it_refuses_a_class_without_images(adapter):
    with pytest.raises(LiraError, match="needs a labelled image of every class"):
        adapter.fit(World().task([0, 2, 2, 2]))
