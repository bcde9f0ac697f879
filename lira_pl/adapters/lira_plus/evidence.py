"""The three streams of lira-plus, and the description of a task that sets their weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from lira_pl.adapters.base import Fitted, learned, part, parts
from lira_pl.adapters.fitted import Parts
from lira_pl.adapters.lira_plus.census import Census
from lira_pl.adapters.lira_plus.images import USUAL_SIGNAL, ImageEvidence
from lira_pl.adapters.lira_plus.names import NameEvidence
from lira_pl.adapters.task import Features, FeatureSet, Task

# The largest of the calibration tasks. No weight is extrapolated beyond them.
_MOST_SHOTS, _MOST_CLASSES, _MOST_SETS = 32, 100, 8

DISTANCES = "distances"


@dataclass(eq=False)
class TaskEvidence(Fitted):
    names: NameEvidence = part(NameEvidence)
    images: Parts[ImageEvidence] = parts(ImageEvidence)
    name_share: Tensor = learned()  # C: 1 − the images' shrinkage factor, as a mean over the sets.
    descriptors: dict[str, float] = learned()

    STREAMS: ClassVar = ("zero_shot", "names", "images")
    DESCRIPTORS: ClassVar = (
        *("constant", "log_shots", "log_classes", "few_classes", "few_images"),
        *("empty_classes", "unevenness", "zero_shot_nll", "log_signal", "log_sets"),
    )

    def fit(self, task: Task, sets: Sequence[FeatureSet], locate: bool = False) -> None:
        census = Census.of(task)
        self.names.fit(task, census)
        for name in sets:
            self.images.add(name).fit(task.support[name], census, len(sets), locate)
        trust = torch.stack([one.trust for _, one in self.images.items()])
        self.name_share = 1 - trust.mean(0)
        self.descriptors = self._describe(census)

    @property
    def sets(self) -> list[FeatureSet]:
        return self.images.names

    def streams(self, queries: Features, locate: bool = False) -> dict[str, Tensor]:
        """Each is parts × Q × C, to be summed. The images have one part for each feature set.

        With `locate`, as in `fit`, the same pass gives the queries' `DISTANCES` to the classes.
        """
        zero_shot = self.names.zero_shot(queries["original"])
        images, distances = [], []
        for name, one in self.images.items():
            points = one.standardised(queries[name])
            images.append(one(points))
            distances += [one.distances(points)] if locate else []
        return {
            "zero_shot": zero_shot[None],
            "names": (self.name_share * self.names.likelihoods(zero_shot))[None],
            "images": torch.stack(images) / len(self.sets),
        } | ({DISTANCES: torch.stack(distances).mean(0)} if locate else {})

    def _describe(self, census: Census) -> dict[str, float]:
        """Each descriptor but the first is near 0 for an ordinary task."""
        classes, seen = len(census.counts), census.counts[census.seen]
        log_shots = min(float(seen.log().sum()) / max(len(seen), 1), math.log(_MOST_SHOTS))
        signal = sum(one.signal for _, one in self.images.items()) / len(self.sets)
        return {
            "constant": 1.0,
            "log_shots": (log_shots - math.log(4)) / 2,
            "log_classes": math.log(min(classes, _MOST_CLASSES) / 8),
            "few_classes": 3 / classes - 0.5,
            "few_images": 3 / max(census.images, 2),
            "empty_classes": 1 - len(seen) / classes,
            "unevenness": float(self.name_share.max() - self.name_share.min()),
            "zero_shot_nll": math.log((1 + self.names.nll) / 2),
            "log_signal": math.log(signal / USUAL_SIGNAL),
            "log_sets": math.log(min(len(self.sets), _MOST_SETS)) / 2,
        }
