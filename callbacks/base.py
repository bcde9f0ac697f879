"""The base of the callbacks that present results."""

import logging
from collections.abc import Sequence

from lightning.pytorch import Callback, Trainer

from lira_pl.callbacks.series import Series
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.modules.few_shot import FewShotModule
from lira_pl.report.record import Record

log = logging.getLogger(__name__)

Finished = Sequence[tuple[Series, Sequence[Record]]]


class GridCallback(Callback):
    """Lightning's callback, with three more hooks for a grid of episodes.

    `lira eval` calls them as it goes. Under your own Trainer, each `test` is a grid of one episode.
    """

    series: Sequence[Series] = ()  # While `lira eval` runs an episode, the series that it is of.

    def on_episode_end(self, series: Series, record: Record, module: FewShotModule) -> None:
        """Called for each query set, on the process that ran the episode."""

    def on_dataset_end(self, data: EpisodeSampler, finished: Finished) -> None:
        """Called on the first process, with all of a dataset's episodes."""

    def on_grid_end(self) -> None:
        """Called on the first process, once every dataset is done."""

    def on_test_end(self, trainer: Trainer, module: FewShotModule) -> None:  # type: ignore[override]
        if not (trainer.is_global_zero and (data := module.data)):
            return
        sizes = [len(queries.rows) for queries in data.sampler.query_sets["test"]]
        if [len(outcomes.correct) for _, outcomes in module.tested] != sizes:
            log.warning("%s skips a test that did not cover the test split.", type(self).__name__)
            return
        each = self.series or Series.each_of(
            module.recipe_as_run, data.sampler, module.scoring_identity
        )
        finished = [(series, [series.record(module, data)]) for series in each]
        for series, (record,) in finished:
            self.on_episode_end(series, record, module)
        if not self.series:
            self.on_dataset_end(data.sampler, finished)
            self.on_grid_end()
