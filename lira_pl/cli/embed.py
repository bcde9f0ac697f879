"""`lira embed`."""

from lira_pl.experiments.embedding import embed
from lira_pl.settings.experiments import Embedding


def run(settings: Embedding) -> None:
    embed(settings)
