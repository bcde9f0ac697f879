"""Images listed in a table: their paths, and perhaps their labels, splits and other columns."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.settings.common import ReadOptions
from lira_pl.sources.items import Item
from lira_pl.sources.manifest_columns import TableColumns, header_score
from lira_pl.sources.manifest_paths import find_files
from lira_pl.sources.manifest_tables import JSON, TEXT, UNLABELLED, WORKBOOKS, read_table
from lira_pl.sources.names import class_key, folded, split_name, tidy
from lira_pl.sources.refusals import require_known_format
from lira_pl.sources.walking import HAVING_NO_LABEL, NO_SPLIT, Walker
from lira_pl.storage.archives import PARQUET, is_file

log = logging.getLogger(__name__)

_NOT_A_LABEL = re.compile(r"#N/A|#[A-Z/\d]+[!?]|NaN|<NA>")  # A formula's error, or pandas' gap.
_PERHAPS_NO_LABEL = {"NA", "N/A", "n/a", "nan", "NULL", "null"}  # Gaps in R, NumPy and SQL.

TableReader = Callable[[TableColumns, Walker], list[Item]]


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (*TEXT, *WORKBOOKS, *JSON, PARQUET) and is_file(path)


def open_manifest(file: Path, options: ReadOptions) -> TableColumns:
    return TableColumns(read_table(file, partial(header_score, options), options.encoding), options)


def listed_items(columns: TableColumns, walker: Walker, needs_labels: bool = False) -> list[Item]:
    """Every row, in the table's order."""
    rows = _rows(columns, walker, needs_labels).values()
    return [item._replace(label="") if item.label == UNLABELLED else item for item in rows]


def labelled_items(columns: TableColumns, walker: Walker) -> list[Item]:
    """Each labelled image once, sorted, so that the order of the lines changes no episode."""
    table, rows = columns.table, _rows(columns, walker, needs_labels=True)
    # A split with no label at all is a competition's hidden test.
    complete = {row.split for row in rows.values() if row.label}
    firsts, labelled = dict[str, Item](), dict[tuple[str, str], Item]()
    for at, row in rows.items():
        if not row.label and row.split in complete:
            raise table.fault(at, "the label is empty. Fill it in, or remove the row.")
        if _NOT_A_LABEL.fullmatch(row.label):
            raise table.fault(at, f"the label is {row.label}. Correct it, or remove the row.")
        if row.label not in ("", UNLABELLED):
            if clash := _disagreement(row, firsts.setdefault(row.picture.name, row)):
                raise table.fault(at, f"{row.picture.name} {clash}. Keep one.")
            labelled.setdefault((row.picture.name, row.split), row)
    walker.pass_over(
        (r.path for r in rows.values() if r.picture.name not in firsts), HAVING_NO_LABEL
    )
    _require_classes(columns, {row.label for row in firsts.values()})
    items = list(labelled.values())
    require_known_format([item.path for item in items])
    return items if table.pictures else sorted(items, key=lambda item: item.path)


def shards_among(files: Iterable[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() == PARQUET]


def shard_items(shards: Sequence[Path], walker: Walker, read: TableReader) -> list[Item]:
    """A Hugging Face dataset, whose shards or their folders are named for the splits."""
    splits, places = dict[Path, str](), dict[Path, None]()
    for shard in shards:
        in_folder = shard.parent != walker.root and split_name(shard.parent.name)
        named = in_folder or split_name(shard.stem)
        splits[shard] = named.split if named else ""
        places[shard.parent.parent if in_folder else shard.parent] = None
    if len(places) > 1:
        raise LiraError(f"{walker.root} holds several sets of shards. Give one: {listed(places)}.")
    items = []
    for shard, split in splits.items():
        walker.mark_as_read(shard)
        if split or not any(splits.values()):
            found = read(open_manifest(shard, walker.options), walker)
            items += [item._replace(split=split or item.split) for item in found]
        else:
            walker.pass_over([shard], NO_SPLIT)
    return items


def _rows(columns: TableColumns, walker: Walker, needs_labels: bool) -> dict[int, Item]:
    table, layout, written = columns.table, walker.layout, columns.paths()
    labels = splits = blank = [""] * len(written)
    # Predicting needs neither, so columns that are unclear stop it only if a flag names them.
    with suppress(*() if needs_labels or columns.chosen["label"] else [LiraError]):
        is_required = needs_labels and not (layout and "label" in layout.names)
        labels = (columns.required_labels() if is_required else columns.labels()) or blank
    with suppress(*() if needs_labels or columns.chosen["split"] else [LiraError]):
        splits = columns.splits() or blank
    if not table.pictures.keys().isdisjoint(written):
        pictures = [table.pictures.get(cell) or Picture.at(Path(cell)) for cell in written]
    else:
        # The ids in test.csv are those of test/, though the table alone is a set with no splits.
        named = split_name(table.file.stem)
        places = [split or (named.split if named else "train") for split in splits]
        pictures = [*map(Picture.at, find_files(table, written, labels, places, walker))]
    groups = map(tidy, columns.groups() or blank)
    items = map(Item, pictures, map(tidy, labels), splits, groups, columns.rest())
    return {
        at: (layout and layout.describe(item, walker.root)) or item
        for at, item in enumerate(items)
        if not (walker.options.exclude and walker.excludes(item.path))
    }


def _disagreement(row: Item, first: Item) -> str | None:
    if class_key(row.label) != class_key(first.label):
        return f"is labelled both {first.label!r} and {row.label!r}"
    if row.group != first.group:
        return f"is in both of the groups {first.group!r} and {row.group!r}"
    return None


def _require_classes(columns: TableColumns, labels: set[str]) -> None:
    """Stop at labels that may be several tags, unless a flag has named their column."""
    file, header = columns.table.file, columns.label_header
    if gaps := labels & _PERHAPS_NO_LABEL:
        log.warning("In %s, %r is read as a class. Remove its rows if it is none.", file, min(gaps))
    if not (joined := _of_several_tags(labels, header)):
        return
    message = (
        f"In {file}, labels such as {min(joined)!r} join the names of other classes, but an image "
        "has one class."
    )
    if columns.chosen["label"] or not header:
        log.warning("%s Each of them is read as a class of its own.", message)
        return
    raise LiraError(
        f"{message} Remove those rows. Or make each of them a class of its own, with "
        f'--label-column "{header}".'
    )


def _of_several_tags(labels: set[str], header: str) -> list[str]:
    """Beside the labels cat and dog, "cat dog" is two tags. Beside apple, "apple pie" is one.

    After ; or |, one known class is enough, and in a column called tags so is a shared word.
    """
    keys = {label: class_key(label) for label in labels}
    parts = {label: set(re.split(r"\s*[,;|+/]\s*|\s+", key)) for label, key in keys.items()}
    classes, uses = set(keys.values()), Counter(chain(*parts.values()))
    shared = {word for word, count in uses.items() if count > 1 and folded(header) == "tags"}

    def is_joined(label: str) -> bool:
        tags = set(re.split(r"\s*[;|]\s*", keys[label])) - {keys[label]}
        return parts[label] <= classes or bool(tags & classes or parts[label] & shared)

    return [label for label in labels if len(parts[label]) > 1 and is_joined(label)]
