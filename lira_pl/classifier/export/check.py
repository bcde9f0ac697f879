"""The comparison of an exported model with the classifier that it came from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lira_pl.adapters.task import first_views
from lira_pl.classifier.decisions.decide import DECISIONS
from lira_pl.classifier.export.graph import INPUT, OUTPUTS, StageHead
from lira_pl.classifier.export.runtime import Arrays, OnnxRuntimeError, run_onnx
from lira_pl.classifier.inputs import predictions, probabilities, read_inputs
from lira_pl.classifier.model import Model
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.errors import LiraError, UnreadableImageError, listed, printable
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.settings.common import ReadOptions
from lira_pl.sources.listing import items_in, require_existing

TOLERANCE = 1e-3
MOST_OWN_IMAGES = 32

# Near certainty, even a wrong model agrees to the tolerance, so logarithms are compared as well.
_LOG_TOLERANCE = 0.01  # Plus `TOLERANCE` of the logarithm itself.
_LEAST_PROBABILITY = 1e-30  # float32 holds little less.
_PATTERN_SIZES = ((331, 250), (150, 203))  # One is shrunk and wide, the other enlarged and tall.
_PATTERN_CELLS = (2, 9, 60)  # Along each side: from a wash of colour to a fine grain.
_BATCH = 8


@dataclass(frozen=True)
class Agreement:
    """The largest differences between an exported model and its classifier."""

    images: int
    probability: float
    novelty: float  # 0 for a classifier with no novelty score.

    def __str__(self) -> str:
        return (
            f"On {self.images} images, it gives the classifier's decisions, and its probabilities "
            f"differ by at most {self.probability:.1g}."
        )


def patterns() -> list[Picture]:
    """Images of no class, which a classifier is seldom sure of."""
    generator = np.random.default_rng(0)
    grids = [
        (Image.fromarray(generator.integers(256, size=(cells, cells, 3), dtype=np.uint8)), size)
        for size in _PATTERN_SIZES
        for cells in _PATTERN_CELLS
    ]
    return [Picture("a test pattern", grid.resize(size)) for grid, size in grids]


def own_pictures(
    paths: Sequence[Path], rules: PixelRules, options: ReadOptions | None
) -> list[Picture]:
    """The first of the user's images, decoded as the classifier decodes them."""
    require_existing(paths)
    opened = []
    for item in islice(items_in(paths, options), MOST_OWN_IMAGES):
        picture = item.picture.with_rules(rules)
        try:
            opened.append(Picture(picture.name, picture.open()))
        except UnreadableImageError as error:
            raise LiraError(f"Cannot check on {printable(picture.name)}: {error}.") from error
    if paths and not opened:
        raise LiraError(f"There are no images in {listed(paths)}.")
    return opened


def expected_outputs(
    model: Model, extractor: FeatureExtractor, pictures: Sequence[Picture]
) -> Arrays:
    """What `lira predict` makes of images that are already in 8-bit RGB."""
    rules = PixelRules(model.origin.pixels.framing)
    model = replace(model, origin=replace(model.origin, pixels=rules))
    chunks = list(read_inputs(model, lambda: extractor, pictures))
    rows = list(predictions(chunks))
    return {
        "probabilities": np.concatenate(list(probabilities(chunks))),
        "novelty": np.array([row.novelty for row in rows], float),  # None becomes NaN.
        "decision": np.array([DECISIONS.index(row.decision) for row in rows]),
    }


def stage_outputs(
    head: StageHead, extractor: FeatureExtractor, pictures: Sequence[Picture], framing: Any
) -> Arrays:
    """The same for a first stage alone."""
    pictures = [picture.with_rules(PixelRules(framing)) for picture in pictures]
    features = first_views(extractor.images(pictures, keep=False, sets=head.sets)[0])
    return {name: values.numpy() for name, values in zip(OUTPUTS, head(features), strict=True)}


def check_export(
    file: Path,
    model: Model,
    pictures: Sequence[Picture],
    expected: Arrays,
    resize: Callable[[Image.Image], Image.Image],
) -> Agreement:
    """Raise an error unless the file answers as the classifier does, in a batch and alone."""
    pixels = [np.asarray(resize(picture.open())) for picture in pictures]
    batches = [*_batches(pixels), [0]]
    try:
        answers = run_onnx(file, [{INPUT: np.stack([pixels[i] for i in b])} for b in batches])
    except OnnxRuntimeError as error:
        raise LiraError(
            f"ONNX Runtime cannot run the export of {model.method}, so it was not kept. It lacks "
            "some operators in float64, so try float32 in the adapter's `logits`.\n"
            f"It says: {error}"
        ) from error
    rows = [row for batch in batches for row in batch]
    found = {name: np.concatenate([answer[name] for answer in answers]) for name in OUTPUTS}
    agreement = compare(found, {name: expected[name][rows] for name in OUTPUTS}, model)
    return replace(agreement, images=len(pictures))


def compare(found: Arrays, expected: Arrays, model: Model) -> Agreement:
    ours, theirs = found["probabilities"], expected["probabilities"]
    logs = [np.log(one.clip(_LEAST_PROBABILITY)) for one in (ours, theirs)]
    novelties = found["novelty"], expected["novelty"]
    # Rounding alone may carry an image that lies on a threshold across it.
    is_borderline = abs(theirs.max(1) - model.acceptance.threshold) <= abs(ours - theirs).max(1)
    if model.novelty:
        is_borderline |= abs(expected["novelty"] - model.novelty.threshold) <= TOLERANCE
    agrees = {
        "probabilities": np.allclose(ours, theirs, rtol=0, atol=TOLERANCE)
        and np.allclose(logs[0], logs[1], rtol=TOLERANCE, atol=_LOG_TOLERANCE),
        "novelty scores": np.allclose(*novelties, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True),
        "decisions": (is_borderline | (found["decision"] == expected["decision"])).all(),
    }
    if wrong := [name for name, is_same in agrees.items() if not is_same]:
        raise LiraError(
            f"The export of {model.method} gives other {' and '.join(wrong)} than the classifier, "
            "so it was not kept. An adapter's `logits` must score each image on its own, and use "
            "no random numbers. `lira predict` still runs the classifier."
        )
    novelty = np.nan_to_num(abs(novelties[0] - novelties[1])).max()
    return Agreement(len(ours), float(abs(ours - theirs).max()), float(novelty))


def _batches(pixels: Sequence[np.ndarray]) -> Iterable[list[int]]:
    """Only images of one size can share a batch."""
    by_shape = defaultdict(list)
    for row, image in enumerate(pixels):
        by_shape[image.shape].append(row)
    for rows in by_shape.values():
        yield from (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
