"""Everything that an adapter may see."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.algebra import class_means, unit
from lira_pl.adapters.folds import held_out_groups, held_out_images
from lira_pl.errors import LiraError, listed

if TYPE_CHECKING:
    from lira_pl.encoders.towers import Towers
    from lira_pl.images.picture import Picture

# The name of a feature set. "original" is aligned with the text, "adapted" comes from an encoder
# adapter, and a backbone may add others of any width.
FeatureSet = str
Features = Mapping[FeatureSet, Tensor]

PIXELS = "pixels"  # Queries have these too, for a method that trains through the image tower.
QUERIES_PER_BATCH = 1024  # Enough for fast products, while their scores stay a few megabytes.
_LEAST_NORM = 1e-12  # torch cannot normalise a shorter vector.


def require_sets(features: Features, wanted: Iterable[FeatureSet], reader: str) -> None:
    if missing := [name for name in wanted if name not in features]:
        remedy = "an --encoder-adapter" if missing == ["adapted"] else "a backbone that has them"
        raise LiraError(
            f"{reader} reads the {listed(missing)} features, and these images have only "
            f"{listed(features)}. Encode them with {remedy}."
        )


def further_sets(features: Features) -> list[FeatureSet]:
    """The sets that the backbone gives beside its own final features."""
    return sorted({*features} - {"original", "adapted"})


def take(features: Features, rows: Tensor | slice) -> Features:
    return {name: values[rows] for name, values in features.items()}


def concatenated(first: Features, *others: Features) -> Features:
    """The rows of each in turn, in the sets that all of them have."""
    if not others:
        return first
    shared = [name for name in first if all(name in one for one in others)]
    return {name: torch.cat([one[name] for one in (first, *others)]) for name in shared}


def side_by_side(features: Features, sets: Iterable[FeatureSet]) -> Tensor:
    """One long row for each image: its unit vectors in these sets."""
    return torch.cat([unit(features[name]) for name in sets], 1)


def first_views(features: Features) -> Features:
    """N × views × D as N × D."""
    return {name: views[:, 0] for name, views in features.items()}


def moved(features: Features, device: torch.device | str) -> Features:
    return {name: values.to(device) for name, values in features.items()}


def copied(features: Features) -> Features:
    return {name: values.clone() for name, values in features.items()}


def in_batches(features: Features, size: int = QUERIES_PER_BATCH) -> Iterator[Features]:
    for start in range(0, len(next(iter(features.values()))), size):
        yield take(features, slice(start, start + size))


def with_views(features: Tensor) -> Tensor:
    """Rows × D as rows × 1 × D."""
    return features if features.ndim == 3 else features[:, None]


def checked_features(values: np.ndarray, name: str, dimensions: tuple[int, ...]) -> Tensor:
    """A user's features as float32, if they are all vectors with a direction."""
    if values.dtype.kind != "f" or values.ndim not in dimensions or not values.size:
        wanted = " or ".join(map(str, dimensions))
        raise LiraError(
            f"{name} must be floats with {wanted} dimensions, not {values.dtype} of shape "
            f"{[*values.shape]}."
        )
    features = torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
    norms = torch.linalg.vector_norm(features, dim=-1)
    faults = {"NaN or infinity": ~norms.isfinite(), "a zero vector": norms < _LEAST_NORM}
    for what, wrong in faults.items():
        if wrong.any():
            row = int(wrong.nonzero()[0, 0])
            raise LiraError(f"{name} holds {what}, first in row {row}. Remove or encode it again.")
    return features


@dataclass(frozen=True)
class RawInputs:
    """What a task's features were made from. Nothing is loaded until it is used."""

    towers: "Towers"
    class_names: Sequence[str]
    template: str
    pictures: "Sequence[Picture]" = ()  # One for each support image, unless they are a bank's.
    new_class_names: Sequence[str] = ()  # Only `for_new_classes` is given them.

    def take(self, rows: Tensor) -> "RawInputs":
        if not self.pictures:
            return self
        kept = torch.arange(len(self.pictures))[rows.cpu()].tolist()
        return replace(self, pictures=[self.pictures[row] for row in kept])


