"""`lira train`: the grid of `lira eval`, with each trainable method under `Trainer.fit`."""

from lira_pl.cli.launching import start_processes
from lira_pl.experiments.grid import EpisodeGrid
from lira_pl.settings.experiments import Training


def run(settings: Training) -> None:
    EpisodeGrid(settings).run(start_processes(settings.accelerator, settings.devices))
