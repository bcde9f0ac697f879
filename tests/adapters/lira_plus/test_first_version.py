"""Constants that the first release wrote still give its answers."""

from pathlib import Path

import pytest
import torch
import yaml

from lira_pl.adapters import create_adapter
from lira_pl.errors import LiraError
from tests.helpers import World

DESCRIPTORS = "constant", "log_shots", "log_classes", "few_classes", "few_images", "zero_shot_nll"
COEFFICIENTS = {
    "clip": [-1.088, -0.476, 0.185, 0.327, -0.625, -1.679],
    "debiased_clip": [-1.203, -0.265, -0.358, 0.064, 0.187, -0.382],
    "gaussian": [0.615, 0.493, -0.038, -0.518, 0.062, 0.529],
    "ridge": [0.383, 0.138, 0.126, -0.024, 0.753, -1.269],
    "rarity": [1.263, 1.231, 0.139, 0.086, 0.17, 0.2],
}
RELEASED_PROBABILITIES = [
    [0.49449, 0.09874, 0.10032, 0.15239, 0.08559, 0.06846],
    [0.00050, 0.62822, 0.01195, 0.02561, 0.18803, 0.14568],
    [0.00511, 0.05603, 0.78643, 0.12932, 0.01192, 0.01118],
]


@pytest.fixture
def adapter():
    table = {name: dict(zip(DESCRIPTORS, row, strict=True)) for name, row in COEFFICIENTS.items()}
    entry = {"settings": {"coefficients": table}, "pool_nll": 0.3, "pool_accuracy": 89}
    content = {"format_version": 1, "methods": {"lira-plus": entry}, "calibration": {}, "pool": {}}
    Path("old.yaml").write_text(yaml.dump(content, sort_keys=False))
    return create_adapter("lira-plus", constants="old.yaml")


def test_a_released_constants_file_gives_the_released_answers(adapter):
    world = World(6)
    adapter.fit(world.task([1, 2, 6, 3, 9, 4], views=2))
    found = adapter({"original": world.draw(1)[0][:3]}).softmax(1)
    torch.testing.assert_close(found, torch.tensor(RELEASED_PROBABILITIES), atol=1e-4, rtol=0)


def test_it_refuses_a_class_without_images(adapter):
    with pytest.raises(LiraError, match="needs a labelled image of every class"):
        adapter.fit(World().task([0, 2, 2, 2]))
