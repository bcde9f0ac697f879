"""YAML that means what it looks like.

YAML 1.1 reads `010` as 8, `yes` as true and `1:30` as 90, and it lets a repeated key replace the
first. Here only plain decimal numbers, `true`, `false` and `null` are anything but text. YAML
1.2 is no cure, since it reads a class called `010` as 10.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from lira_pl.errors import LiraError
from lira_pl.storage.atomic import write_text
from lira_pl.storage.hashing import plain

MAX_VALUES = 1_000_000  # With aliases written out. The largest shipped file has 4,000.
MAX_DEPTH = 50  # Python's recursion must outlast it.

_DECIMAL = r"[-+]?(0|[1-9][0-9]*)"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": _DECIMAL,
    "float": rf"({_DECIMAL}(\.[0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.inf|\.nan",
    "merge": "<<",
}
_MERGE = "tag:yaml.org,2002:merge"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [
            (f"tag:yaml.org,2002:{kind}", re.compile(rf"({pattern})\Z"))
            for kind, pattern in _SCALARS.items()
        ]
    }

    def construct_document(self, node: yaml.Node) -> Any:
        _count_values(node, {}, 0)
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that either this module or YAML 1.1 would read as something else."""

    yaml_implicit_resolvers = (
        yaml.SafeDumper.yaml_implicit_resolvers | _Loader.yaml_implicit_resolvers
    )


def _count_values(node: yaml.Node, counted: dict[int, int], depth: int) -> int:
    """Check a node before it is built, since a few nested aliases can stand for gigabytes."""
    if depth > MAX_DEPTH:
        raise yaml.YAMLError(f"it is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in counted:
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _require_distinct_keys(node)
            children = [child for pair in node.value for child in pair]
        counted[id(node)] = 1 + sum(_count_values(child, counted, depth + 1) for child in children)
    if counted[id(node)] > MAX_VALUES:
        raise yaml.YAMLError(f"with its aliases, it holds more than {MAX_VALUES:,} values.")
    return counted[id(node)]


def _require_distinct_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
            if key.value in seen:
                line = key.start_mark.line + 1
                raise yaml.YAMLError(f"line {line} repeats the key {key.value!r}. Keep only one.")
            seen.add(key.value)


def parse_yaml(text: str | bytes) -> Any:
    """Raises `yaml.YAMLError`."""
    return yaml.load(text, _Loader)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file that holds one mapping."""
    try:
        content = parse_yaml(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise LiraError(f"Could not read {path}: {error}") from error
    if not isinstance(content, dict):
        raise LiraError(f"{path} must hold `name: value` lines.")
    return content


def write_yaml(path: Path, content: object) -> None:
    options: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 100}
    write_text(path, yaml.dump(plain(content), Dumper=_Dumper, allow_unicode=True, **options))
