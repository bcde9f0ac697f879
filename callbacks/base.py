"""Lightning's callback, with hooks for the grid that the episodes belong to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback

from lira_pl.datamodules.episodes import EpisodeDataModule
from lira_pl.report.store import Record


@dataclass(frozen=True)
class Series:
    """One method on one dataset, over all the shots and seeds."""

    columns: dict[str, Any]  # The part of a results.csv row that its episodes share.
    setup: dict[str, Any]  # Everything that its config hash stands for. It holds no path.

    @property
    def config_hash(self) -> str:
        return self.columns["config_hash"]


@dataclass(frozen=True)
class Episode:
    series: Series
    shots: int
    seed: int

    @property
    def key(self) -> tuple[str, int, int]:
        return self.series.config_hash, self.shots, self.seed


Finished = Sequence[tuple[Series, Sequence[Record]]]


class GridCallback(Callback):
    """Lightning's hooks run on the rank that has the episode, and the last two on rank 0."""

    def on_episode_fitted(self, episode: Episode, support_images: int, seconds: float) -> None:
        """The adapter is fitted, and `Trainer.test` comes next."""

    def on_dataset_end(self, data: EpisodeDataModule, finished: Finished) -> None: ...

    def on_grid_end(self) -> None: ...
