"""Training an adapter inside a frozen ViT. The head is thrown away afterwards."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lira_pl.datamodules.encoder_training import SEED_STRIDE
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.fast.vision import TunedVisionTransformer
from lira_pl.encoders.names import POOLED
from lira_pl.encoders.preprocessing import Preprocessing

Batch = tuple[list[Tensor], Tensor]  # Each crop's N × H × W × 3 bytes, and the labels.

_WEIGHT_DECAY = 0.01  # AdamW's usual one.
_ROUNDED = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Setup(NamedTuple):
    """What every objective starts from."""

    tower: TunedVisionTransformer
    preprocessing: Preprocessing
    feature_width: int
    adapter: EncoderAdapter
    learning_rate: float
    seed: int


class EncoderModule(LightningModule):
    def __init__(self, setup: Setup):
        super().__init__()
        self.adapter, self.learning_rate, self.seed = setup.adapter, setup.learning_rate, setup.seed
        self.preprocessing = setup.preprocessing
        self.frozen = (setup.tower,)  # In a tuple, it stays out of checkpoints and of DDP.

    @property
    def trained(self) -> EncoderAdapter:
        return self.adapter

    def on_fit_start(self) -> None:
        tower = self.frozen[0].to(self.device)
        tower.blocks.round_weights(_ROUNDED.get(self.trainer.precision, torch.float32))

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        # Dropout then depends on the step alone, so a resumed run ends where an unbroken one does.
        torch.manual_seed(
            (self.seed * SEED_STRIDE + index) * self.trainer.world_size + self.global_rank
        )

    def encode(self, pixels: Tensor, adapter: EncoderAdapter) -> Tensor:
        return self.frozen[0](self.preprocessing.normalise(pixels), adapter.layers)[POOLED]


class SupervisedModule(EncoderModule):
    """A linear classifier on the unnormalised feature."""

    def __init__(self, setup: Setup, classes: int):
        super().__init__(setup)
        self.head = nn.Linear(setup.feature_width, classes)

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        (pixels,), labels = batch
        logits = self.head(self.encode(pixels, self.adapter)).float()
        accuracy = (logits.argmax(1) == labels).float().mean()
        return {"loss": F.cross_entropy(logits, labels), "accuracy": accuracy}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.learning_rate, weight_decay=_WEIGHT_DECAY)
