from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from lira_pl import LiraError
from lira_pl.classifier.export.resizing import Resizer, shared_rule
from lira_pl.encoders.preprocessing import Preprocessing
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.images.views import View

CLIP = Preprocessing(32, 32, [0.5] * 3, [0.5] * 3)
SIGLIP = replace(CLIP, resize_mode="squash")
SIZES = [(32, 32), (64, 43), (64, 45), (43, 64), (301, 200), (20, 13), (1, 1), (90, 2), (33, 97)]
SIZES += [
    (40, 48),
    (40, 49),
    (20, 32),
    (20, 33),
]  # Around Pillow's change in the order of its passes.


@pytest.mark.parametrize(
    ("own", "framing"),
    [
        (CLIP, "squash"),
        (CLIP, "pad"),
        (CLIP, "native"),
        (replace(CLIP, width=48), "pad"),
        (replace(CLIP, width=48), "native"),
        (replace(CLIP, crop_share=0.875, interpolation="bilinear"), "native"),
        (replace(SIGLIP, crop_share=0.9), "native"),
        (replace(CLIP, resize_mode="longest", fill=(1, 2, 3), crop_share=0.9), "native"),
    ],
)
def test_the_resizer_gives_pillows_pixels(own, framing):
    generator, picture = np.random.default_rng(0), Picture("", Path(), PixelRules(framing))
    for width, height in SIZES:
        noise = generator.integers(256, size=(height, width, 3), dtype=np.uint8)
        expected = View().pixels(picture, Image.fromarray(noise), own.size, own.resize_and_crop)
        found = Resizer(own, framing)(torch.tensor(noise)[None])[0]
        assert np.array_equal(found, expected), (width, height)


@pytest.mark.parametrize(
    ("encoders", "framing", "rule"),
    [
        ([SIGLIP, CLIP], "squash", "squash"),
        ([SIGLIP, CLIP], "pad", "pad"),
        ([SIGLIP], "native", "squash"),
        ([CLIP, replace(CLIP, mean=[0] * 3)], "native", "crop"),
        ([SIGLIP, CLIP], "native", "none"),
        ([CLIP, replace(CLIP, width=64, height=64)], "squash", "none"),
        ([replace(CLIP, crop_share=0.9)], "native", "none"),
    ],
)
def test_the_user_resizes_only_if_one_rule_suits_every_encoder(encoders, framing, rule):
    assert shared_rule(encoders, framing) == rule


def test_a_filter_that_cannot_be_repeated_is_refused():
    with pytest.raises(LiraError, match=r"lanczos.*--framing squash"):
        Resizer(replace(CLIP, interpolation="lanczos"), "native")
