"""`lira overlap`."""

from lira_pl.experiments.overlap import measure_overlap
from lira_pl.settings.experiments import Overlap


def run(settings: Overlap) -> None:
    measure_overlap(settings)
