"""The layer that both an encoder adapter and CLIP-LoRA put inside a frozen transformer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LowRankUpdate(nn.Module):
    """LoRA (Hu et al., 2022): adds scale·B·A·x to each of attention's query, key and value.

    A starts as a linear layer's weights do, times `spread`, and B starts at zero.
    """

    beside = "attention"

    def __init__(
        self, width: int, rank: int, scale: float = 1.0, dropout: float = 0.0, spread: float = 1.0
    ):
        super().__init__()
        bound = spread / width**0.5
        self.a = nn.Parameter(torch.empty(3, rank, width).uniform_(-bound, bound))
        self.b = nn.Parameter(torch.zeros(3, width, rank))
        self.scale, self.dropout = scale, dropout

    def forward(self, x: Tensor) -> Tensor:
        scale = self.scale
        if self.training and self.dropout:  # On a CPU, `F.dropout` takes twice as long.
            x, scale = x * (torch.rand_like(x) >= self.dropout), scale / (1 - self.dropout)
        narrow = scale * F.linear(x, self.a.flatten(0, 1))
        return F.linear(narrow, torch.block_diag(*self.b))
