"""Some of a sorted pile's images, as features, so that a later labelling can rehearse them."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters.task import Features, concatenated, take

NO_CLASS = -1

_LEVELS = 255  # A byte for each value, which errs by under 1% of that dimension's deviation.
_LEAST_RANGE = 1e-12  # Keeps a constant dimension finite.
_COLUMNS = ("labels", "confidence", "groups", "ages")


class Examples(NamedTuple):
    """Images with their classes, a row each. In a file, the most instructive come first."""

    features: Features
    labels: Tensor  # A class's index, or NO_CLASS.
    confidence: Tensor  # In that label.
    groups: Tensor  # Related images share a number.
    ages: Tensor  # How many labellings ago each was sorted.

    def take(self, rows: Tensor) -> "Examples":
        return Examples(take(self.features, rows), *(column[rows] for column in self[1:]))

    def joined(self, others: "Examples") -> "Examples":
        features = concatenated(self.features, others.features)
        apart = others._replace(groups=others.groups + self.groups.max() + 1)
        return Examples(features, *map(torch.cat, zip(self[1:], apart[1:], strict=True)))

    def packed(self) -> dict[str, Tensor]:
        state = {name: getattr(self, name) for name in _COLUMNS}
        for name, values in self.features.items():
            low, high = values.float().aminmax(dim=0)
            step = (high - low).clamp(min=_LEAST_RANGE) / _LEVELS
            state[f"levels.{name}"] = ((values - low) / step).round().to(torch.uint8)
            state[f"scale.{name}"] = torch.stack([low, step])
        return state

    @classmethod
    def unpacked(cls, state: Mapping[str, Tensor]) -> "Examples":
        sets = [key.removeprefix("levels.") for key in state if key.startswith("levels.")]
        features = {}
        for name in sets:
            low, step = state[f"scale.{name}"].cpu()
            features[name] = low + step * state[f"levels.{name}"].cpu()
        return cls(features, *(state[name].cpu() for name in _COLUMNS))
