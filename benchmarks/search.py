"""How good a search's hits are, and the CPU time of a query.

python -m benchmarks.search [FOLDER...] [--images 100000]

Each FOLDER holds class folders. Precision is the share of the first 30 hits that are of the class,
for each class's name and for each image as the example. An example's related images do not count.
The times are on random features of the default widths, and include encoding the words.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch

from lira_pl.classifier import DEFAULT_BACKBONE
from lira_pl.images.related.pictures import group_pictures
from lira_pl.images.rules import PixelRules
from lira_pl.sources.items import NO_LABEL, Items
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.search_index import SearchIndex

HITS, REPEATS = 30, 5


def precision(items, groups, reader):
    """By words, and by example."""
    index = SearchIndex(items, reader, PixelRules())

    def share(query, label, group=None):
        hits = index.find(query, HITS + int((groups == group).sum()))
        return fmean([items.labels[row] == label for row, _ in hits if groups[row] != group][:HITS])

    names = (name.replace("_", " ") for name in items.class_names)
    by_words = map(share, names, range(len(items.class_names)))
    return fmean(by_words), fmean(map(share, map(Path, items.paths), items.labels, groups))


def time_queries(images, reader):
    features = {
        name: torch.rand(images, 1, one.width) for name, one in reader.extractor.sets.items()
    }
    paths = [f"{row}.jpg" for row in range(images)]
    items = Items(paths, np.full(images, NO_LABEL), view_features=features)
    index = SearchIndex(items, reader, PixelRules())
    # New words each time, since their features are cached.
    queries = {"words": lambda: f"boat {time.time_ns() % 10**6}", "an example": lambda: paths[0]}
    for kind, query in queries.items():
        seconds = []
        for _ in range(1 + REPEATS):
            start = time.process_time()
            index.find(query(), HITS)
            seconds.append(time.process_time() - start)
        print(f"By {kind}: {median(seconds[1:]):.3f} s, and {seconds[0]:.2f} s the first time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*")
    parser.add_argument("--images", type=int, default=100_000)
    arguments = parser.parse_args()
    reader = SourceReader(default_backbone=DEFAULT_BACKBONE, precision="auto")
    for folder in arguments.folders:
        items = reader.read_images(folder).encoded(reader.extractor)[0]
        words, example = precision(items, group_pictures(items.pictures, reader.cache), reader)
        print(f"{items.name}: {words:.2f} by words, and {example:.2f} by example")
    time_queries(arguments.images, reader)


if __name__ == "__main__":
    main()
