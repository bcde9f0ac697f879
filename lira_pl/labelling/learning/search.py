"""Looking for the images of a small class, which the pile's accuracy hardly notices.

The images that are not sorted into a class are ranked by how nearly they were. An answered image is
scored without its own answer, so it keeps its place. The class has been searched once a person has
turned down every image at the head of that ranking.
"""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

_SMALL = 0.5  # Of an even share of the pile.
# A class with n labels has a head of depth / (prior + n) images, since the ranking improves with n.
# With k small classes, each has 2 / (k + 1) of that, so together they take under twice as long.
_DEPTH, _PRIOR_LABELS = 200, 3


class Search(NamedTuple):
    classes: list[int]  # The small ones that have not been searched yet.
    rows: list[int]  # The images to ask about, the likeliest first, by turns for each class.

    @classmethod
    def of(
        cls,
        scores: Tensor,
        text_logits: Tensor,
        outcomes: Tensor,
        askable: Tensor,
        late: Collection[int],
        lent: Tensor,
    ) -> "Search":
        """Each tensor has a row for each image of the pile. `outcomes` is how it is sorted.

        The `late` classes are searched whatever their size, as earlier answers did not test them.
        `lent` is the worth in labels of what an earlier classifier knows of each class.
        """
        classes = text_logits.shape[1]
        sizes = outcomes[outcomes >= 0].bincount(minlength=classes)[:classes]
        is_small = sizes < _SMALL * sizes.sum().clamp(min=1) / classes
        is_small[list(late)] = True
        small = is_small.nonzero()[:, 0]
        if not len(small) or classes == 1:
            return cls([], [])
        members = outcomes[:, None] == small
        labels = (members & ~askable[:, None]).sum(0) + lent[small]
        # The name is all that there is to go by at first, and counts for less with each label.
        by_name = _margins(text_logits - text_logits.mean(0), small) / (1 + labels)
        nearness = (_margins(scores, small) + by_name).masked_fill_(members, -torch.inf)
        depths = (2 * _DEPTH / (_PRIOR_LABELS + labels) / (len(small) + 1)).ceil().long()
        ranked = nearness.topk(min(int(depths.max()), len(nearness)), 0).indices
        is_open = askable[ranked] & ~members.gather(0, ranked)
        is_open &= torch.arange(len(ranked))[:, None] < depths
        return cls(small[is_open.any(0)].tolist(), list(dict.fromkeys(ranked[is_open].tolist())))


def _margins(scores: Tensor, classes: Tensor) -> Tensor:
    """How far each of these classes is above the best of the others, standardised over the pile."""
    best, second = scores.topk(2).values.split(1, 1)
    own = scores[:, classes]
    margins = own - second.where(own == best, best)
    return (margins - margins.mean(0)) / (margins.std(0, correction=0) + 1e-6)
