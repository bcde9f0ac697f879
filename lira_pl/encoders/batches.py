"""Pictures through several image encoders, with each picture decoded only once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
import torch
from PIL import Image

from lira_pl.encoders.image_encoders import PixelEncoder
from lira_pl.errors import UnreadableImageError
from lira_pl.hardware import inference
from lira_pl.images.picture import Picture
from lira_pl.images.views import View
from lira_pl.threads import map_on_cores

Request = tuple[Picture, Mapping[PixelEncoder, Sequence[View]]]  # The views that each must see.

_GPU_DECODERS = 6  # At least, since torchrun leaves each process one thread.


@dataclass
class EncodedPicture:
    picture: Picture
    fault: str | None = None  # Why it could not be read.
    # Each encoder's sets side by side, by the cache key of the view.
    vectors: dict[PixelEncoder, dict[str, np.ndarray]] = field(default_factory=dict)


def encode_pictures(
    requests: Sequence[Request], device: torch.device, repeatable: bool
) -> Iterator[EncodedPicture]:
    """Answer each request in order.

    Short batches are padded, so that a feature is the same to the last bit whichever images it was
    encoded with. Unless it must be `repeatable`, a lone batch is not padded and gets all the cores.
    """
    encoders = {encoder for _, wanted in requests for encoder in wanted}
    size = max(encoder.batch_size for encoder in encoders)
    jobs = [requests[start : start + size] for start in range(0, len(requests), size)]
    if len(jobs) == 1 and not repeatable:
        return iter(_answer(jobs[0], device=device, pad=False))
    work = partial(_answer, device=device, pad=True)
    decoders = 1 if device.type == "cpu" else _GPU_DECODERS
    return chain.from_iterable(map_on_cores(work, jobs, decoders))


def _answer(job: Sequence[Request], device: torch.device, pad: bool) -> list[EncodedPicture]:
    answers = [EncodedPicture(picture) for picture, _ in job]
    crops: dict[PixelEncoder, list[np.ndarray]] = defaultdict(list)
    owners: dict[PixelEncoder, list[tuple[EncodedPicture, View]]] = defaultdict(list)
    for answer, (picture, wanted) in zip(answers, job, strict=True):
        try:
            image = picture.open()
        except UnreadableImageError as error:
            answer.fault = str(error)
            continue
        for encoder, view, pixels in _crops(picture, image, wanted):
            crops[encoder].append(pixels)
            owners[encoder].append((answer, view))
    for encoder, all_pixels in crops.items():
        vectors = _encode(encoder, all_pixels, device, pad)
        for (answer, view), vector in zip(owners[encoder], vectors, strict=True):
            answer.vectors.setdefault(encoder, {})[view.key(answer.picture.key)] = vector
    return answers


def _crops(
    picture: Picture, image: Image.Image, wanted: Mapping[PixelEncoder, Sequence[View]]
) -> Iterator[tuple[PixelEncoder, View, np.ndarray]]:
    """Resizing a large photograph costs as much as encoding it, so encoders share what they can."""
    made: dict[tuple[object, ...], np.ndarray] = {}
    for encoder, views in wanted.items():
        own = encoder.preprocessing
        for view in views:
            is_native = not view.index and picture.rules.framing == "native"
            if (key := (view, repr(own) if is_native else own.size)) not in made:
                made[key] = np.asarray(view.pixels(picture, image, own.size, own.resize_and_crop))
            yield encoder, view, made[key]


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
