"""The patterns of --layout and --exclude. Both describe paths under the folder that was given."""

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from lira_pl.errors import LiraError
from lira_pl.sources.items import Item
from lira_pl.sources.names import split_name, tidy

_EXAMPLE = '--layout "{split}/{site}/{label}"'


class LayoutError(LiraError):
    """A layout that does not describe these images."""


class Layout:
    """Names the first folders of each path, or with a suffix such as .jpg, the file too."""

    def __init__(self, text: str):
        pieces = re.split(r"\{([^{}/]+)\}", tidy(text).replace("\\", "/").strip("/"))
        self.text, self.names, literals = text, pieces[1::2], pieces[::2]
        if not self.names or re.search("[{}]", "".join(literals)):
            raise LiraError(f"--layout {text!r} needs names in braces, as in {_EXAMPLE}.")
        if len(set(self.names)) < len(self.names):
            raise LiraError(f"--layout {text!r} has one name twice. Write * for the other.")
        last = "{}".join(literals).rpartition("/")[2]
        pattern = "([^/]+)".join(re.escape(one).replace(r"\*", "[^/]*") for one in literals)
        self._pattern = re.compile(pattern + (r"(?:/|\Z)" if "." in last or last == "*" else "/"))

    @property
    def columns(self) -> list[str]:
        return [name for name in self.names if name not in ("label", "split")]

    def describe(self, item: Item, root: Path) -> Item | None:
        """The item with all that its path adds to it, or None if its path does not fit."""
        if not (found := self._pattern.match(_under(root, item.path))):
            return None
        values = dict(zip(self.names, found.groups(), strict=True))
        split = split_name(values["split"]) if "split" in values else None
        if "split" in values and not split:
            return None
        return Item(
            item.picture,
            item.label or tidy(values.get("label", "")),
            item.split or (split.split if split else ""),
            item.group or values.get("group", ""),
            {**{name: values[name] for name in self.columns}, **item.columns},
        )


def is_excluded(path: Path, root: Path, patterns: Sequence[str]) -> bool:
    """A pattern matches the end of a path, or of one of its folders. Its * also matches a /."""
    under = f"/{_under(root, path)}/"
    for pattern in patterns:
        plain = _under(root, Path(pattern.replace("\\", "/")))  # As a shell may have expanded it.
        # All that masks/ holds is masks/ itself, which would otherwise remain as an empty class.
        plain = plain.removesuffix("/*").replace("[", "[[]")
        if any(fnmatchcase(under, f"{start}{plain}/*") for start in ("", "*/")):
            return True
    return False


def _under(root: Path, path: Path) -> str:
    relative = path.relative_to(root) if path.is_relative_to(root) else path
    return unicodedata.normalize("NFC", relative.as_posix())
