"""Finding the images under a folder or in an archive, and remembering what was passed over."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.images.decoding import SUFFIXES, looks_like_image
from lira_pl.images.picture import Picture
from lira_pl.settings.common import ReadOptions
from lira_pl.sources.items import Item
from lira_pl.sources.names import folded
from lira_pl.sources.patterns import Layout, is_excluded
from lira_pl.storage import archives
from lira_pl.storage.ledger import LEDGER, claimed
from lira_pl.storage.outputs import is_output

log = logging.getLogger(__name__)

# The reasons for passing a file over, each of which follows "Passed over,".
HIDDEN, NO_IMAGE, EXCLUDED = "as hidden", "as no image", "by --exclude"
HAVING_NO_LABEL, NO_SPLIT = "as having no label", "as in no split"
MISFIT = "as not fitting --layout"
CLUTTER, OURS = "as system clutter", "as written by lira-pl"  # Only `lira inspect` names these.

_CLUTTER = {
    *("__macosx", ".ds_store", "thumbs.db", "desktop.ini", ".ipynb_checkpoints", "lost+found"),
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot"),  # Of network shares.
    *("$recycle.bin", "recycler", "system volume information"),
}
# What file managers and Jupyter call a folder that nobody has named, as in "New folder (2)".
_UNNAMED_FOLDER = re.compile(
    r"(new folder|untitled folder|neuer ordner|unbenannter ordner|nouveau dossier"
    r"|dossier sans titre|nueva carpeta|carpeta sin título|nuova cartella|cartella senza nome"
    r"|nova pasta|pasta sem título|nieuwe map|naamloze map|nowy folder|ny mapp|yeni klasör"
    r"|новая папка|新建文件夹|未命名文件夹|新增資料夾|新しいフォルダー?|名称未設定フォルダ|새 폴더"
    r"|무제 폴더)[ (\d)]*"
)


@dataclass(eq=False)
class Folder:
    path: Path
    entries: list["Path | Folder"]  # Its images and its folders, by name.
    other_files: list[Path]

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def folders(self) -> list["Folder"]:
        return [entry for entry in self.entries if isinstance(entry, Folder)]

    @cached_property
    def own_images(self) -> list[Path]:
        return [entry for entry in self.entries if isinstance(entry, Path)]

    @cached_property
    def images(self) -> list[Path]:
        """At any depth."""
        each = (one.images if isinstance(one, Folder) else [one] for one in self.entries)
        return [image for images in each for image in images]

    @property
    def filled(self) -> list["Folder"]:
        return [folder for folder in self.folders if folder.images]

    @property
    def is_empty(self) -> bool:
        return not (self.entries or self.other_files)

    def all_other_files(self) -> list[Path]:
        return [*self.other_files, *(f for one in self.folders for f in one.all_other_files())]


class Walker:
    """Reads what lies under `root`, in a fixed order. It follows links, but not in a circle."""

    def __init__(self, root: Path, options: ReadOptions | None = None):
        self.root, self.options = root, options or ReadOptions()
        self.layout = Layout(self.options.layout) if self.options.layout else None
        self.passed_over: dict[str, dict[Path, None]] = defaultdict(dict)  # By reason, in order.
        if archives.is_archive(root):  # Unpacking photos.zip would not give photos/photos.
            own = root / archives.ARCHIVE.sub("", root.name)
            self.root = own if self.entries(root) == {own: True} else root

    def entries(self, folder: Path) -> dict[Path, bool]:
        """The files and folders that may be data, and whether each is a folder."""
        try:
            found = archives.entries(folder)
        except OSError as error:
            raise LiraError(f"Could not list {folder}: {error.strerror}.") from error
        kept, has_outputs = {}, LEDGER in found and bool(claimed(folder))
        for name, is_folder in sorted(found.items()):
            path = folder / name
            if _is_clutter(name) or (is_folder and _is_stray(path)):
                self.pass_over([path], CLUTTER)
            elif name.startswith("."):
                self.pass_over([path], HIDDEN)
            elif (is_folder or has_outputs) and is_output(path):
                self.pass_over([path], OURS)
            elif not self.excludes(path):
                kept[path] = is_folder
        return kept

    def excludes(self, path: Path) -> bool:
        if not (self.options.exclude and is_excluded(path, self.root, self.options.exclude)):
            return False
        self.pass_over([path], EXCLUDED)
        return True

    def files(self, folder: Path, depth: int = -1, above: Iterable[Path] = ()) -> Iterator[Path]:
        """From up to `depth` levels. A folder that cannot be listed is among them."""
        above = {*above, folder.resolve()}
        for path, is_folder in self.entries(folder).items():
            if not is_folder or _is_shut(path):
                yield path
            elif depth != 1 and path.resolve() not in above:
                yield from self.files(path, depth - 1, above)

    def images(self, folder: Path) -> Iterator[Path]:
        return filter(self._is_image, self.files(folder))

    def item(self, image: Path) -> Item:
        """With what the layout says of it, if it fits."""
        item = Item(Picture.at(image))
        return (self.layout and self.layout.describe(item, self.root)) or item

    def tree(self, folder: Path, above: Iterable[Path] = ()) -> Folder:
        found, above = Folder(folder, [], []), {*above, folder.resolve()}
        for path, is_folder in self.entries(folder).items():
            if not is_folder:
                (found.entries if self._is_image(path) else found.other_files).append(path)
            elif _is_shut(path):
                found.entries.append(Folder(path, [path], []))
            elif path.resolve() not in above:
                found.entries.append(self.tree(path, above))
        return found

    def pass_over(self, paths: Iterable[Path], reason: str) -> None:
        for path in paths:
            self.passed_over[reason][path] = None

    def mark_as_read(self, table: Path) -> None:
        self.passed_over[NO_IMAGE].pop(table, None)

    def summary(self, without: Iterable[str] = ()) -> list[str]:
        """A line for each reason."""
        lines = []
        for reason, paths in self.passed_over.items():
            if paths and reason not in without:
                kinds = Counter(path.suffix.lower() or "other" for path in paths).most_common()
                counts = listed((f"{count} {kind}" for kind, count in kinds), 20)
                lines.append(f"Passed over, {reason}: {counts}, such as {listed(paths, 3)}")
        return lines

    def report(self) -> None:
        for line in self.summary(without=(CLUTTER, OURS)):
            log.warning("%s", line)

    def _is_image(self, file: Path) -> bool:
        """So is a folder that cannot be listed, to be reported with the unreadable images."""
        if file.suffix.lower() in SUFFIXES or looks_like_image(file) or file.is_dir():
            return True
        self.pass_over([file], NO_IMAGE)
        return False


def _is_shut(folder: Path) -> bool:
    return not os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()


def _is_stray(folder: Path) -> bool:
    """A folder that was made by a slip, and given neither a name nor any content."""
    is_unnamed = _UNNAMED_FOLDER.fullmatch(folded(folder.name))
    return bool(is_unnamed) and not _is_shut(folder) and not Walker(folder).entries(folder)


def _is_clutter(name: str) -> bool:
    return name.lower() in _CLUTTER or name.startswith((LEDGER, "._"))
