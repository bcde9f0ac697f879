"""Text transformers: CLIP's causal one, and SigLIP's, in which every token sees the padding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lira_pl.encoders.fast.layers import Dense, Norm, Weights, frozen
from lira_pl.encoders.fast.layout import TowerLayout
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
