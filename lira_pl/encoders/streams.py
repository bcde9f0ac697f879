"""One pass of an image through one tower: the sets that it gives, and where they are cached."""

import copy
from functools import cached_property
from pathlib import Path

from torch import nn

from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.image_encoders import ImageTower, PixelEncoder
from lira_pl.encoders.protocols import ImageEncoder
from lira_pl.images.decoding import DECODING_VERSION
from lira_pl.storage.cache import FeatureCache
from lira_pl.storage.hashing import fingerprint


def feature_identity(weights: str, precision: str) -> dict[str, object]:
    """Names cached features and stored results. Changing a key would orphan them all."""
    return {"weights": weights, "precision": precision, "decoding": DECODING_VERSION}


class Stream:
    """`names` has the set for each of the tower's outputs. A cached vector holds them all."""

    def __init__(
        self,
        tower: ImageTower,
        names: dict[str, str],
        precision: str,
        cache: Path,
        adapter: EncoderAdapter | None = None,
    ):
        self.tower, self.names, self.precision, self.adapter = tower, names, precision, adapter
        self.widths = {name: tower.widths[ending] for ending, name in names.items()}
        self.fingerprint = (adapter or tower.checkpoint).fingerprint
        identity = feature_identity(tower.checkpoint.own_fingerprint, precision)
        identity |= {"adapter": self.fingerprint} if adapter else {}
        identity |= {"layers": [*names]} if len(names) > 1 else {}
        self.cache = FeatureCache(cache / "images" / fingerprint(identity))

    @cached_property
    def encoder(self) -> ImageEncoder:
        return self.wrap(self.tower.tuned(self.precision)).to(self.tower.device)

    def wrap(self, tower: nn.Module) -> PixelEncoder:
        inserts = copy.deepcopy(self.adapter.layers).cpu().eval() if self.adapter else None
        return PixelEncoder(tower, self.tower.checkpoint.preprocessing, self.names, inserts)
