"""Training an adapter inside a frozen ViT. The head is thrown away afterwards."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.fast.transformer import TunedVisionTransformer
from lira_pl.encoders.towers import Preprocessor

Batch = tuple[list[Tensor], Tensor]  # Each crop's N × H × W × 3 bytes, and the labels.


class EncoderModule(LightningModule):
    def __init__(self, model: Any, adapter: EncoderAdapter, learning_rate: float, seed: int):
        super().__init__()
        self.adapter, self.learning_rate, self.seed = adapter, learning_rate, seed
        self.preprocessor = Preprocessor(model)
        self.frozen = (model.visual,)  # In a tuple, it stays out of checkpoints and of DDP.
        self.branches = adapter.attach(model.visual)

    @property
    def trained(self) -> EncoderAdapter:
        return self.adapter

    def on_fit_start(self) -> None:
        with torch.no_grad():
            self.tower = TunedVisionTransformer(self.frozen[0].to(self.device), fused=False)
        rounded = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
        self.tower.store_as(rounded.get(self.trainer.precision, torch.float32))

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        # Dropout then depends on the step alone, so a resumed run ends where an unbroken one does.
        torch.manual_seed(
            (self.seed * 1_000_003 + index) * self.trainer.world_size + self.global_rank
        )

    def encode(self, pixels: Tensor, branches: Sequence[nn.Module]) -> Tensor:
        if self.adapter.design.kind == "lora":
            self.tower.reread_attention()
        return self.tower(self.preprocessor.normalise(pixels), branches)


class SupervisedModule(EncoderModule):
    """A linear classifier on the unnormalised feature."""

    def __init__(
        self, model: Any, adapter: EncoderAdapter, learning_rate: float, seed: int, classes: int
    ):
        super().__init__(model, adapter, learning_rate, seed)
        self.head = nn.Linear(model.visual.output_dim, classes)

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        (pixels,), labels = batch
        logits = self.head(self.encode(pixels, self.branches)).float()
        accuracy = (logits.argmax(1) == labels).float().mean()
        return {"loss": F.cross_entropy(logits, labels), "accuracy": accuracy}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.learning_rate, weight_decay=0.01)
