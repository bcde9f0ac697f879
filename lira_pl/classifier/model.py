"""A fitted classifier, and its file."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters import Adapter, Features, Task
from lira_pl.adapters.registry import Recipe, adapter_class, checked_settings
from lira_pl.adapters.task import in_batches, moved
from lira_pl.classifier.acceptance import Acceptance, certify
from lira_pl.classifier.novelty import Novelty
from lira_pl.classifier.vision import Vision
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.errors import LiraError
from lira_pl.storage.tensor_files import load_tensors, save_tensors

KIND, FORMAT_VERSION = "lira-pl classifier", 1

Decision = Literal["accept", "unsure", "unknown", "unreadable"]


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
    novelty: Novelty | None
    acceptance: Acceptance
    classes: list[Any]
    width: int
    vision: Vision
    device: torch.device

    @classmethod
    def fit(
        cls, recipe: Recipe, task: Task, classes: list[Any], vision: Vision, target: float
    ) -> "Model":
        adapter, novelty = recipe.build(), Novelty() if len(task.labels) else None
        adapter.fit(task)
        if novelty:
            novelty.fit(task)
        width, device = task.text.shape[2], task.text.device
        return cls(
            recipe.name,
            adapter,
            novelty,
            Acceptance.estimate(target),
            classes,
            width,
            vision,
            device,
        )

    @property
    def promise(self) -> str:
        blind = "" if self.novelty else "\nWith names alone, no image is ever found unknown."
        return f"{self.acceptance}{blind}"

    def certify(
        self, features: Features, labels: Tensor, certainty: float
    ) -> tuple[list[bool], list[bool]]:
        """Set the threshold from labelled images that the model was not fitted on.

        Return whether each is right, and whether each is now accepted.
        """
        judged = list(self.judge(features))
        known = torch.tensor([prediction.decision != "unknown" for prediction in judged])
        confidence = torch.tensor(
            [prediction.confidence for prediction in judged], dtype=torch.float64
        )
        pairs = zip(judged, labels.tolist(), strict=True)
        correct = torch.tensor([one.predicted == self.classes[label] for one, label in pairs])
        self.acceptance = certify(
            confidence[known].numpy(), correct[known].numpy(), self.acceptance.target, certainty
        )
        return correct.tolist(), (known & (confidence >= self.acceptance.threshold)).tolist()

    def probabilities(self, features: Features) -> Iterator[Tensor]:
        return (self._probabilities(batch).cpu() for batch in self._batches(features))

    def judge(self, features: Features, top_k: int | None = None) -> Iterator[Prediction]:
        """A prediction for each row. Its path is left for the caller to fill in."""
        for batch in self._batches(features):
            best = self._probabilities(batch).topk(min(top_k or 1, len(self.classes)))
            scores: list[Any] = [None] * len(best.values)
            if self.novelty:
                scores = self.novelty.score(batch["original"]).tolist()
            for chances, labels, score in zip(
                best.values.tolist(), best.indices.tolist(), scores, strict=True
            ):
                top = [(self.classes[c], chance) for c, chance in zip(labels, chances, strict=True)]
                yield Prediction(
                    "", *top[0], score, self._decide(chances[0], score), top if top_k else None
                )

    def _decide(self, confidence: float, novelty: float) -> Decision:
        if self.novelty and not novelty <= self.novelty.threshold:
            return "unknown"
        return "accept" if confidence >= self.acceptance.threshold else "unsure"

    def _batches(self, features: Features) -> Iterator[Features]:
        if self.adapter.needs_adapted and "adapted" not in features:
            raise LiraError(
                "This classifier needs adapted features too. Give it images, or a bank that was "
                "embedded with its encoder adapter."
            )
        if (width := features["original"].shape[1]) != self.width:
            raise LiraError(
                f"The features are {width} wide, and the classifier's are {self.width}. "
                f"Encode with its backbone, {self.vision.backbone or 'which it does not name'}."
            )
        return (moved(batch, self.device) for batch in in_batches(features))

    @torch.no_grad()
    def _probabilities(self, batch: Features) -> Tensor:
        return self.adapter.checked_logits(batch, len(self.classes)).double().softmax(1)

    def save(self, path: Path) -> None:
        inner = self.vision.encoder_adapter
        parts = {
            "adapter": self.adapter.state(),
            "novelty": self.novelty.state() if self.novelty else {},
            "encoder_adapter": inner.state_dict() if inner else {},
        }
        state = {f"{part}.{key}": v for part, values in parts.items() for key, v in values.items()}
        tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
        header = {
            "method": self.method,
            "settings": self.adapter.settings,
            "classes": self.classes,
            "width": self.width,
            "acceptance": asdict(self.acceptance),
            "vision": vars(self.vision) | {"encoder_adapter": inner and asdict(inner.design)},
            "state": {key: value for key, value in state.items() if key not in tensors},
        }
        try:
            save_tensors(path, KIND, FORMAT_VERSION, header, tensors)
        except TypeError as error:
            raise LiraError(
                f"{self.method} cannot be saved: {error}. "
                "Keep only tensors and plain values on an adapter."
            ) from error

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Model":
        header, tensors = load_tensors(path, KIND, FORMAT_VERSION)
        state = header["state"] | {key: tensor.to(device) for key, tensor in tensors.items()}

        def part(name: str) -> Mapping[str, Any]:
            return {k.partition(".")[2]: v for k, v in state.items() if k.partition(".")[0] == name}

        method = header["method"]
        adapter = adapter_class(method)(**checked_settings(method, header["settings"]))
        adapter.load_state(part("adapter"))
        if novelty := Novelty() if part("novelty") else None:
            novelty.load_state(part("novelty"))
        design = header["vision"]["encoder_adapter"]
        inner = design and EncoderAdapter.restore(design, part("encoder_adapter"))
        vision = Vision(**header["vision"] | {"encoder_adapter": inner})
        acceptance = Acceptance(**header["acceptance"])
        return cls(
            method, adapter, novelty, acceptance, header["classes"], header["width"], vision, device
        )
