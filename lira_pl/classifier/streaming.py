"""Predicting any number of images in bounded memory."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, tee

import numpy as np
import torch

from lira_pl.classifier.model import Model, Prediction
from lira_pl.encoders.encoder import Encoder
from lira_pl.encoders.images import Picture, UnreadableImageError
from lira_pl.encoders.views import CENTRE

_CHUNK = 128


def predict_pictures(
    model: Model,
    encoders: Mapping[str, Encoder],
    pictures: Iterable[Picture],
    top_k: int | None = None,
) -> Iterator[Prediction]:
    """In order. No feature is cached, since a pile of new images may be of any size."""
    requests = tee(((picture, CENTRE) for picture in pictures), len(encoders))
    streams = [
        e.towers.encode_images(r, pad=False)
        for e, r in zip(encoders.values(), requests, strict=True)
    ]
    answers = zip(*streams, strict=True)
    while chunk := list(islice(answers, _CHUNK)):
        names = [each_set[0][0].name for each_set in chunk]
        results = [[result for _, _, result in each_set] for each_set in chunk]
        faults = [
            next((r for r in row if isinstance(r, UnreadableImageError)), None) for row in results
        ]
        readable = torch.from_numpy(
            np.array([row for row, fault in zip(results, faults, strict=True) if not fault])
        )
        features = {name: readable[:, at, 0] for at, name in enumerate(encoders) if len(readable)}
        judged = model.judge(features, top_k)
        for name, fault in zip(names, faults, strict=True):
            if fault:
                yield Prediction(name, None, None, None, "unreadable", reason=str(fault))
            else:
                yield next(judged)._replace(path=name)
