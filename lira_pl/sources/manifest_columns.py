"""Which columns of a table hold the paths, the labels, the splits and the groups."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from lira_pl.errors import LiraError, listed
from lira_pl.sources.manifest_tables import Table
from lira_pl.sources.names import folded, plain_split, tidy, words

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


@dataclass(frozen=True)
class Columns:
    """The headers of a manifest's columns. One that is None is found by its usual names."""

    path: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None

    def score(self, header: Sequence[str]) -> int:
        """How many of the four columns a header has."""
        names = set(map(_key, header))
        return sum(
            _key(chosen) in names if chosen else not names.isdisjoint(" ".join(usual).split())
            for chosen, usual in zip(astuple(self), _USUAL.values(), strict=True)
        )


USUAL_COLUMNS = Columns()


class Reading:
    """A table's cells by their meaning."""

    def __init__(self, table: Table, columns: Columns):
        self.table, self.columns = table, columns
        self.keys = [_key(name) for name in table.header]
        self.is_label_studio = "annotationid" in self.keys

    @property
    def allows_unlabelled(self) -> bool:
        """Labelling tools also export the images that nobody has labelled yet."""
        return self.is_label_studio or self._is_one_hot()

    def paths(self) -> list[str]:
        if not any(self.table.header):
            raise LiraError(f"{self.table.file} is empty. List the images in it, below a header.")
        if (index := self.find("path")) is None:
            raise self._ask("path", "has no column of image paths")
        return self.table.column(index)

    def labels(self) -> list[str] | None:
        """None unless the table says which column has them."""
        others = self._others()
        if self._is_one_hot():
            return [self._one_hot_label(row, others) for row in range(len(self.table.rows))]
        index = self.find("label")
        if index is None and self.is_label_studio and len(others) == 1:
            [index] = others  # Each project gives that column a name of its own.
        if index is None:
            return None
        return [self._one_label(row, cell) for row, cell in enumerate(self.table.column(index))]

    def required_labels(self) -> list[str]:
        if (labels := self.labels()) is not None:
            return labels
        if len(others := self._others()) != 1:
            raise self._ask("label", "has no column that is clearly the labels")
        return self.table.column(others[0])

    def splits(self) -> list[str] | None:
        if (index := self._split_index()) is None:
            return None
        cells, key = self.table.column(index), self.keys[index]
        if key in _SPLIT_SWITCHES and self._is_true_or_false(index):
            return [_SPLIT_SWITCHES[key][not _TRUTH[cell.lower()]] for cell in cells]
        splits = {cell: split for cell in set(cells) if (split := plain_split(cell))}
        for row in (row for row, cell in enumerate(cells) if cell not in splits):
            raise self.table.fault(
                row,
                f"the {self.table.header[index]} is {cells[row]!r}. Use train, val or test. If "
                "that column is not the split, rename it, or name another with --split-column.",
            )
        return [splits[cell] for cell in cells]

    def groups(self) -> list[str] | None:
        return None if (index := self.find("group")) is None else self.table.column(index)

    def find(self, role: str) -> int | None:
        """The column that the user named for this role, or else one with a usual name."""
        if chosen := getattr(self.columns, role):
            same = [at for at, name in enumerate(self.table.header) if tidy(name) == tidy(chosen)]
            tiers = [same, [at for at, key in enumerate(self.keys) if key == _key(chosen)]]
        else:
            taken = {_key(name) for name in astuple(self.columns) if name}
            tiers = [
                [at for at, key in enumerate(self.keys) if key in set(names.split()) - taken]
                for names in _USUAL[role]
            ]
        found = next(filter(None, tiers), [])
        if len({self.table.header[at] for at in found}) < len(found):
            raise LiraError(f"{self.table.file}: the {role} column is named twice. Remove one.")
        if len(found) > 1:
            raise self._ask(role, f"has several columns that could be the {role}")
        if chosen and not found:
            raise self._ask(role, f"has no column called {chosen!r}")
        return found[0] if found else None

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

    def _others(self) -> list[int]:
        """The columns that could hold labels."""
        taken = {self.find("path"), self.find("split"), self.find("group")}
        unwanted = {"", "id", "index", "unnamed0", *_SPLIT_SWITCHES}
        unwanted |= _LABEL_STUDIO if self.is_label_studio else set()
        others = [at for at, key in enumerate(self.keys) if at not in taken and key not in unwanted]
        return [at for at in others if not self._has_splits(at)]

    def _is_one_hot(self) -> bool:
        """Whether each class has a column of 0 and 1."""
        if self.columns.label or "label" in self.keys:
            return False
        if len(others := self._others()) < 2 or not all(map(self._is_true_or_false, others)):
            return False
        if {self.keys[at] for at in others}.isdisjoint(" ".join(_USUAL["label"]).split()):
            return True
        # A column called target holds the labels, unless it is plainly one class among others.
        return all(sum(_TRUTH[row[at].lower()] for at in others) == 1 for row in self.table.rows)

    def _is_true_or_false(self, index: int) -> bool:
        return all(row[index].lower() in _TRUTH for row in self.table.rows)

    def _one_hot_label(self, row: int, classes: list[int]) -> str:
        cells, header = self.table.rows[row], self.table.header
        names = [header[at] for at in classes if _TRUTH[cells[at].lower()]]
        return self._only(row, [name for name in names if name != "Unlabeled"])  # Roboflow's word.

    def _one_label(self, row: int, cell: str) -> str:
        if not cell.startswith(('["', '{"choices"')):
            return cell
        try:
            names = json.loads(cell)
        except json.JSONDecodeError:
            return cell
        return self._only(row, names["choices"] if isinstance(names, dict) else names)

    def _only(self, row: int, names: Sequence[str]) -> str:
        if len(names) > 1:
            message = f"the image has the labels {listed(names)}. Give each image one class."
            raise self.table.fault(row, message)
        return names[0] if names else ""

    def _ask(self, role: str, problem: str) -> LiraError:
        return LiraError(
            f"{self.table.file} {problem}. Its header is: {listed(self.table.header, 20)}. "
            f"Name the column with --{role}-column. A manifest's columns are named by "
            f"{listed(f'--{each}-column' for each in _USUAL)}."
        )


def _key(name: str) -> str:
    return "".join(words(name)) or folded(name)
