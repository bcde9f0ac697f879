"""The YAML files that ship with the package."""

from pathlib import Path
from typing import Any

import yaml

from lira_pl.errors import LiraError

FOLDER = Path(__file__).parent
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file that holds one mapping."""
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise LiraError(f"Could not read {path}: {error}") from error
    if not isinstance(content, dict):
        raise LiraError(f"{path} must hold `name: value` lines.")
    return content


def shipped(name: str) -> dict[str, Any]:
    return read_yaml(FOLDER / f"{name}.yaml")
