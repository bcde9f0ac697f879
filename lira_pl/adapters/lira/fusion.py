"""LiRA-CLIP (Khamisi et al., 2026): the gate and the two-stream fusion, Eqs. 11 to 17, 20, 21."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from lira_pl.adapters.algebra import centred, z_score
from lira_pl.adapters.base import calibrated, learned, part
from lira_pl.adapters.lira.generative_head import GenerativeHead, Prior
from lira_pl.adapters.mixture import Mixture, Settings
from lira_pl.adapters.search import Grid, octaves, steps
from lira_pl.adapters.task import Features, FeatureSet, Task, in_batches
from lira_pl.adapters.zero_shot import ZeroShot


class Gate(NamedTuple):
    """g = clamp((g̃ / mean g̃)^power, low, high). A power of 0 switches the gate off."""

    power: float = 0.0
    low: float = 1.0
    high: float = 1.0


@dataclass(eq=False)
class Lira(Mixture):
    """Each weight is its constant times K^exponent. With both exponents 0, this is Eq. 16."""

    gamma_clip: PositiveFloat = calibrated("lira")  # Eq. 15
    gamma_llr: PositiveFloat = calibrated("lira")
    alpha: NonNegativeFloat = 1.0  # Only α·γ_llr matters, so calibration leaves α at 1.
    clip_exponent: float = calibrated("lira")
    llr_exponent: float = calibrated("lira")
    gate: Gate = calibrated("lira")
    gate_slope: PositiveFloat = 5.0
    gate_threshold: float = 0.5
    kappa0: PositiveFloat = Prior().kappa
    alpha0: PositiveFloat = Prior().alpha
    beta0: PositiveFloat = Prior().beta
    epsilon: PositiveFloat = 1e-6
    few_class_floor: bool = True
    features: FeatureSet = "original"

    clip: ZeroShot = part(ZeroShot)
    head: GenerativeHead = part(GenerativeHead)
    mean_raw_gate: Tensor = learned()
    floor: float = learned()

    linear = ("gamma_clip", "gamma_llr", "clip_exponent", "llr_exponent")
    pool_grid: ClassVar[Grid] = {
        "gate": [Gate(), Gate(0.25, 0.8, 1.2), Gate(1.0, 0.5, 1.5)],
        "gamma_clip": octaves(-1, 0.25, 16),
        "gamma_llr": octaves(-0.5, 2, 16),
        "clip_exponent": steps(-0.25, 0, 5),
        "llr_exponent": steps(0, 0.625, 11),
    }

    def prepare(self, task: Task) -> None:
        task.require_text_width(self.features, type(self).__name__)
        self.clip.fit(task)
        self.head.fit(task, Prior(self.kappa0, self.alpha0, self.beta0), self.features)
        gates, variances = [], []
        for batch in in_batches(self.typical_images(task)):
            gates.append(self.raw_gate(self.clip.logits(batch)))
            if self.few_class_floor:
                variances.append(
                    centred(self.head.log_ratios(batch[self.features])).square().mean(1)
                )
        self.mean_raw_gate = torch.cat(gates).mean()
        # Two scores z-score to ±1 however close they are, unless ε is of their usual size.
        usual = float(torch.cat(variances).mean()) if variances else 0.0
        self.floor = self.epsilon + usual / (task.classes - 1)

    def typical_images(self, task: Task) -> Features:
        """The images over which the gate and the scores' variance are averaged."""
        return task.as_queries

    def raw_gate(self, clip_logits: Tensor) -> Tensor:
        first, second = clip_logits.topk(2).values.split(1, dim=1)
        margin = first - second  # Eq. 13
        return torch.sigmoid(self.gate_slope * (self.gate_threshold - margin.tanh()))  # Eq. 14

    def streams(self, queries: Features, shapes: Sequence[Settings]) -> Iterator[Tensor]:
        clip = self.clip.logits(queries)  # Eq. 12
        llr = z_score(self.head.log_ratios(queries[self.features]), self.floor).float()  # Eq. 11
        is_gated = any(shape["gate"][0] for shape in shapes)
        recentred = self.raw_gate(clip) / self.mean_raw_gate if is_gated else clip.new_ones(())
        for shape in shapes:
            power, low, high = shape["gate"]
            yield torch.stack([clip, (recentred**power).clamp(low, high) * llr])

    def weights(self, settings: Settings) -> Sequence[Any]:
        """Eqs. 16 and 20. Eqs. 17 and 21 are the softmax of the weighted sum."""
        return (
            settings["gamma_clip"] * self.shots ** settings["clip_exponent"],
            settings["alpha"] * settings["gamma_llr"] * self.shots ** settings["llr_exponent"],
        )
