"""Names for files and folders that every file system takes, and tells apart."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import count

_LONGEST_NAME = 200  # In bytes. File systems allow 255, and a suffix and a number may follow.
_NOT_IN_NAMES = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f\u2028\u2029]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def portable(name: str) -> str:
    short = name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")
    safe = _NOT_IN_NAMES.sub("_", short)
    return f"_{safe}" if not safe or _WINDOWS_DEVICE.match(safe) else safe


def folded(name: str) -> str:
    """macOS and Windows take names that differ only in case or in accents' encoding as one."""
    return unicodedata.normalize("NFC", name).casefold()


class FreeNames:
    """Hands out x.png, then x (2).png and so on, and never a name that is taken."""

    def __init__(self, taken: Iterable[str]):
        self._taken = set(map(folded, taken))
        self._candidates: dict[str, Iterator[str]] = {}  # Kept, since thousands may share a name.

    def take(self, stem: str, suffix: str = "") -> str:
        numbered = (f"{stem}{suffix}" if n == 1 else f"{stem} ({n}){suffix}" for n in count(1))
        candidates = self._candidates.setdefault(stem + suffix, numbered)
        name = next(name for name in candidates if folded(name) not in self._taken)
        self._taken.add(folded(name))
        return name
