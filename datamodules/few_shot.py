"""One few-shot episode, as a LightningDataModule."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import torch
from lightning.pytorch import LightningDataModule
from pydantic import PositiveInt
from torch import Tensor

from lira_pl.adapters import Features, Task, TowerAdapter
from lira_pl.adapters.task import PIXELS, QUERIES_PER_BATCH, take
from lira_pl.datamodules.episodes import EpisodeSampler, Unlabelled
from lira_pl.datamodules.query_sets import open_targets
from lira_pl.errors import LiraError, listed
from lira_pl.hardware import adapter_device
from lira_pl.settings.common import Seed, Settings
from lira_pl.settings.experiments import SupportOptions
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.source import Source
from lira_pl.storage.hashing import fingerprint, plain

_MOST_PICTURES = 128  # In a batch with pixels. A tower would take gigabytes for a thousand.


@dataclass(frozen=True, eq=False)
class QueryBatches:
    """Batches of (features by set, labels), in order.

    This is not a DataLoader, because Lightning would pad one with repeated images under DDP.
    """

    features: Features
    labels: Tensor
    batch_size: int
    pixels: Callable[[slice], Tensor] | None = None  # Decodes these rows, if they are needed.

    def __len__(self) -> int:
        return -(-len(self.labels) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Features, Tensor]]:
        for start in range(0, len(self.labels), self.batch_size):
            rows = slice(start, start + self.batch_size)
            pixels = {PIXELS: self.pixels(rows)} if self.pixels else {}
            yield {**take(self.features, rows), **pixels}, self.labels[rows]


class _Choices(Settings):
    shots: PositiveInt
    seed: Seed
    tuning: Literal["none", "validation"]
    unlabelled: Unlabelled
    skip_unreadable: bool
    batch_size: PositiveInt


class FewShotDataModule(LightningDataModule):
    """A support set of `shots` images a class, drawn by `seed`, and the validation and test splits.

    `data` is anything that `lira eval --data` takes, a torchvision or Hugging Face dataset, a
    DataFrame, or what `open_dataset` returns. Each keyword but `batch_size` is a flag of `eval`,
    and None stands for that flag's default. `test_data` is a list of further datasets, each of
    which has a test dataloader after the first. With `base_to_new`, the second has the new classes.
    """

    def __init__(
        self,
        data: Any,
        *,
        shots: int = 4,
        seed: int = 1,
        tuning: Literal["none", "validation"] = "none",
        unlabelled: Unlabelled | None = "none",
        test_data: Any = None,
        base_to_new: bool = False,
        imbalance: float | None = None,
        label_noise: float | None = None,
        skip_unreadable: bool = False,
        batch_size: int = QUERIES_PER_BATCH,
        root: str | os.PathLike | None = None,
        download: bool | None = None,
        backbone: str | os.PathLike | None = None,
        encoder_adapter: str | os.PathLike | None = None,
        precision: str | None = None,
        accelerator: str | None = None,
        cache: str | os.PathLike | None = None,
        template: str | list[str] | None = None,
        descriptions: str | os.PathLike | None = None,
        protocol: Literal["clap", "tip"] | None = None,
        views: int | None = None,
        crop_area: float | None = None,
        max_per_class: int | None = None,
        max_val: int | None = None,
        max_test: int | None = None,
        framing: Literal["squash", "pad", "native"] | None = None,
        value_range: tuple[float, float] | None = None,
        bands: list[int] | None = None,
        exclude: str | list[str] | None = None,
        layout: str | None = None,
        encoding: str | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        split_column: str | None = None,
        group_column: str | None = None,
    ):
        given = dict(locals(), unlabelled=unlabelled or "none")
        super().__init__()
        self._data = data
        self._test_data = [test_data] if isinstance(test_data, str | os.PathLike) else test_data
        self._options = SupportOptions.checked(
            {name: given[name] for name in SupportOptions.model_fields if given[name] is not None}
        )
        self._chosen = _Choices.checked({name: given.pop(name) for name in _Choices.model_fields})
        self._reading = {
            name: value
            for name, value in given.items()
            if name in SourceReader.model_fields and value is not None
        }
        protocol_keywords = self._options.model_dump(exclude_defaults=True)
        if test_data is not None:
            if not isinstance(self._test_data, list | tuple):
                raise LiraError("test_data is a list of datasets. Write test_data=[dataset].")
            protocol_keywords["test_data"] = self._test_data
        fixed = [*self._reading, *(protocol_keywords if isinstance(data, EpisodeSampler) else ())]
        if fixed and isinstance(data, Source | EpisodeSampler):
            raise LiraError(f"The data is open already, so leave out {listed(fixed)}.")
        source = self.source  # A mistake shows now, and not inside the Trainer.
        # Lightning compares the arguments with these values, which a DataFrame would not allow.
        data = _as_named(data, source.name)
        if test_data is not None:
            test_data = [_as_named(one, type(one).__name__) for one in self._test_data]
            protocol_keywords["test_data"] = test_data
        named = {"data": data, **dict(self._chosen), **self._reading, **protocol_keywords}
        self.save_hyperparameters(plain(named))

    @cached_property
    def sampler(self) -> EpisodeSampler:
        data, chosen = self._data, self._chosen
        if isinstance(data, EpisodeSampler):
            return data
        source = (
            data if isinstance(data, Source) else SourceReader.checked(self._reading).open(data)
        )
        options = chosen.tuning == "validation", chosen.skip_unreadable, chosen.unlabelled
        targets = open_targets(source, data, self._test_data or ())
        return EpisodeSampler(
            source, [chosen.shots], [chosen.seed], *options, self._options, targets
        )

    def __getstate__(self) -> dict[str, Any]:
        """DDP's spawn strategy pickles the datamodule. Each process opens the data for itself."""
        return {k: v for k, v in vars(self).items() if k != "sampler"} | {"trainer": None}

    @property
    def source(self) -> Source:
        return self.sampler.source

    @property
    def shots(self) -> int:
        return self._chosen.shots

    @property
    def seed(self) -> int:
        return self._chosen.seed

    @property
    def class_names(self) -> list[str]:
        """Those that the adapter is fitted on."""
        return self.sampler.class_names

    @property
    def episode(self) -> str:
        """A hash of everything that decides what an adapter is fitted on."""
        sampler, adapted = self.sampler, self.source.encoder_adapter
        return fingerprint(
            [sampler.identity, adapted, sampler.with_validation, self.shots, self.seed]
        )

    def task(self, device: torch.device | str = "cpu") -> Task:
        """What an adapter's `fit` takes."""
        return self.sampler.task(self.shots, self.seed, device)

    def setup(self, stage: str = "test") -> None:
        """Encode the images that this stage needs. Under DDP, the processes share that work."""
        trainer, has_validation = self.trainer, "val" in self.source.labels
        if stage == "validate" and not has_validation:
            raise LiraError(f"{self.source.name} has no validation split. Add one, or call `test`.")
        if adapter := self._tower_adapter:
            self.sampler.require_raw_inputs(type(adapter))
        validates = has_validation and not (trainer and trainer.limit_val_batches == 0)
        splits = ["val"] * validates if stage in ("fit", "validate") else ["test"]
        if trainer and trainer.world_size > 1:
            self.sampler.encode_share(trainer.global_rank, trainer.world_size, splits)
            trainer.strategy.barrier()
        self.sampler.setup(splits)

    def train_dataloader(self) -> Any:
        """A `FewShotModule` makes its own batches. Any other module gets the support set."""
        module: Any = self.trainer and self.trainer.lightning_module
        if hasattr(module, "training_batches"):
            return module.training_batches()
        task = self.task()
        return QueryBatches(task.as_queries, task.labels, self._chosen.batch_size)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return super().transfer_batch_to_device(batch, adapter_device(device), dataloader_idx)

    def val_dataloader(self) -> Any:
        """`Trainer.fit` skips validation if the dataset has no such split."""
        return self._batches("val") if "val" in self.source.labels else []

    def test_dataloader(self) -> QueryBatches | Sequence[QueryBatches]:
        each = [self._batches("test", at) for at in range(len(self.sampler.query_sets["test"]))]
        return each if len(each) > 1 else each[0]

    def predict_dataloader(self) -> QueryBatches | Sequence[QueryBatches]:
        return self.test_dataloader()

    def _batches(self, split: str, index: int = 0) -> QueryBatches:
        batches = QueryBatches(*self.sampler.labelled(split, index), self._chosen.batch_size)
        if not ((adapter := self._tower_adapter) and adapter.reads_pixels()):
            return batches
        raw: Any = self.source.raw_inputs
        items: Any = self.sampler.query_sets[split][index].items
        size = min(batches.batch_size, _MOST_PICTURES)
        return replace(
            batches, batch_size=size, pixels=lambda rows: raw.towers.pixels(items.pictures[rows])
        )

    @property
    def _tower_adapter(self) -> TowerAdapter | None:
        adapter = getattr(self.trainer and self.trainer.lightning_module, "adapter", None)
        return adapter if isinstance(adapter, TowerAdapter) else None


def _as_named(data: Any, otherwise: str) -> str | os.PathLike:
    return data if isinstance(data, str | os.PathLike) else otherwise
