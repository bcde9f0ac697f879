"""Finding the images under a folder."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.images.decoding import SUFFIXES, looks_like_image
from lira_pl.sources.names import folded
from lira_pl.storage.outputs import MARKER, is_output

log = logging.getLogger(__name__)

_CLUTTER = {"__macosx", "@eadir", ".ds_store", "thumbs.db", "desktop.ini", ".ipynb_checkpoints"}
# What file managers and Jupyter call a folder that nobody has named, as in "New folder (2)".
_UNNAMED_FOLDER = re.compile(
    r"(new folder|untitled folder|neuer ordner|unbenannter ordner|nouveau dossier"
    r"|dossier sans titre|nueva carpeta|carpeta sin título|nuova cartella|cartella senza nome"
    r"|nova pasta|pasta sem título|nieuwe map|naamloze map|nowy folder|ny mapp|yeni klasör"
    r"|новая папка|新建文件夹|未命名文件夹|新增資料夾|新しいフォルダー?|名称未設定フォルダ|새 폴더"
    r"|무제 폴더)[ (\d)]*"
)


@dataclass
class Walker:
    """Finds images in a fixed order, and remembers what it passed over.

    System clutter and lira-pl's own outputs are passed over in silence.
    """

    ignored: list[Path] = field(default_factory=list)

    def entries(self, folder: Path) -> list[Path]:
        try:
            names = sorted(os.listdir(folder))  # noqa: PTH208
        except OSError as error:
            raise LiraError(f"Could not list {folder}: {error.strerror}.") from error
        has_outputs = MARKER in names
        paths = [folder / name for name in names if not _is_clutter(name)]
        self.ignored += [path for path in paths if path.name.startswith(".")]
        paths = [path for path in paths if not path.name.startswith(".")]
        folders = set(filter(Path.is_dir, paths))
        ours = set(filter(is_output, paths if has_outputs else folders))
        unwanted = ours | set(filter(_is_stray, folders))
        return [path for path in paths if path not in unwanted]

    def images(self, folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
        """At any depth, following links, but not round in a circle."""
        if (real := folder.resolve()) in above:
            return
        for path in self.entries(folder):
            if not path.is_dir():
                if is_image(path):
                    yield path
                else:
                    self.ignored.append(path)
            elif can_list(path):
                yield from self.images(path, above | {real})
            else:
                yield path  # To be reported with the unreadable images.

    def subfolders(self, folder: Path) -> list[Path]:
        entries = self.entries(folder)
        self.ignored += [path for path in entries if not path.is_dir()]
        return [path for path in entries if path.is_dir()]

    def report(self) -> None:
        if ignored := list(dict.fromkeys(self.ignored)):
            kinds = Counter(path.suffix.lower() or "other" for path in ignored)
            log.warning(
                "Ignored as hidden, not an image or outside any class: %s, such as %s",
                listed((f"{count} {kind}" for kind, count in kinds.most_common()), 20),
                listed(sorted(ignored, key=lambda path: not path.is_dir()), 5),
            )


def walk_inputs(path: Path) -> Iterator[Path]:
    """Every image under a folder. A file that is named outright counts, whatever its name."""
    if not path.is_dir():
        yield path
        return
    walker = Walker()
    yield from walker.images(path)
    walker.report()


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES or looks_like_image(file)


def can_list(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def _is_stray(folder: Path) -> bool:
    """A folder that was made by a slip, and given neither a name nor any content."""
    is_unnamed = _UNNAMED_FOLDER.fullmatch(folded(folder.name))
    return bool(is_unnamed) and can_list(folder) and not Walker().entries(folder)


def _is_clutter(name: str) -> bool:
    return name.lower() in _CLUTTER or name.startswith((MARKER, "._"))
