"""The base class of methods that train through the backbone, as prompt learners and LoRA do."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Scorer, global_generators_from, learned
from lira_pl.adapters.task import PIXELS, Features, RawInputs, Task, take
from lira_pl.adapters.trainable import DivisibleBatch, TrainableAdapter
from lira_pl.errors import LiraError
from lira_pl.images.views import View

if TYPE_CHECKING:
    from lira_pl.encoders.towers import Towers

_MOST_VIEWS = 2**31  # Each number stands for another random crop.


@dataclass(eq=False, repr=False)
class TowerAdapter(TrainableAdapter):
    """Create the parameters in `prepare`, and write `encode_classes`, `encode_images` or both.

    They run `self.towers`, whose weights are frozen and are never saved. A method that is left out
    stands for a frozen tower, whose features come from the cache.
    """

    smallest_crop: ClassVar[float] = 0.08  # The share of an image's area, in training.
    drops_short_batch: ClassVar[bool] = False

    _towers = None  # type: Towers | None
    _is_stale = False  # Whether the parameters may have changed since `class_weights` was made.

    batch_size: PositiveInt = 32

    class_names: list[str] = learned()
    template: str = learned()  # The dataset's first, such as "a photo of a {}."
    logit_scale: float = learned()
    class_weights: Tensor = learned()  # Kept, so that scoring needs no text tower.
    scheduled_epochs: int = learned()

    def encode_classes(self, names: Sequence[str]) -> Tensor:
        """names × D features. Base-to-new also gives it names that it was not trained on."""
        raise NotImplementedError

    def encode_images(self, pixels: Tensor) -> Tensor:
        """N × H × W × 3 bytes to N × D features."""
        raise NotImplementedError

    def logits(self, queries: Features) -> Tensor:
        if self.reads_pixels() and PIXELS not in queries:
            raise LiraError(
                f"{type(self).__name__} changes the image tower, so it cannot score features. "
                f"Give the Trainer a FewShotDataModule, or add {PIXELS!r} to the queries."
            )
        images = self.encode_images(queries[PIXELS]) if self.reads_pixels() else queries["original"]
        weights = self.class_features()
        with torch.autocast(images.device.type, enabled=False):  # The scale magnifies rounding.
            return self.logit_scale * unit(images.float()) @ weights.T

    def class_features(self) -> Tensor:
        """C × D, normalised. In training they have gradients, and otherwise they are kept."""
        if self.training and self._writes("encode_classes"):
            self._is_stale = True
            return self._encoded_classes()
        self._refresh()
        return self.class_weights

    @property
    def towers(self) -> "Towers":
        if self._towers is None:
            raise LiraError(
                f"{type(self).__name__} runs the backbone in order to score, and no file holds "
                "that. Score it under a Trainer, with a FewShotDataModule."
            )
        return self._towers.on(self.class_weights.device)

    def attach(self, towers: "Towers | None") -> None:
        """Lend it the towers, as after loading a checkpoint, or take them away."""
        if not towers:
            self._refresh()  # It is the last chance.
        self._towers, self._is_stale = towers, towers is not None

    @classmethod
    def reads_pixels(cls) -> bool:
        return cls._writes("encode_images")

    @classmethod
    def require_raw_inputs(cls, data: str, raw: RawInputs | None) -> None:
        if cls.reads_pixels() and not (raw and raw.pictures):
            raise LiraError(
                f"{cls.__name__} trains through the image tower, and {data} holds only features. "
                "A bank has no pixels, so give the images."
            )
        if not raw:
            raise LiraError(
                f"{cls.__name__} trains through the backbone, and {data} holds only features, "
                "with no pixels and no backbone's name. Give the images, or a bank that "
                "`lira embed` made."
            )

    @classmethod
    def seeded(cls, seed: int) -> AbstractContextManager[None]:
        return global_generators_from(seed)

    def steps_per_epoch(self, task: Task) -> int:
        whole, rest = divmod(len(task.labels), self.batch_size)
        return max(1, whole + (rest > 0 and not self.drops_short_batch))

    def training_batches(self, task: Task) -> Iterable[Any]:
        """Each image once, as a fresh random crop, or else as one of its cached views."""
        return _ShuffledSupport(self, task)

    def held_out_queries(self, task: Task, rows: Tensor) -> Iterator[Features]:
        for batch in rows.split(self.batch_size):
            yield self._with_pixels(take(task.as_queries, batch), task, batch.tolist())

    def for_new_classes(self, task: Task, text: Tensor) -> Scorer:
        """The same trained parameters, with the new names."""
        other = deepcopy(self)
        other._take_classes(_raw(task).new_class_names, replace(task, text=text))
        return other

    @property
    def settings_in_use(self) -> dict[str, Any]:
        return self.settings | ({"epochs": self.scheduled_epochs} if self.is_fitted else {})

    def _set_up(self, task: Task) -> None:
        self.require_raw_inputs("the support set", task.raw)
        self.training = True  # A Trainer's test has put even a blank adapter in evaluation mode.
        self._towers, self.template = _raw(task).towers, _raw(task).template
        self.logit_scale, self.scheduled_epochs = task.logit_scale, self.epochs_for(task)
        self._take_classes(_raw(task).class_names, task)
        self.prepare(task)
        self.towers.require_untouched_by(self)

    def _before_step(self) -> None:
        self._is_stale = True  # A `loss` need not go through `class_features`.

    def _take_classes(self, names: Sequence[str], task: Task) -> None:
        self.class_names = [name.replace("_", " ") for name in names]
        self.class_weights, self._is_stale = unit(task.prototypes), True

    def _with_pixels(
        self, queries: Features, task: Task, rows: list[int], views: list[View] | None = None
    ) -> Features:
        if not self.reads_pixels():
            return queries
        pictures = [_raw(task).pictures[row] for row in rows]
        return {**queries, PIXELS: self.towers.pixels(pictures, views)}

    def _encoded_classes(self) -> Tensor:
        features, wanted = self.encode_classes(self.class_names), self.class_weights.shape
        if features.shape != wanted:
            raise LiraError(
                f"{type(self).__name__}.encode_classes gave the shape {[*features.shape]}, for "
                f"{wanted[0]} names and features that are {wanted[1]} wide. Check its code, and "
                f"that {self.towers.backbone} made these features."
            )
        return unit(features.float())

    def _refresh(self) -> None:
        """Encode the classes again, in float32 and without dropout, if a step has been taken."""
        if not (self._is_stale and self._writes("encode_classes")):
            return
        modes = {module: module.training for module in self.modules()}
        self._enter_evaluation_mode()
        unrounded = torch.autocast(self.class_weights.device.type, enabled=False)
        with torch.inference_mode(False), torch.no_grad(), unrounded:
            self.class_weights, self._is_stale = self._encoded_classes(), False
        for module, mode in modes.items():
            module.training = mode

    @classmethod
    def _writes(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(TowerAdapter, method)

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        if self.is_fitted:
            self._refresh()
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _build_networks(self, task: Task) -> None:
        raise LiraError(
            f"A file cannot hold the layers that {type(self).__name__}.prepare creates. Define "
            "their classes in the adapter's own file, or create them in `__post_init__`."
        )


def _raw(task: Task) -> RawInputs:
    assert task.raw
    return task.raw


class _ShuffledSupport:
    def __init__(self, adapter: TowerAdapter, task: Task):
        self.adapter, self.task = adapter, task

    def __iter__(self) -> Iterator[DivisibleBatch]:
        count = len(self.task.labels)
        drawn = torch.stack([torch.randperm(count), torch.randint(1, _MOST_VIEWS, (count,))], 1)
        batches = drawn.split(self.adapter.batch_size)[: self.adapter.steps_per_epoch(self.task)]
        return (DivisibleBatch(batch, self._read) for batch in batches)

    def _read(self, drawn: Tensor) -> tuple[Features, Tensor]:
        task, (rows, views) = self.task, drawn.to(self.task.labels.device).T
        features = {name: x[rows, views % x.shape[1]] for name, x in task.support.items()}
        crops = [View(index, self.adapter.smallest_crop) for index in views.tolist()]
        return self.adapter._with_pixels(features, task, rows.tolist(), crops), task.labels[rows]
