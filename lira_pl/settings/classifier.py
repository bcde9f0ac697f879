"""The settings of the commands that make and use a classifier."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    Field,
    PositiveInt,
)

from lira_pl.settings.common import Encoding, Fraction, Location, Machine, Method, Seed, Several


class Adaptation(Encoding):
    data: str | None = None
    """A folder of class folders, a CSV manifest, a benchmark name or a feature bank."""
    classes: Several[str] | None = None
    """Class names alone, for a zero-shot classifier."""
    method: Method = Field("lira-plus")  # type: ignore[assignment]
    """A method's name or class path, with optional settings."""
    constants: Several[Location] | None = None
    """Files from `lira calibrate`, in place of the shipped constants."""
    shots: PositiveInt | None = None
    """Use at most this many images a class. By default, all of them."""
    seed: Seed = 1
    """Draws the images for --shots, and seeds a method that is random."""
    validation: str | None = None
    """Labelled images that certify the accept threshold. By default, the val split of --data."""
    target_accuracy: Fraction = 0.95
    """The accuracy wanted of the accepted images."""
    certainty: Fraction = 0.95
    """The probability with which a certified threshold holds."""
    out: Location = Path("model.safetensors")
    """The classifier file to write."""


class Predicting(Machine):
    model: Location
    """A file from `lira adapt`."""
    inputs: Annotated[list[Location], Field(min_length=1)]
    """Image files, folders of them, CSV manifests, or banks, whose test features are used."""
    out: Location = Path("predictions.csv")
    """The .csv or .jsonl file to write."""
    top_k: PositiveInt | None = None
    """Also write the k most likely classes and their probabilities."""
    contact_sheet: Location | None = None
    """An HTML file that shows the images by class and decision."""
    target_accuracy: Fraction | None = None
    """Accept at this confidence, as an estimate, in place of the classifier's own threshold."""
    backbone: str | None = None
    """Where the classifier's backbone is now, if it has moved. The weights must be the same."""
