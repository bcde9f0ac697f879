"""Training an adapter inside a frozen ViT. The head is thrown away afterwards."""

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.image_encoders import ImageTower
from lira_pl.encoders.protocols import POOLED

Batch = tuple[list[Tensor], Tensor]  # Each crop's N × H × W × 3 bytes, and the labels.

_SEED_STRIDE = 1_000_003  # A prime beyond any run's number of batches, so seeds share no step.
_ROUNDED = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class EncoderModule(LightningModule):
    def __init__(self, tower: ImageTower, adapter: EncoderAdapter, learning_rate: float, seed: int):
        super().__init__()
        self.adapter, self.learning_rate, self.seed = adapter, learning_rate, seed
        self.preprocessing = tower.checkpoint.preprocessing
        self.frozen = (tower.build(),)  # In a tuple, it stays out of checkpoints and of DDP.

    @property
    def trained(self) -> EncoderAdapter:
        return self.adapter

    def on_fit_start(self) -> None:
        tower = self.frozen[0].to(self.device)
        for layer in tower.blocks.dense_layers():  # Autocast would round them for every batch.
            layer.to(_ROUNDED.get(self.trainer.precision, torch.float32))

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        # Dropout then depends on the step alone, so a resumed run ends where an unbroken one does.
        torch.manual_seed(
            (self.seed * _SEED_STRIDE + index) * self.trainer.world_size + self.global_rank
        )

    def encode(self, pixels: Tensor, adapter: EncoderAdapter) -> Tensor:
        return self.frozen[0](self.preprocessing.normalise(pixels), adapter.layers)[POOLED]


class SupervisedModule(EncoderModule):
    """A linear classifier on the unnormalised feature."""

    def __init__(
        self,
        tower: ImageTower,
        adapter: EncoderAdapter,
        learning_rate: float,
        seed: int,
        classes: int,
    ):
        super().__init__(tower, adapter, learning_rate, seed)
        self.head = nn.Linear(tower.widths[POOLED], classes)

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        (pixels,), labels = batch
        logits = self.head(self.encode(pixels, self.adapter)).float()
        accuracy = (logits.argmax(1) == labels).float().mean()
        return {"loss": F.cross_entropy(logits, labels), "accuracy": accuracy}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.learning_rate, weight_decay=0.01)
