"""`lira train`: the grid of `lira eval`, with each trainable method under `Trainer.fit`."""

from lira_pl.cli.launching import start_processes
from lira_pl.cli.memory import reuse_freed_memory
from lira_pl.experiments.grid import EpisodeGrid
from lira_pl.settings.experiments import TrainingRun


def run(settings: TrainingRun) -> None:
    reuse_freed_memory()
    EpisodeGrid(settings).run(start_processes(settings.accelerator, settings.devices))
