"""The settings of `lira train-encoder` and `lira cache`."""

from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from lira_pl.settings.common import (
    Distributed,
    Fraction,
    Images,
    Location,
    Precision,
    Seed,
    Settings,
    Several,
    Tracking,
)

DEFAULT_VIT = "ViT-B-16"


class EncoderTraining(Tracking, Distributed, Images):
    data: Several[str]
    """Benchmarks, folders, manifests, or open_images. What `eval` would test on is left out."""
    backbone: str | None = DEFAULT_VIT
    """A CLIP ViT. Of joined models, the adapter goes inside the first."""
    precision: Precision = "float32"
    """Below float32, training is in mixed precision."""
    variant: Literal["bottleneck", "lora", "dino"] = "bottleneck"
    """The supervised bottleneck, supervised LoRA, or the bottleneck trained without labels."""
    size: PositiveInt | None = None
    """The bottleneck's width (64), or LoRA's rank (16)."""
    max_images: PositiveInt | None = None
    """Train on a fixed random subset."""
    epochs: PositiveInt | None = None
    """By default 1, or 10 for dino."""
    batch_size: PositiveInt | None = None
    """Images a step, over all devices. By default 128, or fewer if there are fewer images."""
    micro_batch: PositiveInt | None = None
    """Images in memory at once on each device. By default 16, or 4 on a CPU unless for dino."""
    learning_rate: PositiveFloat | None = None
    """By default 5e-3, or 5e-5 for dino."""
    checkpoint_steps: PositiveInt = 10
    """Steps between checkpoints. The same command resumes from the last one."""
    teacher_momentum: Fraction = 0.9998
    """For dino."""
    local_crops: NonNegativeInt = 8
    """For dino: small crops of each image, beside the two large ones."""
    prototypes: PositiveInt = 65536
    """For dino: the outputs of its head."""
    seed: Seed = 0
    """Seeds the layers, the order of the images and the augmentation."""
    out: Location = Path("adapter.safetensors")
    """The adapter file to write. Checkpoints and the loss curve go in a folder beside it."""


class Cache(Settings):
    cache: Location | None = None
    """Where features are kept. By default, lira-pl in your user cache folder."""
    clear: bool = False
    """Delete the cached features. Downloaded weights and all other files stay."""