@dataclass(frozen=True)
class Task:
    """A few-shot task with C classes and N support images."""

    support: Features  # N × views × D, as the encoder gave them.
    labels: Tensor  # N
    text: Tensor  # C × templates × D, as the encoder gave them.
    logit_scale: float
    generator: torch.Generator  # On the CPU. The only source of randomness.
    validation: tuple[Features, Tensor] | None = None  # M × D and M, only when tuning is on.
    raw_prototypes: bool = False  # Average the templates without normalising them, as CLAP does.
    groups: Tensor | None = None  # N. Near-copies of one image share a number.
    unlabelled: Features | None = None  # M × D: images of these classes that have no label.
    raw: RawInputs | None = None  # None, if it is not known which backbone made the features.

    @classmethod
    def build(
        cls,
        support: Features,
        labels: Tensor | np.ndarray,
        text: Tensor,
        logit_scale: float,
        *,
        seed: int = 0,
        raw_prototypes: bool = False,
        groups: Tensor | np.ndarray | None = None,
        validation: tuple[Features, Tensor] | None = None,
        unlabelled: Features | None = None,
        raw: RawInputs | None = None,
        device: torch.device | str = "cpu",
    ) -> "Task":
        """A checked task with a fresh generator. Views and templates may each be left out."""
        labels, text = torch.as_tensor(labels, dtype=torch.long), with_views(text)
        require_sets(support, ["original"], "Every task")
        if (width := support["original"].shape[-1]) != text.shape[2]:
            raise LiraError(
                f"The image features are {width} wide, and the text features {text.shape[2]}. "
                "Encode both with one backbone."
            )
        sizes = {len(rows) for rows in (labels, groups, *support.values()) if rows is not None}
        if len(sizes) > 1 or not ((labels >= 0) & (labels < len(text))).all():
            raise LiraError(f"Each support image needs one label, from 0 to {len(text) - 1}.")
        if unlabelled is not None:
            unlabelled = first_views({name: with_views(x) for name, x in unlabelled.items()})
        return cls(
            {name: with_views(values) for name, values in support.items()},
            labels,
            text,
            logit_scale,
            torch.Generator().manual_seed(seed),
            validation,
            raw_prototypes,
            None if groups is None else torch.as_tensor(groups, dtype=torch.long),
            unlabelled,
            raw,
        ).to(device)

    def outline(self) -> dict[str, Any]:
        """The task's sizes, as plain values."""
        return {
            "counts": self.counts.tolist(),
            "support": {name: [*values.shape] for name, values in self.support.items()},
            "text": [*self.text.shape],
            "unlabelled": self.unlabelled and {n: [*x.shape] for n, x in self.unlabelled.items()},
        }

    @classmethod
    def stand_in(cls, outline: Mapping[str, Any]) -> "Task":
        """A task of random features with the sizes of `outline`."""
        generator = torch.Generator().manual_seed(0)

        def noise(shapes: Mapping[str, list[int]]) -> Features:
            return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}

        labels = torch.repeat_interleave(torch.tensor(outline["counts"]))
        text = torch.randn(outline["text"], generator=generator)
        unlabelled = outline["unlabelled"] and noise(outline["unlabelled"])
        return cls.build(noise(outline["support"]), labels, text, 1.0, unlabelled=unlabelled)

    @property
    def seed(self) -> int:
        return self.generator.initial_seed()

    @property
    def classes(self) -> int:
        return len(self.text)

    @cached_property
    def counts(self) -> Tensor:
        return self.labels.bincount(minlength=self.classes)

    @property
    def shots(self) -> float:
        """K, the mean number of support images a class."""
        return len(self.labels) / self.classes

    @cached_property
    def prototypes(self) -> Tensor:
        """C × D. They keep the text encoder's norm, which sets the step size of trained heads."""
        if self.raw_prototypes:
            return self.text.mean(1)
        return unit(unit(self.text).mean(1)) * self.text.norm(dim=2).mean(1, keepdim=True)

    @property
    def has_unlabelled(self) -> bool:
        return any(len(values) for values in (self.unlabelled or {}).values())

    @property
    def as_queries(self) -> Features:
        """The support images in the form of queries: the first view of each."""
        return first_views(self.support)

    def rows(self, features: FeatureSet = "original") -> tuple[Tensor, Tensor]:
        """Every view as a normalised row, and its label."""
        views = self.support[features]
        return unit(views).flatten(0, 1), self.labels.repeat_interleave(views.shape[1])

    def keys(self, features: FeatureSet = "original") -> Tensor:
        """N × D: the normalised mean of each image's views."""
        return unit(self.support[features].mean(1))

    def require_text_width(self, features: FeatureSet, reader: str) -> None:
        """For a method that compares a feature set with the text, channel by channel."""
        if (width := self.support[features].shape[2]) != self.text.shape[2]:
            raise LiraError(
                f"{reader} compares its features with the text, which is {self.text.shape[2]} "
                f"wide, and the {features} features are {width} wide. Use features=original."
            )

    def class_means(self, values: Tensor) -> Tensor:
        """The mean over each class, of one row an image. It is zero for an empty class."""
        return class_means(values, self.labels, self.classes)

    def to(self, device: torch.device | str) -> "Task":
        return self._with_each_tensor(lambda values: values.to(device))

    def clone(self) -> "Task":
        return self._with_each_tensor(torch.clone)

    def _with_each_tensor(self, change: Callable[[Tensor], Tensor]) -> "Task":
        def changed(features: Features) -> Features:
            return {name: change(values) for name, values in features.items()}

        validation = self.validation
        return replace(
            self,
            support=changed(self.support),
            labels=change(self.labels),
            text=change(self.text),
            validation=validation and (changed(validation[0]), change(validation[1])),
            groups=None if self.groups is None else change(self.groups),
            unlabelled=self.unlabelled and changed(self.unlabelled),
        )

    def subset(self, rows: Tensor) -> "Task":
        groups = None if self.groups is None else self.groups[rows]
        support, raw = take(self.support, rows), self.raw and self.raw.take(rows)
        return replace(self, support=support, labels=self.labels[rows], groups=groups, raw=raw)

    def folds(self, count: int) -> Iterator[tuple["Task", Tensor]]:
        """Class-balanced cross-validation: yield a smaller task and the rows held out of it.

        A group stays in one fold, and a class's only image or group is never held out.
        """
        if self.groups is None:
            masks = held_out_images(self.labels, count)
        else:
            masks = held_out_groups(self.labels, self.groups, count)
        for held_out in masks:
            if held_out.any():
                yield self.subset(~held_out), held_out.nonzero()[:, 0]
