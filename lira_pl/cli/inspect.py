"""`lira inspect`. It decodes no image, and imports torch only for a bank."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

from lira_pl.errors import listed, printable
from lira_pl.settings.embedding import Inspection
from lira_pl.sources.items import Items, NoLabelsError
from lira_pl.sources.listing import items_in
from lira_pl.sources.reading import locate, read_dataset
from lira_pl.sources.walking import Walker
from lira_pl.storage.archives import is_file

_MOST_CLASSES, _MOST_VALUES = 100, 10
_NONE = "(none)"


def run(settings: Inspection) -> None:
    notes: list[str] = []

    def report(walker: Walker) -> None:
        notes.extend(walker.summary())

    path = locate(settings.dataset, settings.root)
    try:
        if path and path.suffix.lower() == ".npz":
            items = _bank(path)
        else:
            items = read_dataset(settings.dataset, settings, report=report)
    except NoLabelsError as error:
        rows = list(items_in([path], settings, report)) if path else []
        if not rows:
            raise
        items = replace(Items.of(rows), name=settings.dataset)
        notes.append(f"These images can be predicted or labelled. To learn from them: {error}")
    files = (one.source for one in items.pictures if isinstance(one.source, Path))
    if missing := [file for file in files if not is_file(file)]:
        notes.append(f"{len(missing)} of the images are not there, such as {listed(missing, 3)}")
    lines = [*_describe(items), "", *(notes or ["Nothing is passed over."])]
    print("\n".join(map(printable, lines)))


def _bank(path: Path) -> Items:
    from lira_pl.sources.bank import list_bank

    return list_bank(path)


def _describe(items: Items) -> Iterator[str]:
    yield f"{items.name}: {len(items)} images"
    if items.class_names:
        yield from _section("Classes", items, items.label_names, _MOST_CLASSES, items.class_names)
    if items.split is not None:
        yield from _section("Splits", replace(items, split=None), items.split.tolist())
    elif items.class_names:
        yield from ["", "No splits: adapt learns from every image, and eval cuts them by a seed."]
    groups = [] if items.group_names is None else items.group_names.tolist()
    if groups:
        yield from _section("Groups", items, groups)
    for name, values in items.columns.items():
        if values != groups:
            yield from _section(f"Column {name}", items, values)


def _section(
    title: str, items: Items, values: list[str], most: int = _MOST_VALUES, known: Sequence[str] = ()
) -> Iterator[str]:
    """Each value, with its count in each split and an example. `known` ones may have no row."""
    examples = dict(zip(reversed(values), reversed(items.paths), strict=True))
    counts = {split: Counter(compress(values, items.is_in(split))) for split in items.splits}
    names = sorted({*known, *examples})
    width = max(len(name or _NONE) for name in names[:most])
    yield from ["", f"{title}: {len(set(names) - {''})}"]
    for name in names[:most]:
        sizes = (f"{its[name]:>7} {split * (len(counts) > 1)}" for split, its in counts.items())
        yield f"  {name or _NONE:<{width}}{''.join(sizes)} {examples.get(name, '')}"
    if len(names) > most:
        yield f"  and {len(names) - most} more"
