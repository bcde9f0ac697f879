"""What an exported model computes, as torch modules that can be traced."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lira_pl.adapters import Features
from lira_pl.classifier.decisions.decide import decide
from lira_pl.classifier.model import Model, completed, past_limit
from lira_pl.classifier.stage import FirstStage
from lira_pl.encoders.image_encoders import PixelEncoder

INPUT, OUTPUTS = "images", ("probabilities", "novelty", "decision")

Outputs = tuple[Tensor, Tensor, Tensor]


class Head(nn.Module):
    """`Model.judge` in tensors alone: from features to the three outputs."""

    def __init__(self, model: Model):
        super().__init__()
        self.adapter, self.novelty, self.memory = model.adapter, model.novelty, model.memory
        self.stage, self.sets = model.stage, list(model.widths)
        # A certified threshold can lie closer to 1 than float32 resolves.
        self.threshold = nn.Buffer(torch.tensor(model.acceptance.threshold, dtype=torch.float64))

    def forward(self, features: Features) -> Outputs:
        features = {name: features[name] for name in self.sets}
        logits, novelty = completed(self.adapter(features), features, self.novelty, self.memory)
        if self.stage:
            logits, novelty = self.stage(features).completed(logits, novelty)
        probabilities = logits.double().softmax(1)
        confidence = probabilities.amax(1)
        decision = decide(confidence, past_limit(novelty, self.novelty), self.threshold)
        if novelty is None:
            novelty = torch.full_like(confidence.float(), torch.nan)
        return probabilities.float(), novelty.float(), decision


class StageHead(nn.Module):
    """The first stage alone. An image that it would send on is unsure, or unknown if strange."""

    def __init__(self, stage: FirstStage, threshold: float):
        super().__init__()
        self.stage, self.sets = stage, stage.sets
        self.threshold = nn.Buffer(torch.tensor(threshold, dtype=torch.float64))

    def forward(self, features: Features) -> Outputs:
        draft = self.stage(features)
        probabilities = draft.logits.double().softmax(1)
        confidence = probabilities.amax(1).masked_fill(draft.is_sent_on, 0)
        decision = decide(confidence, draft.strangeness, self.threshold)
        return probabilities.float(), draft.strangeness, decision


class WholeClassifier(nn.Module):
    """From N × H × W × 3 bytes to the three outputs. Each encoder has a resizer before it."""

    def __init__(
        self, resizers: Sequence[nn.Module], encoders: Sequence[PixelEncoder], head: nn.Module
    ):
        super().__init__()
        self.resizers, self.head = nn.ModuleList(resizers), head
        self.encoders = nn.ModuleList(map(_with_own_modules, encoders))

    def forward(self, images: Tensor) -> Outputs:
        features: dict[str, Tensor] = {}
        for resizer, encoder in zip(self.resizers, self.encoders, strict=True):
            features |= encoder(resizer(images))
        return self.head(features)


def _with_own_modules(encoder: PixelEncoder) -> PixelEncoder:
    """A copy on the same weights. torch cannot trace an adapter beside a module that is shared."""
    weights = (*encoder.parameters(), *encoder.buffers())
    return copy.deepcopy(encoder, {id(tensor): tensor for tensor in weights})
