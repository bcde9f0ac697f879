"""Matrix products, through oneDNN where that is faster."""

import torch
from torch import Tensor

from lira_pl import onednn

_FEWEST_MULTIPLICATIONS = 800_000  # Below this, setting oneDNN up costs more than it saves.


def dots(a: Tensor, b: Tensor) -> Tensor:
    """a·bᵀ, up to twice as fast as torch's default."""
    plain = a.dtype == torch.float32 and not (a.requires_grad or b.requires_grad)
    # The size comes last, because comparing it would fix it in a traced graph.
    if plain and onednn.usable(a.device) and a.numel() * len(b) > _FEWEST_MULTIPLICATIONS:
        return onednn.linear(a, b)
    return a @ b.T
