"""A fitted classifier: from features to probabilities and decisions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters import Adapter, Features
from lira_pl.adapters.task import in_batches, moved
from lira_pl.classifier.acceptance import Acceptance
from lira_pl.classifier.unknown.novelty import Novelty
from lira_pl.classifier.unknown.version_1 import NoveltyV1
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.errors import LiraError, listed
from lira_pl.sources.origin import FeatureOrigin

Decision = Literal["accept", "unsure", "unknown", "unreadable", "labelled"]


class Prediction(NamedTuple):
    """An unreadable image has only its path, its decision and the reason."""

    path: str
    predicted: Any
    confidence: float | None
    novelty: float | None  # Larger is less like any class. Zero-shot has none.
    decision: Decision
    top: list[tuple[Any, float]] | None = None  # The likeliest classes, if they were asked for.
    reason: str | None = None


@dataclass
class Model:
    method: str
    adapter: Adapter
    novelty: Novelty | NoveltyV1 | None
    acceptance: Acceptance
    classes: list[Any]
    widths: dict[str, int]  # Of the feature sets that it reads.
    origin: FeatureOrigin
    encoder_adapter: EncoderAdapter | None
    device: torch.device

    @property
    def promise(self) -> str:
        blind = "" if self.novelty else "\nWith names alone, no image is ever found unknown."
        return f"{self.acceptance}{blind}"

    def probabilities(self, features: Features) -> Iterator[Tensor]:
        return (self._probabilities(batch).cpu() for batch in self._batches(features))

    def judge(
        self, features: Features, names: Sequence[str], top_k: int | None = None
    ) -> Iterator[Prediction]:
        """A prediction for each row, which has its name as its path."""
        paths = iter(names)
        for batch in self._batches(features):
            best = self._probabilities(batch).topk(min(top_k or 1, len(self.classes)))
            scores = self.novelty.score(batch).tolist() if self.novelty else [None] * len(best[0])
            rows = zip(best.values.tolist(), best.indices.tolist(), scores, strict=True)
            for chances, labels, score in rows:
                top = [(self.classes[c], chance) for c, chance in zip(labels, chances, strict=True)]
                decision = self._decide(chances[0], score)
                yield Prediction(next(paths), *top[0], score, decision, top if top_k else None)

    def extractor(
        self, backbone: str | None, cache: Path | None, device: torch.device, precision: Any = None
    ) -> FeatureExtractor:
        """The encoders that made its features. `backbone` says where the same weights are now."""
        if self.origin.encoder_adapter and not self.encoder_adapter:
            raise LiraError(
                "This classifier was made from a bank's adapted features, and has no copy of the "
                "encoder adapter. To predict images, run `lira adapt` with --encoder-adapter too."
            )
        if not (name := backbone or self.origin.locate(cache)):
            raise LiraError(
                "This classifier was made from features, and does not name their backbone. "
                "Give it as --backbone, or as `backbone` in Python."
            )
        precision = precision or self.origin.precision
        extractor = FeatureExtractor(name, cache, device, precision, self.encoder_adapter)
        self.origin.require_same(name, FeatureOrigin.of(extractor, self.origin.pixels))
        return extractor

    def check_features(self, features: Features) -> None:
        backbone = self.origin.backbone or "which it does not name"
        for name, width in self.widths.items():
            if name in features and features[name].shape[1] != width:
                raise LiraError(
                    f"The features are {features[name].shape[1]} wide, and the classifier's are "
                    f"{width}. Encode with its backbone, {backbone}."
                )
        if missing := [name for name in self.widths if name not in features]:
            maker = "encoder adapter" if "adapted" in missing else f"backbone, {backbone}"
            raise LiraError(
                f"This classifier also needs the feature sets {listed(missing)}. Give it images, "
                f"or a bank that was embedded with its {maker}."
            )

    def _decide(self, confidence: float, novelty: Any) -> Decision:
        if self.novelty and not novelty <= self.novelty.threshold:
            return "unknown"
        return "accept" if confidence >= self.acceptance.threshold else "unsure"

    def _batches(self, features: Features) -> Iterator[Features]:
        self.check_features(features)
        read = {name: features[name] for name in self.widths}
        return (moved(batch, self.device) for batch in in_batches(read))

    @torch.no_grad()
    def _probabilities(self, batch: Features) -> Tensor:
        return self.adapter.checked_logits(batch, len(self.classes)).double().softmax(1)
