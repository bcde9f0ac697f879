"""Training the bottleneck without labels, by DINO's self-distillation (Caron et al., 2021)."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from lira_pl.adapters.training import cosine
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.modules.encoder_training import Batch, EncoderModule, Setup

# These are DINO's own values.
_STUDENT_TEMPERATURE, _TEACHER_TEMPERATURE, _CENTRE_MOMENTUM = 0.1, 0.04, 0.9
_HIDDEN_WIDTH, _NARROW_WIDTH, _INITIAL_SPREAD, _WEIGHT_DECAY = 2048, 256, 0.02, 0.04

_WARM_UP = 0.1  # The share of the steps over which the rate rises.


def dino_loss(student: Tensor, targets: Tensor) -> Tensor:
    """Each teacher crop's distribution teaches every other crop. Both are crops × N × outputs."""
    log_student = (student / _STUDENT_TEMPERATURE).log_softmax(2)
    cross_entropies = -torch.einsum("tno,sno->ts", targets, log_student) / student.shape[1]
    same_crop = torch.eye(*cross_entropies.shape, dtype=torch.bool, device=student.device)
    return cross_entropies[~same_crop].mean()


class DinoHead(nn.Module):
    def __init__(self, width: int, outputs: int):
        super().__init__()
        # CLIP's features share a large mean. Without batch norm, a short run collapses onto it.
        layers: list[nn.Module] = []
        for inputs in (width, _HIDDEN_WIDTH):
            linear = nn.Linear(inputs, _HIDDEN_WIDTH, bias=False)
            layers += [linear, nn.BatchNorm1d(_HIDDEN_WIDTH), nn.GELU()]
        self.mlp = nn.Sequential(*layers, nn.Linear(_HIDDEN_WIDTH, _NARROW_WIDTH, bias=False))
        for layer in self.mlp:
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=_INITIAL_SPREAD)
        self.prototypes = nn.Parameter(torch.randn(outputs, _NARROW_WIDTH) * _INITIAL_SPREAD)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(self.mlp(features)), F.normalize(self.prototypes))


class DinoModule(EncoderModule):
    centre: Tensor

    def __init__(self, setup: Setup, outputs: int, momentum: float, steps: int):
        super().__init__(setup)
        self.head = DinoHead(setup.feature_width, outputs)
        self.momentum, self.steps = momentum, steps
        self.teacher = copy.deepcopy(self.adapter).requires_grad_(False).eval()
        self.teacher_head = copy.deepcopy(self.head).requires_grad_(False)
        self.register_buffer("centre", torch.zeros(outputs))

    @property
    def trained(self) -> EncoderAdapter:
        return self.teacher

    def training_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        crops, _ = batch
        with torch.no_grad():
            teacher = self._outputs(crops[:2], self.teacher, self.teacher_head)
            mean: Any = self.trainer.strategy.reduce(teacher.mean((0, 1)))
            # The first batch sets the centre, or the early targets would all be alike.
            centre = self.centre.clone() if index else mean
            targets = ((teacher - centre) / _TEACHER_TEMPERATURE).softmax(2)
            momentum = _CENTRE_MOMENTUM ** (1 / self.trainer.accumulate_grad_batches)
            self.centre.copy_(centre.lerp(mean, 1 - momentum))
        sizes = (crops[:2], crops[2:])
        student = torch.cat(
            [self._outputs(size, self.adapter, self.head) for size in sizes if size]
        )
        with torch.autocast(self.device.type, enabled=False):
            loss = dino_loss(student, targets)
        # If the teacher collapses, it says the same of every image, and these two meet.
        return {
            "loss": loss,
            "entropy_of_each": torch.special.entr(targets).sum(2).mean(),
            "entropy_of_mean": torch.special.entr(targets.mean((0, 1))).sum(),
        }

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        progress = self.global_step / self.steps
        students = [*self.adapter.parameters(), *self.head.parameters()]
        teachers = [*self.teacher.parameters(), *self.teacher_head.parameters()]
        for teacher, student in zip(teachers, students, strict=True):
            teacher.lerp_(student.detach(), (1 - self.momentum) * cosine(progress))

    def configure_optimizers(self) -> Any:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(trained, self.learning_rate, weight_decay=_WEIGHT_DECAY)
        steps = self.steps
        rate = LambdaLR(
            optimizer, lambda step: min((step + 1) / (_WARM_UP * steps), cosine(step / steps))
        )
        return [optimizer], [{"scheduler": rate, "interval": "step"}]

    def _outputs(self, crops: list[Tensor], adapter: EncoderAdapter, head: DinoHead) -> Tensor:
        return head(self.encode(torch.cat(crops), adapter)).float().unflatten(0, (len(crops), -1))
