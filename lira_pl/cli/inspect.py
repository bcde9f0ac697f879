"""`lira inspect`. It decodes no image, and imports torch only for a bank."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lira_pl.errors import printable
from lira_pl.settings.embedding import Inspection
from lira_pl.sources.items import Items, NoLabelsError
from lira_pl.sources.listing import items_in
from lira_pl.sources.reading import locate, read_dataset
from lira_pl.sources.refusals import mask_warning
from lira_pl.sources.walking import Walker

_MOST_CLASSES, _MOST_VALUES = 100, 10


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
        notes += filter(None, [mask_warning([row.path for row in rows])])
        notes.append(f"These images can be predicted or labelled. To learn from them: {error}")
    print(
        "\n".join(map(printable, [*_describe(items), "", *(notes or ["Nothing is passed over."])]))
    )


def _bank(path: Path) -> Items:
    from lira_pl.sources.bank import list_bank

    return list_bank(path)


def _describe(items: Items) -> Iterator[str]:
    yield f"{items.name}: {len(items)} images"
    if items.class_names:
        labels = np.array(items.label_names)
        yield from _section("Classes", labels, items.paths, _MOST_CLASSES, items.class_names)
    if items.split is not None:
        yield from _section(f"Splits ({items.split_name})", items.split, items.paths)
    elif items.class_names:
        yield from ["", "No splits: adapt learns from every image, and eval cuts them by a seed."]
    if items.group_names is not None:
        yield from _section("Groups", items.group_names, items.paths)
    for name, values in items.columns.items():
        if items.group_names is None or values != items.group_names.tolist():
            yield from _section(f"Column {name}", np.array(values), items.paths)


def _section(
    title: str,
    values: np.ndarray,
    paths: list[str],
    most: int = _MOST_VALUES,
    all_of: Sequence[str] = (),
) -> Iterator[str]:
    """Each value, with its count and an example."""
    names, firsts, counts = np.unique(values, return_index=True, return_counts=True)
    found = {str(n): f"{c:>7}  {paths[at]}" for n, at, c in zip(names, firsts, counts, strict=True)}
    lines = dict.fromkeys(all_of, f"{0:>7}") | found
    shown = {name or "(none)": lines[name] for name in list(lines)[:most]}
    yield from ["", f"{title}: {len(lines.keys() - {''})}"]
    yield from (f"  {name:<{max(map(len, shown))}}{line}" for name, line in shown.items())
    if len(lines) > most:
        yield f"  and {len(lines) - most} more"
