"""Pictures through several image encoders, with each picture decoded only once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
import torch

from lira_pl.encoders.image_encoders import PixelEncoder
from lira_pl.errors import UnreadableImageError
from lira_pl.hardware import inference
from lira_pl.images.picture import Picture
from lira_pl.images.views import View
from lira_pl.threads import map_on_cores

Request = tuple[Picture, Mapping[PixelEncoder, Sequence[View]]]  # The views that each must see.
# Resized images, kept from one encoder's pass for a later one's, which then need not decode them.
Crops = dict[tuple[object, ...], np.ndarray]

_MOST_KEPT_CROPS = 2048  # About 300 MB at the usual size.
_GPU_DECODERS = 6  # At least, since torchrun leaves each process one thread.


@dataclass
class EncodedPicture:
    picture: Picture
    fault: str | None = None  # Why it could not be read.
    # Each encoder's sets side by side, by the cache key of the view.
    vectors: dict[PixelEncoder, dict[str, np.ndarray]] = field(default_factory=dict)


def encode_pictures(
    requests: Sequence[Request], device: torch.device, repeatable: bool, kept: Crops | None = None
) -> Iterator[EncodedPicture]:
    """Answer each request in order.

    Short batches are padded, so that a feature is the same to the last bit whichever images it was
    encoded with. Unless it must be `repeatable`, a lone batch is not padded and gets all the cores.
    """
    encoders = {encoder for _, wanted in requests for encoder in wanted}
    size = max(encoder.batch_size for encoder in encoders)
    jobs = [requests[start : start + size] for start in range(0, len(requests), size)]
    if len(jobs) == 1 and not repeatable:
        return iter(_answer(jobs[0], device, False, kept))
    work = partial(_answer, device=device, pad=True, kept=kept)
    decoders = 1 if device.type == "cpu" else _GPU_DECODERS
    return chain.from_iterable(map_on_cores(work, jobs, decoders))


def _answer(
    job: Sequence[Request], device: torch.device, pad: bool, kept: Crops | None
) -> list[EncodedPicture]:
    answers = [EncodedPicture(picture) for picture, _ in job]
    crops: dict[PixelEncoder, list[np.ndarray]] = defaultdict(list)
    owners: dict[PixelEncoder, list[tuple[EncodedPicture, View]]] = defaultdict(list)
    for answer, (picture, wanted) in zip(answers, job, strict=True):
        try:
            made = list(_crops(picture, wanted, kept))
        except UnreadableImageError as error:
            answer.fault = str(error)
            continue
        for encoder, view, pixels in made:
            crops[encoder].append(pixels)
            owners[encoder].append((answer, view))
    for encoder, all_pixels in crops.items():
        vectors = _encode(encoder, all_pixels, device, pad)
        for (answer, view), vector in zip(owners[encoder], vectors, strict=True):
            answer.vectors.setdefault(encoder, {})[view.key(answer.picture.key)] = vector
    return answers


def _crops(
    picture: Picture, wanted: Mapping[PixelEncoder, Sequence[View]], kept: Crops | None
) -> Iterator[tuple[PixelEncoder, View, np.ndarray]]:
    """Resizing a large photograph costs as much as encoding it, so encoders share what they can."""
    made: Crops = {}
    image = None
    for encoder, views in wanted.items():
        own = encoder.preprocessing
        for view in views:
            is_native = not view.index and picture.rules.framing == "native"
            key = (picture.key, view, repr(own) if is_native else own.size)
            if kept and key in kept:
                made[key] = kept[key]
            if key not in made:
                image = image or picture.open()
                made[key] = np.asarray(view.pixels(picture, image, own.size, own.resize_and_crop))
            yield encoder, view, made[key]
    if kept is not None and len(kept) < _MOST_KEPT_CROPS:
        kept |= made


def _encode(
    encoder: PixelEncoder, crops: list[np.ndarray], device: torch.device, pad: bool
) -> Iterator[np.ndarray]:
    size = encoder.batch_size
    for start in range(0, len(crops), size):
        batch = crops[start : start + size]
        pixels = torch.from_numpy(np.stack(batch + batch[:1] * (size - len(batch) if pad else 0)))
        with inference(device):
            sets = encoder(pixels.to(device))
            vectors = torch.cat([*sets.values()], 1).cpu().numpy()
        yield from vectors[: len(batch)]
