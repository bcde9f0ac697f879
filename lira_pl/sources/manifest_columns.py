"""Which columns of a table hold the paths, the labels, the splits and the groups."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from lira_pl.errors import LiraError, listed
from lira_pl.settings.common import ReadOptions
from lira_pl.sources.items import NoLabelsError
from lira_pl.sources.manifest_tables import UNLABELLED, Cells, read_table
from lira_pl.sources.names import folded, plain_split, tidy, words
from lira_pl.storage.archives import is_file

# The usual names, without their spaces and underscores. An earlier line wins over a later one.
_USUAL = {
    "path": (
        "path",
        "filepath filepaths imagepath imgpath paths relativepath",
        "filename filenames file imagefile imagefilename imagename imgname fname",
        "image images img photo picture",
        "imageid imgid idcode",
        "id",
        "name",
    ),
    "label": (
        "label",
        "labels classname labelname",
        "class classes category choice",
        "target species diagnosis",
    ),
    "split": ("split", "set subset"),
    "group": ("group",),
}
# Columns of true and false, and the split that each of the two means.
_SPLIT_SWITCHES = {"istrain": ("train", "test"), "isvalid": ("val", "train")}
_SPLIT_SWITCHES |= {"istest": ("test", "train"), "isval": ("val", "train")}
_TRUTH = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
_LABEL_STUDIO = {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "id"}
# The only other column of a table holds the labels if its header has one of these words. Those
# of the last line must stand alone, since camera_type and light_level are no classes.
_CLASS_WORDS = re.compile(
    r"\b(labels?|class(es)?|category|categories|target|tags?|variety|breed|species|cultivar"
    r"|disease|diagnosis|dx|defect|emotion)\b"
    r"|\A(type|kind|grade|level|severity)\Z"
)


def header_score(options: ReadOptions, header: Sequence[str]) -> int:
    """How many of the four columns a header has."""
    keys = set(map(_key, header))
    return sum(
        _key(chosen) in keys if chosen else not keys.isdisjoint(" ".join(_USUAL[role]).split())
        for role, chosen in _chosen(options).items()
    )


class TableColumns:
    """A table's cells by their meaning."""

    def __init__(self, table: Cells, options: ReadOptions):
        self.table, self.chosen = table, _chosen(options)
        self.keys = [_key(name) for name in table.header]
        self.is_label_studio = "annotationid" in self.keys
        self.label_header = ""  # Of the one column that the labels have been read from.
        self._used: set[int] = set()  # The columns that have been read as paths, labels or splits.

    def paths(self) -> list[str]:
        if not any(self.table.header):
            raise LiraError(f"{self.table.file} is empty. List the images in it, below a header.")
        if (index := self.find("path")) is None:
            raise LiraError(
                f"{self._ask('path', 'has no column of image paths')} If that line is no header, "
                "put one above it, such as path,label."
            )
        return self._read(index)

    def labels(self) -> list[str] | None:
        """None unless the table says which column has them."""
        if self._are_classes(others := self._others):
            labels = [self._only(row, self._ticked(row)) for row in range(len(self.table.rows))]
            self._used.update(others)
            return labels
        index = self.find("label")
        if index is None and self.is_label_studio and len(others) == 1:
            [index] = others  # Each project gives that column a name of its own.
        return None if index is None else self._labels_in(index)

    def required_labels(self) -> list[str]:
        if (labels := self.labels()) is not None:
            return labels
        others, header = self._others, self.table.header
        named = [at for at in others if _CLASS_WORDS.search(" ".join(words(header[at])))]
        for found in (self._asked_for_by_competition(), named if len(others) == 1 else []):
            if len(found) == 1:
                return self._labels_in(found[0])
        if self._are_flags(others):
            row = next(row for row in range(len(self.table.rows)) if len(self._ticked(row)) != 1)
            raise NoLabelsError(self._several(row, self._ticked(row)))
        problem = "has no column that is clearly the labels"
        raise NoLabelsError(self._ask("label", problem, named or others))

    def splits(self) -> list[str] | None:
        if (index := self._split_index()) is None:
            return None
        cells, key = self.table.column(index), self.keys[index]
        if key in _SPLIT_SWITCHES and self._is_true_or_false(index):
            return [_SPLIT_SWITCHES[key][not _TRUTH[cell.lower()]] for cell in self._read(index)]
        splits = {cell: split for cell in set(cells) if (split := plain_split(cell))}
        for row in (row for row, cell in enumerate(cells) if cell not in splits):
            raise self.table.fault(
                row,
                f"the {self.table.header[index]} is {cells[row]!r}. Use train, val or test. If "
                "that column is not the split, rename it, or name another with --split-column.",
            )
        return [splits[cell] for cell in self._read(index)]

    def groups(self) -> list[str] | None:
        return None if (index := self.find("group")) is None else self.table.column(index)

    def rest(self) -> list[dict[str, str]]:
        """Each row's cells that have not been read yet, by header. The group is among them."""
        named = (at for at, key in enumerate(self.keys) if key not in ("", "unnamed0"))
        kept = {self.table.header[at]: at for at in named if at not in self._used}
        return [{name: row[at] for name, at in kept.items()} for row in self.table.rows]

    def find(self, role: str) -> int | None:
        """The column that the user named for this role, or else one with a usual name."""
        places = range(len(self.keys))
        if chosen := self.chosen[role]:
            same = [at for at in places if tidy(self.table.header[at]) == tidy(chosen)]
            tiers = [same, [at for at in places if self.keys[at] == _key(chosen)]]
        else:
            taken = {_key(name) for name in self.chosen.values() if name}
            held = self._holding_pictures if role == "path" else []
            usual = (set(names.split()) - taken for names in _USUAL[role])
            tiers = [*([at for at in held or places if self.keys[at] in u] for u in usual), held]
        found = next(filter(None, tiers), [])
        if len({self.table.header[at] for at in found}) < len(found):
            raise LiraError(f"{self.table.file}: the {role} column is named twice. Remove one.")
        if len(found) > 1:
            raise self._ask(role, f"has several columns that could be the {role}", found)
        if chosen and not found:
            raise self._ask(role, f"has no column called {chosen!r}")
        return found[0] if found else None

    def _read(self, index: int) -> list[str]:
        self._used.add(index)
        return self.table.column(index)

    def _split_index(self) -> int | None:
        """Whatever it is called, a column of train and test keeps test rows out of training."""
        if (index := self.find("split")) is not None:
            return index
        taken = {self.find(role) for role in ("path", "label", "group")}
        found = [at for at in range(len(self.keys)) if at not in taken and self._has_splits(at)]
        if len(found) > 1:
            raise self._ask("split", "has several columns that could be the split")
        return found[0] if found else None

    def _has_splits(self, index: int) -> bool:
        if self.keys[index] in _SPLIT_SWITCHES:
            return self._is_true_or_false(index)
        cells = set(self.table.column(index)) - {""}
        return all(map(plain_split, cells)) and "train" in map(plain_split, cells)

    @cached_property
    def _holding_pictures(self) -> list[int]:
        first_row = self.table.rows[0] if self.table.rows else []
        return [at for at, cell in enumerate(first_row) if cell in self.table.pictures]

    @cached_property
    def _others(self) -> list[int]:
        """The columns that could hold labels."""
        taken = {self.find("path"), self.find("split"), self.find("group")}
        unwanted = {"", "id", "index", "unnamed0", *_SPLIT_SWITCHES}
        unwanted |= _LABEL_STUDIO if self.is_label_studio else set()
        others = [at for at, key in enumerate(self.keys) if at not in taken and key not in unwanted]
        return [at for at in others if not self._has_splits(at)]

    def _asked_for_by_competition(self) -> list[int]:
        """Kaggle's sample submission has the header of the column that is to be predicted."""
        if not is_file(sample := self.table.file.parent / "sample_submission.csv"):
            return []
        asked = read_table(sample, len).header
        return [at for at in self._others if self.table.header[at] in asked]

    def _are_classes(self, columns: list[int]) -> bool:
        """Columns of 0 and 1 are classes if each row has one 1, or if Roboflow wrote them."""
        if self.chosen["label"] or "label" in self.keys or not self._are_flags(columns):
            return False
        if self.table.file.name == "_classes.csv" or UNLABELLED in self.table.header:
            return True
        return all(len(self._ticked(row)) == 1 for row in range(len(self.table.rows)))

    def _are_flags(self, columns: list[int]) -> bool:
        return len(columns) > 1 and all(map(self._is_true_or_false, columns))

    def _is_true_or_false(self, index: int) -> bool:
        return all(row[index].lower() in _TRUTH for row in self.table.rows)

    def _ticked(self, row: int) -> list[str]:
        cells = self.table.rows[row]
        ticked = (self.table.header[at] for at in self._others if _TRUTH[cells[at].lower()])
        return [name for name in ticked if name != UNLABELLED]

    def _labels_in(self, index: int) -> list[str]:
        """A labelling tool also exports the images that nobody has labelled yet."""
        empty = UNLABELLED if self.is_label_studio else ""
        self.label_header, cells = self.table.header[index], enumerate(self._read(index))
        return [self._only(row, self._tags(row, cell)) or empty for row, cell in cells]

    def _tags(self, row: int, cell: str) -> list[str]:
        """Label Studio and JSON files write several labels as a list, and so does pandas."""
        found: Any = [cell]
        for parse in (ast.literal_eval, json.loads) if cell.startswith(("[", "{")) else ():
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                found = parse(cell)
        found = found.get("choices") if isinstance(found, dict) else found
        if not isinstance(found, list) or any(isinstance(name, dict | list) for name in found):
            raise self.table.fault(row, "the label is a record, such as a box. Write its class.")
        return [*map(str, found)]

    def _only(self, row: int, names: Sequence[str]) -> str:
        if len(names) > 1:
            raise self._several(row, names)
        return names[0] if names else UNLABELLED

    def _several(self, row: int, names: Sequence[str]) -> LiraError:
        message = f"the image has the labels {listed(names)}" if names else "no column has a 1"
        message += ". An image has one class, so remove such rows, or give each one label."
        if self._are_flags(self._others):
            first = self.table.header[self._others[0]]
            message += f' To learn just one column, name it, as with --label-column "{first}".'
        return self.table.fault(row, message)

    def _ask(self, role: str, problem: str, likely: Sequence[int] = ()) -> LiraError:
        example = "".join(f' "{self.table.header[at]}"' for at in likely[:1])
        return LiraError(
            f"{self.table.file} {problem}. Its header is: {listed(self.table.header, 20)}. "
            f"Name the right one{', as' * bool(example)} with --{role}-column{example}."
        )


def _chosen(options: ReadOptions) -> dict[str, str | None]:
    return {role: getattr(options, f"{role}_column") for role in _USUAL}


def _key(name: str) -> str:
    return "".join(words(name)) or folded(name)
