"""How to make an image square: the table in docs/measurements.md.

python -m benchmarks.framing FOLDER... [--backbones RN50 siglip2+dinov2]

Each FOLDER holds class folders of images that are not square. The first is also measured with each
image put at one end of a frame three times as wide.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from lira_pl import create_adapter
from lira_pl.adapters.task import Task, first_views, take
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.sampling import support_rows

CLASSES, IMAGES, SHOTS, SEEDS = 16, 160, (1, 4), range(20)


def sample(reader, folder):
    images = reader.read_images(str(folder))
    train, names = images.splits["train"], images.class_names[:CLASSES]
    train = train.take(np.flatnonzero(train.labels < len(names)))
    train = train.take(support_rows(train.labels, IMAGES // len(names), 0))
    return train.pictures, train.labels, reader.extractor.text(reader.class_sentences(names))


def at_one_end(picture, row):
    image = picture.open()
    frame = Image.new("RGB", (3 * image.width, image.height), "grey")
    frame.paste(image, (2 * image.width * (row % 2), 0))
    return Picture(picture.name, frame)


def accuracy(extractor, pictures, labels, text):
    features, _ = extractor.images(pictures)
    right = []
    for shots, seed in product(SHOTS, SEEDS):
        support = np.isin(np.arange(len(labels)), support_rows(labels, shots, seed))
        mask, adapter = torch.from_numpy(support), create_adapter("lira-plus")
        adapter.fit(Task.build(take(features, mask), labels[support], text, extractor.logit_scale))
        predicted = adapter(first_views(take(features, ~mask))).argmax(1).numpy()
        right.append((predicted == labels[~support]).mean())
    return 100 * np.mean(right)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--backbones", nargs="+", default=["RN50", "siglip2+dinov2"])
    arguments = parser.parse_args()
    table = {}
    for backbone in arguments.backbones:
        reader = SourceReader(backbone=backbone, precision="auto")
        sets = {str(folder): sample(reader, folder) for folder in arguments.folders}
        pictures, *rest = next(iter(sets.values()))
        sets["at one end"] = [at_one_end(one, row) for row, one in enumerate(pictures)], *rest
        # SigLIP 2's own way is to squash, so only a backbone that crops has a third choice.
        framings = ["squash", "pad"] + ["native"] * ("siglip" not in backbone)
        for framing, (name, (pictures, labels, text)) in product(framings, sets.items()):
            framed = [picture.with_rules(PixelRules(framing)) for picture in pictures]
            figure = accuracy(reader.extractor, framed, labels, text)
            table.setdefault(name, {})[backbone, framing] = figure
    print(pd.DataFrame(table).round(1).to_string())


if __name__ == "__main__":
    main()
