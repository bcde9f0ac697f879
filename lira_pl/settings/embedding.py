"""The settings of `lira embed` and `lira inspect`."""

from lira_pl.settings.common import Distributed, Locating, Location
from lira_pl.settings.experiments import Subsets


class Inspection(Locating):
    dataset: str
    """A folder, an archive, a manifest, a benchmark name, a dataset YAML file or a bank."""


class Embedding(Distributed, Subsets):
    data: str
    """A benchmark name, a folder, an archive, a manifest or a dataset YAML file."""
    out: Location
    """The .npz file to write."""
    ignore_labels: bool = False
    """Take every image as unlabelled. A folder with no folders in it is taken so anyway."""
