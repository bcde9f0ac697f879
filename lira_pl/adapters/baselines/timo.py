"""TIMO (2025): the images weigh each class's prompts, and the prompts join the images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from lira_pl.adapters.algebra import centred, unit
from lira_pl.adapters.base import calibrated, learned
from lira_pl.adapters.baselines.gda import gaussian_classifier
from lira_pl.adapters.mixture import Mixture, Settings
from lira_pl.adapters.search import Grid, octaves, steps
from lira_pl.adapters.task import Features, Task
from lira_pl.matrices import dots


@dataclass(eq=False)
class Timo(Mixture):
    """logit_c = α·(f·t_c) + scale·K^exponent·GDA_c. The paper has a scale of 1 and no exponent."""

    alpha: NonNegativeFloat = calibrated("timo")
    scale: PositiveFloat = calibrated("timo")
    exponent: float = calibrated("timo")
    gamma: NonNegativeFloat = 50.0  # How strongly the best-matching prompts are preferred.

    text: Tensor = learned()
    w: Tensor = learned()
    b: Tensor = learned()

    tunable = True
    linear = ("alpha", "scale", "exponent")
    validation_grid: ClassVar[Grid] = {
        "alpha": [10.0**power for power in range(-4, 5)],
        "scale": [1.0],
        "exponent": [0.0],
    }
    pool_grid: ClassVar[Grid] = {
        "alpha": octaves(5, 7, 4),
        "scale": octaves(-10, 0, 4),
        "exponent": steps(-0.5, 1.5, 9),
    }

    def prepare(self, task: Task) -> None:
        prompts, means = unit(task.text), unit(task.class_means(task.keys()))
        matches = torch.einsum("ctd,cd->ct", prompts, means)
        shares = (self.gamma * unit(matches)).softmax(1)
        self.text = unit(torch.einsum("ct,ctd->cd", shares, prompts))

        images, labels = task.rows()
        prompt_labels = torch.arange(task.classes).to(labels).repeat_interleave(prompts.shape[1])
        rows = torch.cat([images, (matches[..., None] * prompts).flatten(0, 1)])
        self.w, self.b = gaussian_classifier(rows, torch.cat([labels, prompt_labels]), task.classes)

    def streams(self, queries: Features, shapes: Sequence[Settings]) -> Iterator[Tensor]:
        f = unit(queries["original"])
        gaussian = dots(f.double(), self.w) + self.b
        both = torch.stack([dots(f, self.text), centred(gaussian).float()])
        return (both for _ in shapes)

    def weights(self, settings: Settings) -> Sequence[Any]:
        return settings["alpha"], settings["scale"] * self.shots ** settings["exponent"]
