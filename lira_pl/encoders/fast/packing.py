"""The prompts of a causal text tower as one row of tokens, with nothing in it twice."""

import torch
import torch.nn.functional as F
from torch import Tensor


class Packing:
    """A token reads only those before it. So the padding after a prompt's end changes nothing,
    and a start that all the prompts have in common comes out the same in each.

    Every layer but attention works on the packed row. Attention lays it out by prompt again.
    """

    def __init__(self, lengths: Tensor, shared: int):
        """`shared` is the length of the common start."""
        positions = torch.arange(int(lengths.max()), device=lengths.device)
        self.is_read = positions < lengths[:, None]  # Prompts × positions.
        is_kept = self.is_read.clone()
        is_kept[1:, :shared] = False
        self.kept = is_kept.nonzero(as_tuple=True)  # The prompt and position of each packed token.
        self.places = is_kept.flatten().cumsum(0).view_as(is_kept) - 1  # And the other way round.
        self.places[:, :shared] = positions[:shared]
        self.ends = self.places.gather(1, lengths[:, None] - 1)[:, 0]

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Each is 1 × heads × packed tokens × head width."""
        q, k, v = map(self._by_prompt, (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return mixed.transpose(1, 2)[self.kept].transpose(0, 1)[None]

    def attention_of_ends(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """The same, where `q` holds only each prompt's last token."""
        k, v, mask = self._by_prompt(k), self._by_prompt(v), self.is_read[:, None, None]
        return F.scaled_dot_product_attention(q.transpose(0, 2), k, v, mask).transpose(0, 2)

    def _by_prompt(self, packed: Tensor) -> Tensor:
        rows = packed[0].transpose(0, 1).index_select(0, self.places.flatten())
        return rows.unflatten(0, self.places.shape).transpose(1, 2)
