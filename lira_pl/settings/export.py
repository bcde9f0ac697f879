"""The settings of `lira export`."""

from pathlib import Path

from pydantic import Field

from lira_pl.settings.common import Location, ReadOptions, Several


class Export(ReadOptions):
    model: Location
    """A file from `lira adapt` or `lira label`."""
    out: Location = Path("model.onnx")
    """The .onnx file to write."""
    any_size: bool = False
    """Make the model resize images itself, so that their height and width are free."""
    first_stage: bool = False
    """Write only the first stage, as a small model. It is unsure of what it would send on."""
    check_on: Several[Location] | None = None
    """Your own images, folders or manifests on which to check the model too. Up to 32 are used."""
    backbone: str | None = None
    """Where the classifier's backbone is now, if it has moved. The weights must be the same."""
    cache: Location | None = None
    """The cache that knows your backbones. By default, lira-pl in your user cache folder."""
    import_: Several[str] | None = Field(None, alias="import")
    """The module of your own adapter, if the classifier uses one. Importing it runs its code."""
