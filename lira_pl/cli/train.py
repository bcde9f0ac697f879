"""`lira train`: the same grid as `lira eval`, with LiRA-CLIP-F under `Trainer.fit`."""

from lira_pl.experiments.grid import EpisodeGrid
from lira_pl.settings.common import Method
from lira_pl.settings.experiments import Training


def run(settings: Training) -> None:
    if all(method.name != "lira-f" for method in settings.methods):
        settings.methods.append(Method(name="lira-f"))
    EpisodeGrid(settings).run()
