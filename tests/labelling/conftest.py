from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lira_pl import Labeller
from tests.helpers import COLOURS


def paint(path, colour, seed):
    """A coloured patchwork, which is no near-copy of another."""
    patches = np.random.default_rng(seed).normal(colour, 18, (6, 6, 3)).clip(0, 255)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(patches.astype(np.uint8)).resize((36, 36)).save(path)
    return Path(path)


@pytest.fixture(name="paint")
def _paint():
    return paint


@pytest.fixture
def truth():
    """The folder `pile`, and each image's class."""
    names = [name for _ in range(30) for name in COLOURS]
    return {paint(f"pile/{at:02}.png", COLOURS[name], at): name for at, name in enumerate(names)}


@pytest.fixture
def start(truth, vit):
    def start(pile="pile", classes=tuple(COLOURS), **options):
        return Labeller(pile, classes, **{"out": "work", "backbone": vit} | options)

    return start
