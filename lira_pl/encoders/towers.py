"""A loaded CLIP model: pictures and prompts in, features out."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import open_clip
import torch
from open_clip.modified_resnet import ModifiedResNet
from open_clip.transform import PreprocessCfg, image_transform_v2
from open_clip.transformer import VisionTransformer
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import Compose

from lira_pl.encoders.backbone import Backbone
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.fast.layers import can_fuse
from lira_pl.encoders.fast.transformer import TunedTextTransformer, TunedVisionTransformer, is_plain
from lira_pl.errors import LiraError
from lira_pl.hardware import without_tf32
from lira_pl.images.picture import Picture, UnreadableImageError
from lira_pl.images.views import View
from lira_pl.threads import map_on_cores

Request = tuple[Picture, Sequence[View]]
Answer = tuple[Picture, Sequence[View], np.ndarray | UnreadableImageError]

_PROMPTS_PER_BATCH = 64
_GPU_DECODERS = 6  # At least, since torchrun leaves each process one thread.


class Preprocessor:
    """The backbone's own transform, split so that pixels reach the device as bytes."""

    def __init__(self, model: Any):
        config = PreprocessCfg(**open_clip.get_model_preprocess_cfg(model))
        *geometry, _to_tensor, _normalise = image_transform_v2(config, is_train=False).transforms
        self.centre_crop = Compose(geometry)
        self.size = config.input_size[2], config.input_size[1]
        self.mean, self.std = torch.tensor(config.mean), torch.tensor(config.std)

    def pixels(self, image: Image.Image, digest: str, view: View) -> np.ndarray:
        crop = view.augment(image, digest, self.size) if view.index else self.centre_crop(image)
        return np.asarray(crop)

    def normalise(self, pixels: Tensor) -> Tensor:
        """N×H×W×3 bytes to the N×3×H×W floats that the model takes."""
        mean, std = self.mean.to(pixels.device), self.std.to(pixels.device)
        return ((pixels / 255 - mean) / std).permute(0, 3, 1, 2)


def tuned_image_tower(
    model: Any, fused: bool, branches: Sequence[nn.Module] = ()
) -> Callable[[Tensor], Tensor]:
    """The fastest exact form of the image tower. An unfamiliar design runs as open_clip has it."""
    if isinstance(model.visual, ModifiedResNet):
        from lira_pl.encoders.fast.resnet import TunedResNet  # Only this tower pays for Numba.

        return TunedResNet(model.visual, fused)
    if is_plain_vit(model.visual):
        return partial(TunedVisionTransformer(model.visual, fused), branches=branches)
    return model.encode_image


def is_plain_vit(visual: nn.Module) -> bool:
    return (
        isinstance(visual, VisionTransformer)
        and (visual.pool_type, visual.attn_pool) == ("tok", None)
        and is_plain(visual.transformer)
    )


def _tokens(tokenizer: Any, prompts: Sequence[str]) -> Tensor:
    """The tokenizer would cut a long prompt without a word, so it is refused here."""
    texts = [*prompts, ""]
    tokens = tokenizer(texts)
    # Given room for one more token, a prompt that fits gains only padding, as the empty one does.
    gained = tokenizer(texts, context_length=tokens.shape[1] + 1).sum(1) - tokens.sum(1)
    if cut := (gained != gained[-1]).nonzero()[:, 0].tolist():
        raise LiraError(
            f"This prompt is longer than the {tokens.shape[1]} tokens that the backbone reads. "
            f"Shorten the class name or the template: {prompts[cut[0]]!r}"
        )
    return tokens[:-1]


