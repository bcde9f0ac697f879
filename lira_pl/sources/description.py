"""What a dataset's YAML file says."""

import re
from pathlib import Path

from lira_pl import configs
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES
from lira_pl.settings.common import Fraction, Settings, Several
from lira_pl.sources.splitting import DEFAULT_SHARES
from lira_pl.storage.yaml_files import read_yaml

BENCHMARKS = {path.stem: path for path in sorted((configs.FOLDER / "datasets").glob("*.yaml"))}


class RemoteFile(Settings):
    url: str
    checksum: str  # sha256:HEX, or git-blob:HEX for the file's object name in git.
    fits_public_copy: bool = True

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class TorchvisionSource(Settings):
    dataset: str
    folder: str  # Where torchvision leaves what belongs in the dataset's folder.


class Description(Settings):
    folder: str  # Under --root.
    images: str = "."  # Under the folder.
    templates: Several[str] = list(DEFAULT_TEMPLATES)
    clap_templates: list[str] = []
    split_file: RemoteFile | str | None = None
    torchvision: TorchvisionSource | None = None
    # How to list and split the images when there is no JSON split file:
    layout: str = "class_folders"
    shares: tuple[Fraction, Fraction] = DEFAULT_SHARES
    ignore: list[str] = []
    rename: dict[str, str] = {}
    strip: re.Pattern[str] = re.compile("")  # What to remove from each class folder's name.

    @classmethod
    def load(cls, path: Path) -> "Description":
        return cls.checked(read_yaml(path), path)

    @property
    def split_file_name(self) -> str:
        file = self.split_file
        return file.name if isinstance(file, RemoteFile) else file or ""

    @property
    def has_public_split(self) -> bool:
        return isinstance(self.split_file, RemoteFile) and self.split_file.fits_public_copy
