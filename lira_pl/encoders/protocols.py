"""What every image encoder takes and gives, and how its feature sets are named."""

from typing import Protocol

from torch import Tensor

from lira_pl.encoders.preprocessing import Preprocessing

POOLED = ""  # The ending of the name of a model's own output. A middle layer's is like `_block6`.


class ImageEncoder(Protocol):
    @property
    def preprocessing(self) -> Preprocessing: ...

    @property
    def batch_size(self) -> int: ...

    def __call__(self, pixels: Tensor) -> dict[str, Tensor]:
        """N × H × W × 3 bytes to N × D features, by the name of their set."""


def tapped_blocks(depth: int) -> list[int]:
    """The blocks whose outputs are feature sets: at half, three quarters and all of the depth."""
    return sorted({max(1, depth * quarters // 4) for quarters in (2, 3, 4)})
