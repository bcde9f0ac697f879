"""The few facts about a tower that the shapes of its weights do not tell."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TowerLayout:
    family: Literal["clip_resnet", "clip_vit", "timm_vit", "causal_text", "siglip_text"]
    prefix: str  # Of the tower's names among the model's tensors.
    heads: int
    activation: Literal["gelu", "gelu_tanh", "quick_gelu"] = "gelu"
    epsilon: float = 1e-5  # Of its norms.
    positioned_prefix: int = 0  # How many class and register tokens have a position embedding.
    stored_directly: bool = False  # Whether the weights can be read without the library.
