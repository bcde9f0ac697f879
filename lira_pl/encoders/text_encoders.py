"""Prompts to features: a checkpoint's text tower, and the cache around it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lira_pl.encoders.checkpoint import Checkpoint
from lira_pl.encoders.fast.text import TunedTextTransformer
from lira_pl.encoders.tokenizing import load_tokenizer, local_vocabulary, tokenize
from lira_pl.errors import LiraError
from lira_pl.hardware import inference
from lira_pl.storage.cache import FeatureCache
from lira_pl.storage.hashing import file_digest, fingerprint
from lira_pl.threads import map_on_cores

_PROMPTS_PER_BATCH = 64
_PADDED_PROMPTS_PER_BATCH = 16  # For a tower that reads the padding too.
_PROBES = ("a red cat", "two blue cars")  # Of one length, so only a vocabulary tells them apart.
_LOGIT_SCALE = "logit scale"  # Its key in the cache.


class TextTower:
    def __init__(self, checkpoint: Checkpoint, device: torch.device):
        from lira_pl.encoders.fast.recognising import text_layout  # It imports the libraries.

        self.device, self.tokenizer = device, load_tokenizer(checkpoint)
        skeleton = checkpoint.skeleton()
        layout = text_layout(skeleton)
        self.is_causal = layout is not None and layout.family == "causal_text"
        self.tower: Callable[[Tensor], Tensor]
        if layout:
            weights = checkpoint.tensors(layout.prefix, checkpoint.stores_directly(skeleton))
            self.tower = tower = TunedTextTransformer(weights, layout).to(device)
            tower.blocks.tune(torch.float32)
        else:
            model = checkpoint.load().to(device)
            self.tower = lambda tokens: model.encode_text(tokens.to(device))

        first, second = (feature for _, feature in self.encode(_PROBES))
        if not np.isfinite([first, second]).all() or np.allclose(first, second):
            raise LiraError(
                f"The backbone {checkpoint.name} gives every prompt the same feature, or none. "
                "Its tokenizer's vocabulary or its weights are missing or damaged: get them again."
            )

    def encode(self, prompts: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each prompt with its float32 feature, in any order."""
        tokens = tokenize(self.tokenizer, prompts)

        def encode_batch(rows: Tensor) -> list[tuple[str, np.ndarray]]:
            with inference(self.device):
                features = self.tower(tokens[rows]).cpu().numpy()
            return list(zip([prompts[row] for row in rows.tolist()], features, strict=True))

        if self.is_causal:  # A batch is as long as its longest prompt, so like goes with like.
            batches = tokens.argmax(1).argsort(stable=True).split(_PROMPTS_PER_BATCH)
        else:
            batches = torch.arange(len(tokens)).split(_PADDED_PROMPTS_PER_BATCH)
        return chain.from_iterable(map_on_cores(encode_batch, batches))


class CachedText:
    """The text side of a checkpoint. Its tower is loaded only for a prompt that is not cached."""

    def __init__(self, checkpoint: Checkpoint, cache: Path, device: torch.device):
        self.checkpoint, self.folder, self.device = checkpoint, cache / "text", device
        self._tower: TextTower | None = None

    def features(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        keys = {prompt: fingerprint(prompt) for row in prompts for prompt in row}
        found = dict(self._features.read(keys.values()))
        if missing := [prompt for prompt, key in keys.items() if key not in found]:
            # Another thread may unload it at any moment.
            self._tower = tower = self._tower or TextTower(self.checkpoint, self.device)
            encoded = tower.encode(missing)
            shown = tqdm(encoded, "Encoding prompts", len(missing), unit=" prompts", delay=1)
            new = {keys[prompt]: feature for prompt, feature in shown}
            self._features.write(new)
            found |= new
        return torch.from_numpy(np.array([[found[keys[p]] for p in row] for row in prompts]))

    def unload(self) -> None:
        self._tower = None

    @cached_property
    def logit_scale(self) -> float:
        cache = FeatureCache(self.folder / self.checkpoint.own_fingerprint)
        if not (stored := dict(cache.read([_LOGIT_SCALE]))):
            directly = self.checkpoint.stores_directly(self.checkpoint.skeleton())
            logarithm = self.checkpoint.tensors("logit_scale", directly)[""]
            cache.write(stored := {_LOGIT_SCALE: np.array([float(logarithm.exp())])})
        return float(stored[_LOGIT_SCALE][0])

    @cached_property
    def _features(self) -> FeatureCache:
        name = self.checkpoint.own_fingerprint
        if vocabulary := local_vocabulary(self.checkpoint):
            name = fingerprint([name, file_digest(vocabulary)])
        return FeatureCache(self.folder / name)
