"""The settings of `lira embed`."""

from lira_pl.settings.common import Distributed, Location
from lira_pl.settings.experiments import Subsets


class Embedding(Distributed, Subsets):
    data: str
    """A benchmark name, a folder, a manifest or a dataset YAML file."""
    out: Location
    """The .npz file to write."""
    ignore_labels: bool = False
    """Take every image as unlabelled. A folder with no folders in it is taken so anyway."""
