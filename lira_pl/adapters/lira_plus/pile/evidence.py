"""What a pile says of an image: three streams, and the description that sets their weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.adapters.algebra import centred
from lira_pl.adapters.base import Fitted, learned, part
from lira_pl.adapters.lira_plus.pile.graph import Graph, sample_rows
from lira_pl.adapters.lira_plus.pile.neighbours import nearest, without_copies
from lira_pl.adapters.lira_plus.pile.projection import Projection
from lira_pl.adapters.lira_plus.pile.shares import evening_bias
from lira_pl.adapters.task import QUERIES_PER_BATCH, Features, Task, take

_HALF_TRUSTED = 8  # The trust in a pile of M images and C classes is M / (M + 8·C).
_OWN_SAY = 0.15  # An image's vote is 0.15·its own probabilities + 0.85·its neighbours'.
_LEAST_VOTE = 0.02  # Additive smoothing: a vote p scores log(p + 0.02 / C).
_DRAFT_OWN, _DRAFT_SPREAD = 0.5, 1.3  # At full trust, a draft is 0.5·logits + 1.3·log vote.
# For a class with s times an even share of the pile, an image's own probability has the weight
# max(0.15 / (0.15 + s), _OWN_SAY), because a class that the pile lacks has no neighbours.
_SCARCE = 0.15
_SHARE_PRIOR = 0.3  # Additive smoothing: a share s scores log(s + 0.3 + C / M).
_MOST_SHOTS, _MOST_CLASSES = 16, 40  # Of the calibration tasks. No weight is extrapolated.

DESCRIPTORS = (
    *("constant", "log_shots", "no_images", "log_classes"),
    *("small_pile", "agreement", "confidence"),
)


@dataclass(eq=False)
class PileEvidence(Fitted):
    projection: Projection = part(Projection)
    anchors: Tensor = learned()  # A × components: images of the pile, and then the labelled ones.
    votes: Tensor = learned()  # A × C: their probabilities.
    own_say: Tensor = learned()  # C: the weight of an image's own probability in its vote.
    evening: Tensor = learned()  # C: the bias that balances the classes.
    shares: Tensor = learned()  # C: the log prior that the pile suggests.
    trust: float = learned()  # From 0 for an empty pile to 1 for a large one.
    descriptors: dict[str, float] = learned()

    def fit(self, task: Task, pile: Features, score: Callable[[Features], Tensor]) -> None:
        """`score` gives the logits of a classifier that has seen only the labelled images."""
        graph = Graph.of(pile)
        images, classes = len(graph.rows), task.classes
        self.projection.load_state(graph.projection.state())
        self.trust = images / (images + _HALF_TRUSTED * classes)

        logits = torch.cat(
            [score(take(pile, rows)) for rows in graph.rows.split(QUERIES_PER_BATCH)]
        )
        own = logits.softmax(1)
        spread = _log_vote(graph.spread(own).lerp(own, _OWN_SAY))
        draft = logits.lerp(_DRAFT_OWN * logits + _DRAFT_SPREAD * spread, self.trust)
        self.evening = evening_bias(draft)
        self.anchors, self.votes = graph.anchors.clone(), (draft + self.evening).softmax(1)

        # Both are 1 for a class with an even share.
        expected = self.votes.mean(0) * classes
        chosen = self.votes.argmax(1).bincount(minlength=classes) * classes / images
        self.shares = centred((expected + _SHARE_PRIOR + classes / images).log())
        self.own_say = (_SCARCE / (_SCARCE + chosen)).clamp(min=_OWN_SAY)

        self.descriptors = {  # Each is near 0 for an ordinary task.
            "constant": 1.0,
            "log_shots": float(((task.counts.clamp(max=_MOST_SHOTS) + 1) / 5).log().mean()),
            "no_images": float((task.counts == 0).float().mean()),
            "log_classes": math.log(min(classes, _MOST_CLASSES) / 8),
            "small_pile": 1 - self.trust,
            "agreement": float((spread.argmax(1) == own.argmax(1)).float().mean()) - 0.85,
            "confidence": float(own.amax(1).mean()) - 0.75,
        }
        if len(task.labels):
            self._add_labelled(task)

    def streams(self, queries: Features, logits: Tensor) -> dict[str, Tensor]:
        """Each is Q × C, as are the queries' own `logits`."""
        own = logits.softmax(1)
        vote = nearest(self.projection(queries), self.anchors).mean(self.votes, otherwise=own)
        kept = self.own_say * own
        return {
            "neighbours": _log_vote(kept + (1 - kept.sum(1, keepdim=True)) * vote),
            "evening": self.evening.expand_as(logits),
            "shares": self.shares.expand_as(logits),
        }

    def _add_labelled(self, task: Task) -> None:
        """They are the only true neighbours of a later image whose class the pile lacks."""
        rows = sample_rows(task.labels)
        points = self.projection(take(task.as_queries, rows))
        distinct = without_copies(points)
        self.anchors = torch.cat([self.anchors, points[distinct]])
        self.votes = torch.cat([self.votes, F.one_hot(task.labels[rows[distinct]], task.classes)])


def _log_vote(probabilities: Tensor) -> Tensor:
    return centred((probabilities + _LEAST_VOTE / probabilities.shape[1]).log())
