"""How well, and how quickly, near-copies and edits are found among the images under some folders.

    python -m benchmarks.near_copies FOLDER... [--size 100000] [--merged merged.csv]

Some of each folder's images are given copies of one kind each, and all are grouped together. The
table has the share of each kind that was found, and how many of the folder's own images were put
with another of them. Look at those, which --merged lists: real sets hold true near-copies.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from lira_pl.images.picture import Picture
from lira_pl.images.related.pictures import group_pictures
from lira_pl.sources.walking import Walker
from lira_pl.storage.atomic import write_text
from lira_pl.storage.spreadsheets import csv_text

COPIED_PER_KIND = 60
FRAMES = 5

Random = np.random.RandomState


def resaved(image: Image.Image, quality: int) -> Image.Image:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality)
    return Image.open(content).convert("RGB")


def cropped(image: Image.Image, share: float, x: float, y: float) -> Image.Image:
    """This share of each side. `x` and `y` run from 0 to 1 over the room that is left."""
    left, top = (1 - share) * x * image.width, (1 - share) * y * image.height
    return resaved(
        image.crop((left, top, left + share * image.width, top + share * image.height)), 90
    )


def frames(image: Image.Image, random: Random) -> list[Image.Image]:
    share, y = random.uniform(0.8, 0.9), random.uniform()
    return [cropped(image, share, step, step * y) for step in np.linspace(0, 1, FRAMES)]


def turned(image: Image.Image, random: Random) -> list[Image.Image]:
    turns = list(Image.Transpose)
    return [image, resaved(image.transpose(turns[random.randint(len(turns))]), 75)]


def toned(image: Image.Image, random: Random) -> Image.Image:
    """Brightened or darkened, with more or less contrast, with another gamma, or grey."""
    factor = random.uniform(1.1, 1.4) ** random.choice([-1, 1])
    edits = (
        ImageEnhance.Brightness(image).enhance(factor),
        ImageEnhance.Contrast(image).enhance(factor),
        image.point(lambda level: round(255 * (level / 255) ** factor)),
        image.convert("L"),
    )
    return resaved(edits[random.randint(len(edits))], 90)


KINDS: dict[str, Callable[[Image.Image, Random], list[Image.Image]]] = {
    "re-saved": lambda image, _: [image, resaved(image, 75)],
    "half size": lambda image, _: [image, image.resize((image.width // 2, image.height // 2))],
    "cropped": lambda image, r: [image, cropped(image, r.uniform(0.8, 0.95), *r.uniform(size=2))],
    "frames": frames,
    "mirrored or turned": turned,
    "toned": lambda image, r: [image, toned(image, r)],
    "toned and cropped": lambda image, r: [image, toned(cropped(image, 0.9, *r.rand(2)), r)],
}


def mosaic(images: list[Image.Image], random: Random) -> Image.Image:
    """A new picture, made of a quarter from each of four of these."""
    parts = [images[row] for row in random.randint(len(images), size=4)]
    whole, (width, height) = parts[0].copy(), parts[0].size
    for part, (x, y) in zip(parts, product((0, width // 2), (0, height // 2)), strict=True):
        whole.paste(part.crop((x, y, x + width // 2, y + height // 2)), (x, y))
    return whole


def originals(folder: Path, size: int | None) -> list[Picture]:
    """In a random order. A size beyond the folder's is made up with mosaics of its images."""
    files, random = [Picture.at(path) for path in Walker(folder).images(folder)], Random(0)
    files = [files[row] for row in random.permutation(len(files))][:size]
    missing = (size or 0) - len(files)
    images = [one.open() for one in files] if missing > 0 else []
    return files + [Picture(f"mosaic {n}", mosaic(images, random)) for n in range(missing)]


def measure(folder: Path, size: int | None) -> tuple[list[object], list[list[str]]]:
    """A row of the table, and the names in each group that holds several of the originals."""
    sources, random = originals(folder, size), Random(0)
    copied = min(len(sources), COPIED_PER_KIND * len(KINDS))
    families = [[picture] for picture in sources]
    for row in range(copied):
        make = [*KINDS.values()][row % len(KINDS)]
        families[row] = [Picture("", image) for image in make(sources[row].open(), random)]
    pictures = [picture for family in families for picture in family]

    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in ("first run", "second run"):
            start = time.process_time()
            groups = group_pictures(pictures, Path(cache))
            seconds.append(f"{time.process_time() - start:.2f}")

    by_family = [set(part) for part in np.split(groups, np.cumsum([*map(len, families)])[:-1])]
    whole = np.array([len(its) == 1 for its in by_family[:copied]])
    found = [f"{whole[kind :: len(KINDS)].mean():.0%}" for kind in range(len(KINDS))]
    names: dict[int, list[str]] = {}
    for source, its in zip(sources, by_family, strict=True):
        for group in its:
            names.setdefault(group, []).append(source.name)
    merged = [group for group in names.values() if len(group) > 1]
    largest = max(map(len, merged), default=1)
    return [folder.name, len(sources), *found, sum(map(len, merged)), largest, *seconds], merged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--size", type=int, help="how many images to take from each folder")
    parser.add_argument("--merged", type=Path, help="a CSV file for the groups of originals")
    arguments = parser.parse_args()
    header = ["Set", "Images", *KINDS, "Merged", "Largest", "CPU seconds", "With the cache"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    all_merged = []
    for folder in arguments.folders:
        row, merged = measure(folder, arguments.size)
        print("|", " | ".join(map(str, row)), "|", flush=True)
        all_merged += merged
    if arguments.merged:
        write_text(arguments.merged, csv_text(all_merged))


if __name__ == "__main__":
    main()
