"""Attention among all the tokens. Each of q, k and v is images × heads × tokens × channels."""

import torch
from torch import Tensor


def rounded_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """`F.scaled_dot_product_attention` for bfloat16 on a CPU, where this is twice as fast.

    torch's fused kernel leaves AVX-512's bfloat16 products unused. Plain products use them, but
    round the scores. The softmax ignores a shift of all the keys, so the keys are centred first,
    which keeps the scores small and their rounding with them.
    """
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    k = (k - k.mean(2, keepdim=True)).mul_(k.shape[3] ** -0.5)
    images = zip(q, k, v, strict=True)  # One at a time, since the scores are tokens × tokens.
    return torch.stack([(query @ key.mT).softmax(2) @ value for query, key, value in images])
