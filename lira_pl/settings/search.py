"""The settings of `lira search`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from lira_pl.settings.common import Location, Machine, Pixels, Precision, ReadOptions


class Searching(Pixels, ReadOptions, Machine):
    query: str
    """Some words in quotes, as in "a red boat", or an image file to find more like."""
    inputs: Annotated[list[Location], Field(min_length=1)]
    """Image files, folders, archives, manifests, or banks, whose test features are used."""
    count: PositiveInt = 30
    """The number of hits."""
    out: Location | None = None
    """A .csv file to write. Without this or a contact sheet, the hits are printed."""
    contact_sheet: Location | None = None
    """An HTML file that shows the hits."""
    backbone: str | None = None
    """siglip2+dinov2 (the default), siglip2, RN50, ViT-B-16, A+B, MODEL:TAG or a folder."""
    precision: Precision | Literal["auto"] = "auto"
    """Of the image encoders. auto is bfloat16 for a ViT if the hardware has it, or else float32."""
