"""The settings of the commands that make and use a classifier."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from lira_pl.settings.common import (
    BandNumbers,
    Distributed,
    Encoding,
    Fraction,
    Location,
    Machine,
    Method,
    Name,
    Precision,
    ReadOptions,
    Seed,
    Several,
    ValueRange,
)

DEFAULT_METHOD, DEFAULT_BACKBONE = "lira-plus", "siglip2+dinov2"


class Adaptation(Encoding):
    data: str | None = None
    """A folder or an archive of class folders, a manifest, a benchmark name or a feature bank."""
    classes: Several[str] | None = None
    """Class names alone, for a zero-shot classifier."""
    unlabelled: Several[Location] | None = None
    """Folders, manifests or banks of unlabelled images, which the classifier also learns from."""
    backbone: Name | None = None
    """siglip2+dinov2 (the default), siglip2, RN50, ViT-B-16, A+B, MODEL:TAG or a folder."""
    precision: Precision | Literal["auto"] = "auto"  # type: ignore[assignment]
    """Of the image encoders. auto is bfloat16 for a ViT if the hardware has it, or else float32."""
    method: Method = Field(DEFAULT_METHOD)  # type: ignore[assignment]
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
    contact_sheet: Location | None = None
    """An HTML file that shows the support images whose labels look wrong."""


class Predicting(Distributed, ReadOptions, Machine):
    model: Location
    """A file from `lira adapt`."""
    inputs: Annotated[list[Location], Field(min_length=1)]
    """Image files, folders, archives, manifests, or banks, whose test features are used."""
    out: Location = Path("predictions.csv")
    """The .csv or .jsonl file to write."""
    top_k: PositiveInt | None = None
    """Also write the k most likely classes and their probabilities."""
    coverage: Fraction | None = None
    """Also write a set of classes for each image, which holds the true one this often."""
    by: str | None = None
    """Also tally the predictions by this column of a --layout or a manifest, such as a site."""
    contact_sheet: Location | None = None
    """An HTML file that shows the doubtful images, and then each class."""
    sort_into: Location | None = None
    """A folder to copy the images into, by class, beside `unsure` and `unknown`."""
    copy_files: bool = Field(True, alias="copy")
    """Copy the images for --sort-into, which is the default."""
    link: bool = False
    """Make --sort-into link to the images, and not copy them. Keep the originals where they are."""
    target_accuracy: Fraction | None = None
    """Accept at this confidence, as an estimate, in place of the classifier's own threshold."""
    backbone: str | None = None
    """Where the classifier's backbone is now, if it has moved. The weights must be the same."""
    precision: Precision | Literal["auto"] | None = None
    """Of the image encoders. By default, as the classifier was made."""
    value_range: ValueRange | None = None
    """The values of black and white in deep images, if they are not the classifier's."""
    bands: BandNumbers | None = None
    """The bands to show as red, green and blue, if they are not the classifier's."""
    label_column: str | None = None
    """A manifest's column of classes. The predictions are scored against it."""
    import_: Several[str] | None = Field(None, alias="import")
    """The module of your own adapter, if the classifier uses one. Importing it runs its code."""

    @property
    def copies(self) -> bool:
        return self.copy_files and not self.link
