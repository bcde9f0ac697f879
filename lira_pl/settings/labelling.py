"""The settings of `lira label`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from lira_pl.settings.common import (
    Fraction,
    Location,
    Machine,
    Pixels,
    Precision,
    ReadOptions,
    Several,
)


class Labelling(Pixels, ReadOptions, Machine):
    pile: Annotated[list[Location], Field(min_length=1)]
    """The images to sort: folders, image files or manifests."""
    classes: Several[str] | None = None
    """The class names. Without them, you name each class as you meet it."""
    labels: Location | None = None
    """Labels that you already have: a manifest, or a folder of class folders."""
    model: Location | None = None
    """An earlier classifier to start from, with its classes, target, backbone and prompts."""
    out: Location = Path("labelling")
    """The work folder, which keeps your answers and settings, and receives the results."""
    target_accuracy: Fraction | None = None
    """The accuracy wanted of the whole sorted pile. By default 0.95."""
    sample_size: PositiveInt | None = None
    """The images of a large pile that the questions come from. By default 2,000."""
    template: Several[str] | None = None
    """Prompt templates, with {} for the class name. By default, "a photo of a {}." """
    by: str | None = None
    """Also count the classes for each value of this column of a --layout or a manifest."""
    sort_into: Location | None = None
    """A folder in which to put copies of the images, by class, beside `unsure` and `unknown`."""
    link: bool = False
    """Make --sort-into link the images. Links take no space, but need the originals to stay."""
    copy_files: bool | None = Field(None, alias="copy")
    """Make copies again, in a work folder that last sorted with links."""
    csv: bool = False
    """Use no page: read the answers in to_label.csv, write the results and the next round."""
    batch: PositiveInt = 20
    """The images in a round of --csv."""
    audit: bool | None = None
    """Start an audit, which certifies the accuracy from a random sample, or end it."""
    certainty: Fraction = 0.95
    """The probability with which the certificate of --audit holds."""
    port: Annotated[int, Field(ge=0, lt=2**16)] = 0
    """The page's port. By default, any that is free."""
    public_url: str | None = None
    """The address that leads your browser to that port, through a proxy or into a container."""
    browser: bool = True
    """Open the page in your browser. Its link is printed either way."""
    backbone: str | None = None
    """siglip2+dinov2 (the default), siglip2, RN50, ViT-B-16, A+B, MODEL:TAG or a folder."""
    precision: Precision | Literal["auto"] | None = None
    """Of the image encoders. By default auto: bfloat16 for a ViT if the hardware has it."""
    import_: Several[str] | None = Field(None, alias="import")
    """The module of your own adapter, if --model uses one. Importing it runs its code."""
