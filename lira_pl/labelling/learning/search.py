"""Looking for the images of a small class, which the pile's accuracy hardly notices.

The images that are not sorted into a class are ranked by how nearly they were. An answered image is
scored without its own answer, so it keeps its place. The class has been searched once a person has
turned down every image at the head of that ranking.
"""

import math
from itertools import chain, zip_longest
from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.labelling.learning.leads import margin

_SMALL = 0.5  # Of an even share of the pile.
# A class with n labels has a head of depth / (prior + n) images, since the ranking improves with n.
# Several small classes share the work: with k of them, each head is √k times shorter.
_DEPTH, _PRIOR_LABELS = 200, 3


class Search(NamedTuple):
    classes: list[int]  # The small ones that have not been searched yet.
    rows: list[int]  # The images to ask about, the likeliest first, by turns for each class.

    @classmethod
    def of(cls, scores: Tensor, text_logits: Tensor, outcomes: Tensor, askable: Tensor) -> "Search":
        """Each argument has a row for each image of the pile. `outcomes` is how it is sorted."""
        classes = text_logits.shape[1]
        sizes = outcomes[outcomes >= 0].bincount(minlength=classes)[:classes]
        small = (sizes < _SMALL * sizes.sum().clamp(min=1) / classes).nonzero()[:, 0].tolist()
        names, heads = text_logits - text_logits.mean(0), {}
        for label in small:
            members, wanted = outcomes == label, torch.full_like(outcomes, label)
            labels = int((members & ~askable).sum())
            # The name is all that there is to go by at first, and counts for less with each label.
            by_name = _standardised(margin(names, wanted)) / (1 + labels)
            nearness = _standardised(margin(scores, wanted)) + by_name
            depth = math.ceil(_DEPTH / (_PRIOR_LABELS + labels) / math.sqrt(len(small)))
            head = nearness.masked_fill(members, -math.inf).topk(min(depth, len(members))).indices
            head = head[~members[head]]
            if askable[head].any():
                heads[label] = head[askable[head]].tolist()
        by_turns = chain.from_iterable(zip_longest(*heads.values()))
        return cls(list(heads), [row for row in by_turns if row is not None])


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + 1e-6)