class Towers:
    def __init__(
        self,
        backbone: Backbone,
        device: torch.device,
        precision: str,
        adapter: EncoderAdapter | None,
    ):
        self.backbone, self.device, self.precision = backbone, device, precision
        self.model = backbone.load().to(device)
        self.branches = adapter.to(device).attach(self.model.visual) if adapter else ()
        self.preprocessor = Preprocessor(self.model)
        # On the CPU, a small batch stays in the cache. A GPU takes one large batch at a time.
        on_cpu = device.type == "cpu"
        self.batch_size = 4 if on_cpu else 64
        self._turn: AbstractContextManager[Any] = nullcontext() if on_cpu else threading.Lock()

    @property
    def logit_scale(self) -> float:
        return float(self.model.logit_scale.exp())

    def encode_prompts(self, prompts: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each prompt with its feature, shortest first, always in float32."""
        tokens = _tokens(self.backbone.tokenizer(), prompts)
        tower = self._text_tower

        def encode(rows: Tensor) -> list[tuple[str, np.ndarray]]:
            with self._running("float32"):
                features = tower(tokens[rows].to(self.device)).cpu().numpy()
            return list(zip([prompts[row] for row in rows.tolist()], features, strict=True))

        batches = tokens.argmax(1).argsort(stable=True).split(_PROMPTS_PER_BATCH)
        return chain.from_iterable(map_on_cores(encode, batches))

    def encode_images(self, requests: Iterable[Request], pad: bool = True) -> Iterator[Answer]:
        """Answer each request in order, with a views × D array or the reason for none.

        `pad` fills short batches, so that a feature is the same to the last bit whichever images
        it was encoded with.
        """
        tower, remaining = self._image_tower, iter(requests)
        jobs = iter(lambda: list(islice(remaining, self.batch_size)), [])
        first = list(islice(jobs, 2))
        work = partial(self._answer, tower, pad=pad)
        if not pad and len(first) < 2:  # A lone batch gets all the cores.
            yield from chain.from_iterable(map(work, first))
        else:
            decoders = 1 if self.device.type == "cpu" else _GPU_DECODERS
            yield from chain.from_iterable(map_on_cores(work, chain(first, jobs), decoders))

    def _answer(
        self, tower: Callable[[Tensor], Tensor], job: list[Request], pad: bool
    ) -> list[Answer]:
        crops: list[np.ndarray] = []
        places: list[slice | UnreadableImageError] = []
        for picture, views in job:
            try:
                image = picture.open()
            except UnreadableImageError as error:
                places.append(error)
                continue
            places.append(slice(len(crops), len(crops) + len(views)))
            crops += [self.preprocessor.pixels(image, picture.digest, view) for view in views]
        if pad:
            crops += crops[:1] * (-len(crops) % self.batch_size)
        batches = (crops[at : at + self.batch_size] for at in range(0, len(crops), self.batch_size))
        features = [row for batch in batches for row in self._encode_pixels(tower, np.stack(batch))]
        return [
            (picture, views, np.stack(features[place]) if isinstance(place, slice) else place)
            for (picture, views), place in zip(job, places, strict=True)
        ]

    def _encode_pixels(self, tower: Callable[[Tensor], Tensor], batch: np.ndarray) -> np.ndarray:
        pixels = torch.from_numpy(batch)
        if self.device.type == "cuda":
            pixels = pixels.pin_memory()
        with self._running(self.precision):
            images = self.preprocessor.normalise(pixels.to(self.device, non_blocking=True))
            return tower(images).float().cpu().numpy()

    @contextmanager
    def _running(self, precision: str) -> Iterator[None]:
        rounded = torch.autocast(
            self.device.type, getattr(torch, precision), precision != "float32"
        )
        with self._turn, torch.inference_mode(), without_tf32(self.device), rounded:
            yield

    @cached_property
    def _image_tower(self) -> Callable[[Tensor], Tensor]:
        return tuned_image_tower(self.model, can_fuse(self.device, self.precision), self.branches)

    @property
    def _text_tower(self) -> Callable[[Tensor], Tensor]:
        model = self.model
        if (
            type(model) is open_clip.CLIP
            and model.text_pool_type == "argmax"
            and model.attn_mask is not None
            and isinstance(model.text_projection, Tensor)
            and is_plain(model.transformer)
        ):
            return TunedTextTransformer(model, can_fuse(self.device, "float32"))
        return model.encode_text
