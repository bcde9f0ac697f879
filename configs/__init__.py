"""The YAML files that ship with the package."""

from pathlib import Path
from typing import Any

from lira_pl.storage.yaml_files import read_yaml

FOLDER = Path(__file__).parent


def shipped(name: str) -> dict[str, Any]:
    return read_yaml(FOLDER / f"{name}.yaml")
