"""Text transformers: CLIP's causal one, and SigLIP's, in which every token sees the padding."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lira_pl.encoders.fast.layers import Dense, Norm, Weights, frozen
from lira_pl.encoders.fast.layout import TowerLayout
from lira_pl.encoders.fast.packing import Packing
from lira_pl.encoders.fast.transformer import Blocks, with_timm_names


class TunedTextTransformer(nn.Module):
    def __init__(self, weights: Weights, layout: TowerLayout):
        super().__init__()
        self.causal = layout.family == "causal_text"
        # Not a buffer: SigLIP 2's table takes 786 MB, and only the rows in use are ever read.
        self.vocabulary = weights["token_embedding.weight"]
        self.positions = frozen(weights["positional_embedding"])
        self.blocks = Blocks(with_timm_names(weights), layout)
        self.norm = Norm(weights, "ln_final", layout.epsilon)
        if "text_projection" in weights:
            self.projection = Dense(weights["text_projection"].T)
        else:
            self.projection = Dense.of(weights, "text_projection")

    def forward(self, tokens: Tensor) -> Tensor:
        """`tokens` stay on the CPU, with the vocabulary."""
        if self.causal:  # The padding after the end token cannot reach it, so it is left out.
            ends = tokens.argmax(1)
            tokens = tokens[:, : int(ends.max()) + 1]
        x = F.embedding(tokens, self.vocabulary).to(self.positions.device)
        x = x + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            last_token_only = block is self.blocks[-1] and not self.causal
            x = block(x, outputs=slice(-1 if last_token_only else None, None))
        return self.projection(self.norm(x[torch.arange(len(x)), ends if self.causal else -1]))

    def trainable(
        self, tokens: Tensor, context: Tensor | None, start: int, inserts: Sequence[nn.Module]
    ) -> Tensor:
        """`context` replaces the word vectors from `start` on. The last blocks get `inserts`."""
        if self.causal:
            lengths = tokens.argmax(1) + 1
            tokens = tokens[:, : int(lengths.max())]
        x = F.embedding(tokens, self.vocabulary).to(self.positions.device)
        if context is not None:
            x[:, start : start + context.shape[-2]] = context
        x = x + self.positions[: tokens.shape[1]]
        *lower, (last, insert) = zip(
            self.blocks, [*[None] * (len(self.blocks) - len(inserts)), *inserts], strict=True
        )
        if not self.causal:
            for block, its_insert in lower:
                x = block(x, its_insert)
            return self.projection(self.norm(last(x, insert, slice(-1, None))[:, 0]))

        # With a context for each prompt, or with dropout, equal tokens have different outputs.
        differ = (context is not None and context.ndim > 2) or any(i.training for i in inserts)
        shared = 0 if differ else int((tokens == tokens[0]).all(0).cumprod(0).sum())
        packing = Packing(lengths.to(x.device), shared)
        x = x[packing.kept][None]
        for block, its_insert in lower:
            x = block(x, its_insert, attention=packing.attention)
        ends = last(x, insert, packing.ends, packing.attention_of_ends)[0]
        return self.projection(self.norm(ends))
