"""A fitted classifier: from features to probabilities and decisions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Adapter, Features
from lira_pl.adapters.task import in_batches, moved, take
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.decisions.decide import DECISIONS, decide
from lira_pl.classifier.decisions.first_novelty import NoveltyV1
from lira_pl.classifier.decisions.novelty import Novelty
from lira_pl.classifier.decisions.reference import Reference
from lira_pl.classifier.decisions.sets import SetEvidence, SetRule
from lira_pl.classifier.memory import PileMemory
from lira_pl.classifier.scorecard import Scorecard
from lira_pl.classifier.stage import FirstStage
from lira_pl.classifier.texture import Texture
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.errors import LiraError, listed
from lira_pl.sources.origin import FeatureOrigin

Decision = Literal["accept", "unsure", "unknown", "unreadable", "labelled"]
Scores = tuple[Tensor, Tensor | None]  # Q × C logits, and Q novelties if the classifier has any.


class Prediction(NamedTuple):
    """An unreadable image has only its path, its decision and the reason."""

    path: str
    predicted: Any
    confidence: float | None
    novelty: float | None  # Larger is less like any class. Zero-shot has none.
    decision: Decision
    top: list[tuple[Any, float]] | None = None  # The likeliest classes, if they were asked for.
    reason: str | None = None
    columns: Mapping[str, str] = {}
    prediction_set: list[Any] | None = None  # Likeliest first, if a coverage was asked for.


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
    texture: Texture = field(default_factory=Texture)  # Of the features that it was fitted on.
    memory: PileMemory | None = None  # Of a sorted pile. It needs a `Novelty`.
    class_counts: list[int] | None = None  # Of the support images. Older files lack it,
    validated: Scorecard | None = None  # the results on the validation images,
    reference: Reference | None = None  # what the promise was made for,
    set_evidence: SetEvidence | None = None  # and what prediction sets need.
    # For a labelling that starts from this classifier: its prompts, and `Examples.packed`.
    templates: list[str] | None = None
    own_sentences: dict[str, list[str]] = field(default_factory=dict)
    examples: dict[str, Tensor] = field(default_factory=dict)
    stage: FirstStage | None = None  # Answers for the easy images, from the cheapest encoder.
    set_rule: SetRule | None = None  # Only while sets are asked for. It is not stored.

    def with_sets(self, coverage: float) -> "Model":
        """The same classifier, whose predictions have sets."""
        return replace(self, set_rule=SetRule(self.set_evidence, self.classes, coverage))

    @property
    def promise(self) -> str:
        blind = "" if self.novelty else "\nWith names alone, no image is ever found unknown."
        return f"{self.acceptance}{blind}"

    def scores(self, features: Features) -> Scores:
        """The logits and novelties of one row or more, on the model's device.

        Unless the first stage `sends_on` a row, the sets of the other encoders may be NaN in it.
        """
        logits, novelties = zip(*map(self._scores, self._batches(features)), strict=True)
        return torch.cat(logits), torch.cat(novelties) if self.novelty else None

    def sends_on(self, features: Features) -> Tensor:
        """Marks the rows that need every encoder. It reads only the first stage's sets."""
        if not (stage := self.stage):
            return torch.ones(len(features["original"]), dtype=torch.bool)
        return torch.cat([stage(batch).is_sent_on for batch in self._batches(features)]).cpu()

    def probabilities(self, features: Features) -> Iterator[Tensor]:
        # The novelty score takes time, and only a memory reads it.
        model = self if self.memory else replace(self, novelty=None)
        return (model._scores(one)[0].double().softmax(1).cpu() for one in self._batches(features))

    def judge(
        self, features: Features, names: Sequence[str], top_k: int | None = None
    ) -> Iterator[Prediction]:
        """A prediction for each row, which has its name as its path."""
        paths, batches = iter(names), self._batches(features)
        return chain.from_iterable(self._judge(batch, paths, top_k) for batch in batches)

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
        try:
            extractor = FeatureExtractor(name, cache, device, precision, self.encoder_adapter)
        except LiraError as error:
            if backbone:
                raise
            raise LiraError(
                f"The classifier needs its backbone, {self.origin.backbone}. If that is a folder, "
                f"say where it is now with --backbone, or with `backbone` in Python.\n{error}"
            ) from error
        self.origin.require_same(name, FeatureOrigin.of(extractor, self.origin.pixels))
        return extractor

    def check_widths(self, widths: Mapping[str, int]) -> None:
        """Refuse features whose sets, of these widths, are not the ones that it reads."""
        backbone = self.origin.backbone or "which it does not name"
        for name, width in self.widths.items():
            if widths.get(name, width) != width:
                raise LiraError(
                    f"The features are {widths[name]} wide, and the classifier's are {width}. "
                    f"Encode with its backbone, {backbone}."
                )
        if missing := [name for name in self.widths if name not in widths]:
            maker = "encoder adapter" if "adapted" in missing else f"backbone, {backbone}"
            raise LiraError(
                f"This classifier also needs the feature sets {listed(missing)}. Give it images, "
                f"or a bank that was embedded with its {maker}."
            )

    def _judge(
        self, batch: Features, paths: Iterator[str], top_k: int | None
    ) -> Iterator[Prediction]:
        """Column by column, since Python's work on each row would cost more than the adapter's."""
        logits, novelty = self._scores(batch)
        chances, labels = logits.double().softmax(1).topk(min(top_k or 1, len(self.classes)))
        nothing = [None] * len(chances)
        scores: Sequence[Any] = nothing if novelty is None else novelty.tolist()
        tops: Sequence[Any] = nothing
        decided = decide(
            chances[:, 0], past_limit(novelty, self.novelty), self.acceptance.threshold
        )
        decisions = np.array(DECISIONS, object)[decided.cpu().numpy()]
        classes = np.array(self.classes, object)[labels.cpu().numpy()]
        if top_k:
            rows = zip(classes.tolist(), chances.tolist(), strict=True)
            tops = [list(zip(*row, strict=True)) for row in rows]
        columns = classes[:, 0], chances[:, 0].tolist(), scores, decisions.tolist(), tops
        judged = map(Prediction, islice(paths, len(chances)), *columns)
        if not self.set_rule:
            return judged
        order, names = logits.cpu().argsort(dim=1, descending=True), np.array(self.classes, object)
        sets = zip(judged, order.numpy(), self.set_rule(logits).numpy(), strict=True)
        return (one._replace(prediction_set=[*names[at[is_in[at]]]]) for one, at, is_in in sets)

    def _batches(self, features: Features) -> Iterator[Features]:
        self.check_widths({name: rows.shape[1] for name, rows in features.items()})
        read = {name: features[name] for name in self.widths}
        return (moved(batch, self.device) for batch in in_batches(read))

    @torch.no_grad()
    def _scores(self, batch: Features) -> Scores:
        if not self.stage:
            return self._full_scores(batch)
        # In another batch, rounding may send on a row that was settled when it was encoded.
        is_settled = torch.stack([rows[:, 0] for rows in batch.values()]).isnan().any(0)
        draft = self.stage(batch)
        draft = draft._replace(trust=draft.trust.masked_fill(is_settled, 1))
        logits, novelty = torch.zeros_like(draft.logits), torch.zeros_like(draft.novelty)
        if (rows := draft.is_sent_on).any():
            full = self._full_scores(take(batch, rows))
            logits[rows], novelty[rows] = full[0].float(), 0 if full[1] is None else full[1]
        return draft.completed(logits, novelty if self.novelty else None)

    def _full_scores(self, batch: Features) -> Scores:
        logits = self.adapter.checked_logits(batch, len(self.classes))
        return completed(logits, batch, self.novelty, self.memory)


def completed(
    logits: Tensor, batch: Features, novelty: Novelty | NoveltyV1 | None, memory: PileMemory | None
) -> Scores:
    """From an adapter's logits to the classifier's scores, for `Model` and its export alike."""
    if novelty is None:
        return logits, None
    scores = logits, novelty.score(batch)
    return scores if memory is None else memory(batch, *scores)


def past_limit(scores: Tensor | None, novelty: Novelty | NoveltyV1 | None) -> Tensor | None:
    """Novelties of which those above 0 are unknown. Version 1 has a limit of its own."""
    return None if scores is None or novelty is None else scores.double() - novelty.threshold
