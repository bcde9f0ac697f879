"""A backbone's two towers, for a method that trains through them. Their weights stay frozen."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lira_pl.encoders.backbone import Backbone
from lira_pl.encoders.checkpoint import Checkpoint
from lira_pl.encoders.fast.text import TunedTextTransformer
from lira_pl.encoders.fast.vision import TunedVisionTransformer
from lira_pl.encoders.image_encoders import ImageTower, batch_size_on
from lira_pl.encoders.names import POOLED
from lira_pl.encoders.tokenizing import Tokenizer, load_tokenizer, tokenize
from lira_pl.errors import LiraError, UnreadableImageError
from lira_pl.hardware import inference
from lira_pl.images.picture import Picture
from lira_pl.images.views import View
from lira_pl.storage.cache import default_cache
from lira_pl.threads import map_on_cores

Loaded = TypeVar("Loaded")

_ONE_TOKEN = "a "  # In any vocabulary. It holds the place of a context vector.


@dataclass(frozen=True, eq=False)
class Towers:
    """Those of the backbone's first model. Each is loaded when it is first used.

    With gradients, they run in the precision of autocast if that is on, and else in `precision`.
    `inserts` are layers such as `LowRankUpdate`, one for each of a tower's last blocks.
    """

    backbone: str
    weights: Sequence[str] = ()  # The fingerprints of what made the features, if they are known.
    cache: Path | None = None
    precision: str = "float32"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    _loaded: dict[Any, Any] = field(default_factory=dict, repr=False)

    def text(
        self, texts: Sequence[str], context: Tensor | None = None, inserts: Any = ()
    ) -> Tensor:
        """texts × D features. `context` holds word vectors that stand before the words of each.

        It is M × W, or texts × M × W if each text has its own.
        """
        tower, count = self._text_tower(), 0 if context is None else context.shape[-2]
        tokens = self.tokenize([_ONE_TOKEN * count + text for text in texts])
        with self._rounding():
            return tower.trainable(tokens, context, self._start, [*inserts]).float()

    def image(self, pixels: Tensor, inserts: Any = ()) -> Tensor:
        """N × H × W × 3 values from 0 to 255, to N × D features.

        All that needs no gradient takes the fast path, such as the blocks below the inserts.
        """
        images, inserts = self.normalise(pixels), [*inserts]
        if inserts:
            inserts = [None] * (self.image_shape[0] - len(inserts)) + inserts
        if not (torch.is_grad_enabled() and (inserts or images.requires_grad)):
            run = partial(self._fast_tower(), **({"inserts": inserts} if inserts else {}))
            return self._without_gradients(lambda batch: run(batch)[POOLED], images).float()
        tower = self._image_tower()
        if images.requires_grad or not (frozen := inserts.count(None)):
            with self._rounding():
                return (tower(images, inserts) if inserts else tower(images))[POOLED].float()
        fast = self._fast_tower()
        lower = nn.Sequential(fast.embedding, *islice(fast.blocks, frozen))
        tokens = self._without_gradients(lower, images)
        with self._rounding():
            return tower.from_tokens(tokens, inserts, frozen)[POOLED].float()

    def normalise(self, pixels: Tensor) -> Tensor:
        """N × H × W × 3 values from 0 to 255, as the N × 3 × H × W floats that `model` takes."""
        return self._checkpoint.preprocessing.normalise(pixels)

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        """texts × context length, on the CPU. A text that is too long is refused."""
        latest = self._loaded.get("tokens")  # Every step asks for the same texts.
        if not latest or latest[0] != [*texts]:
            latest = self._loaded["tokens"] = [*texts], tokenize(self._tokenizer, texts)
        return latest[1].clone()

    def word_vectors(self, text: str) -> Tensor:
        """tokens × W, without the start and end tokens. A context can begin as these."""
        tokens, empty = self.tokenize([text, ""])[:, self._start :]
        words = tokens[: tokens.tolist().index(int(empty[0]))]
        return self._text_tower().vocabulary[words].to(self.device)

    def pixels(self, pictures: Sequence[Picture], views: Sequence[View] | None = None) -> Tensor:
        """N × H × W × 3 bytes: one view of each picture, which by default is the plain one."""
        own = self._checkpoint.preprocessing

        def read(job: tuple[Picture, View]) -> np.ndarray:
            picture, view = job
            try:
                image = picture.open()
            except UnreadableImageError as error:  # It could be read when it was encoded.
                raise LiraError(f"Could not read {picture.name} again: {error}.") from error
            return np.asarray(view.pixels(picture, image, own.size, own.resize_and_crop))

        jobs = zip(pictures, views or [View()] * len(pictures), strict=True)
        return torch.from_numpy(np.stack([*map_on_cores(read, jobs)])).to(self.device)

    @property
    def text_shape(self) -> tuple[int, int]:
        """The text tower's number of blocks, and its width W."""
        tower = self._text_tower()
        return len(tower.blocks), tower.vocabulary.shape[1]

    @property
    def image_shape(self) -> tuple[int, int]:
        """The image tower's number of blocks, and its width."""
        if not isinstance(tower := self._image_tower(), TunedVisionTransformer):
            raise LiraError(
                f"This method trains inside a plain vision transformer, and {self.backbone} has "
                "another image tower. Use --backbone ViT-B-16 or siglip2."
            )
        return len(tower.blocks), tower.width

    @property
    def model(self) -> Any:
        """open_clip's own model, frozen, for whatever `text` and `image` cannot do."""
        return self._once(("model", self.device), lambda: self._checkpoint.load().to(self.device))

    def require_untouched_by(self, adapter: nn.Module) -> None:
        """Every episode and fold shares `model`, so a change to it would carry labels across."""
        if (model := self._loaded.get(key := ("model", self.device))) is None:
            return
        is_held = not _storages(model).isdisjoint(_storages(adapter))
        is_trained = any(weight.requires_grad for weight in model.parameters())
        is_hooked = any(one._forward_hooks or one._forward_pre_hooks for one in model.modules())
        if is_held or is_trained or is_hooked:
            del self._loaded[key]
            raise LiraError(
                f"{type(adapter).__name__}.prepare keeps or changes a part of `towers.model`, "
                "which every episode shares. Make your parameters from clones of its weights, and "
                "run it on those with `torch.func.functional_call`."
            )

    def on(self, device: torch.device) -> Self:
        return self if device == self.device else replace(self, device=device)

    def __getstate__(self) -> dict[str, Any]:
        """Another process loads the weights for itself."""
        return vars(self) | {"_loaded": {}}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _once(self, key: object, load: Callable[[], Loaded]) -> Loaded:
        """What a test loads may later be trained through, so no mode of the caller's applies."""
        if key not in self._loaded:
            unrounded = torch.autocast(self.device.type, enabled=False)
            with torch.inference_mode(False), torch.no_grad(), unrounded:
                self._loaded[key] = load()
        return self._loaded[key]

    @property
    def _checkpoint(self) -> Checkpoint:
        def find() -> Checkpoint:
            first = Backbone.find(self.backbone, self.cache or default_cache()).checkpoints[0]
            wanted = {joined.partition("+")[0] for joined in self.weights}
            if wanted and wanted.isdisjoint(first.fingerprints):
                raise LiraError(
                    f"These features were made with other weights than {self.backbone} has here. "
                    "Give the images, or embed them again."
                )
            return first

        return self._once("checkpoint", find)

    @property
    def _tokenizer(self) -> Tokenizer:
        if self._checkpoint.text_config is None:
            raise LiraError(
                f"This method trains through the text tower, and {self.backbone} has none. Use "
                "--backbone ViT-B-16 or siglip2."
            )
        return self._once("tokenizer", lambda: load_tokenizer(self._checkpoint))

    @property
    def _start(self) -> int:
        """Where the words begin. CLIP has a start token before them, and SigLIP has none."""
        firsts = self._once("start", lambda: self._tokenizer(["", _ONE_TOKEN])[:, 0])
        return int(firsts[0] == firsts[1])

    @property
    def _dtype(self) -> torch.dtype:
        if not torch.is_grad_enabled():
            return torch.float32
        if torch.is_autocast_enabled(self.device.type):
            return torch.get_autocast_dtype(self.device.type)
        return getattr(torch, self.precision)

    @contextmanager
    def _rounding(self) -> Iterator[None]:
        dtype = self._dtype
        is_mixed = dtype != torch.float32
        with torch.autocast(self.device.type, dtype if is_mixed else None, enabled=is_mixed):
            yield

    def _for_training(self, name: str, build: Callable[[], Any]) -> Any:
        dtype = self._dtype

        def load() -> Any:
            tower = build().to(self.device)
            if isinstance(tower, TunedTextTransformer | TunedVisionTransformer):
                tower.blocks.round_weights(dtype)
            return tower

        return self._once((name, self.device, dtype), load)

    def _text_tower(self) -> TunedTextTransformer:
        def build() -> TunedTextTransformer:
            from lira_pl.encoders.fast.recognising import text_layout  # It imports the libraries.

            self._tokenizer  # noqa: B018 - It says so if there is no text tower.
            checkpoint = self._checkpoint
            if not (layout := text_layout(skeleton := checkpoint.skeleton())):
                raise LiraError(
                    "This method trains inside a text tower like CLIP's or SigLIP's, and "
                    f"{self.backbone} has another. Use --backbone ViT-B-16 or siglip2."
                )
            weights = checkpoint.tensors(layout.prefix, checkpoint.stores_directly(skeleton))
            return TunedTextTransformer(weights, layout)

        return self._for_training("text", build)

    def _image_tower(self) -> Any:
        return self._for_training("image", lambda: self._frozen.build())

    @property
    def _frozen(self) -> ImageTower:
        cache = self.cache or default_cache()
        return self._once(self.device, lambda: ImageTower(self._checkpoint, cache, self.device))

    def _fast_tower(self) -> Any:
        return self._frozen.tuned(self.precision)

    def _without_gradients(self, work: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        def run(batch: Tensor) -> Tensor:
            with inference(self.device):
                return work(batch)

        return torch.cat([*map_on_cores(run, images.split(batch_size_on(self.device)))])


def _storages(module: nn.Module) -> set[int]:
    """`nn.Parameter(weight)` is another object, with the same memory."""
    return {weight.untyped_storage().data_ptr() for weight in module.parameters() if weight.numel()}
