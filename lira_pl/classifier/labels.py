"""What a Python caller has given as labels, class names and groups."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lira_pl.errors import LiraError, listed
from lira_pl.sources.class_text import NO_NAME
from lira_pl.sources.names import as_class, tidy, usual_spellings

ClassNames = Sequence[str] | Mapping[Any, str] | None

_MISSING = ("None", "nan", "<NA>", "NaT")  # How Python, NumPy and pandas print an empty cell.


def label_list(y: Any) -> list[Any]:
    labels = _column(y, "y")
    are_text = all(isinstance(label, str) and label.strip() for label in labels)
    if not (are_text or all(map(_is_whole_number, labels))):
        raise LiraError("y must be all integers or all text, with none missing.")
    return labels


def class_places(labels: Sequence[Any], classes: Sequence[Any]) -> list[int]:
    places = {label: place for place, label in enumerate(classes)}
    spelt = {label: as_class(label, classes) for label in set(labels)}
    if unknown := set(spelt.values()) - places.keys():
        raise LiraError(f"These labels are not among the classes: {listed(unknown)}.")
    return [places[spelt[label]] for label in labels]


def group_names(groups: Any) -> list[str]:
    """An image whose group is missing gets "", which is no group."""
    names = _column(groups, "groups")
    return [str(one) if isinstance(one, str) or str(one) not in _MISSING else "" for one in names]


def named_classes(
    labels: list[Any] | None, class_names: ClassNames, allows_empty: bool
) -> dict[Any, str]:
    """Each class's name, by its label. A number is no name, as it may just be a class's index."""
    classes = sorted(set(labels or ()))
    if class_names is None:
        if classes and isinstance(classes[0], str):  # Cat and cat are one class.
            as_given = {tidy(label): label for label in classes}
            classes = sorted(
                as_given[name] for name in {*usual_spellings(Counter(labels)).values()}
            )
        return {label: label if isinstance(label, str) else NO_NAME for label in classes}
    if isinstance(class_names, str | set):
        raise LiraError("class_names must be a list, or a mapping from label to name.")
    given = _column(list(class_names), "class_names")
    if isinstance(class_names, Mapping):
        named = dict(zip(given, class_names.values(), strict=True))
        # scikit-learn's cross_val_predict replaces each label by its place in sorted order.
        readings = [named, dict(enumerate(named[label] for label in sorted(named)))]
    elif labels is None and len(set(given)) < len(given):
        raise LiraError("class_names has one name twice. Give each class a name of its own.")
    else:
        readings = _readings_of_list(given, classes)
    for named in readings:
        if not all(str(name).strip() for name in named.values()):
            raise LiraError("A class's name is empty. Give each class a name.")
        if labels is None:
            return {label: str(name) for label, name in named.items()}
        if named.keys() >= set(classes):
            return {c: str(named[c]) for c in (sorted(named) if allows_empty else classes)}
    raise LiraError(f"class_names must name each of the {len(classes)} classes in y.")


def _readings_of_list(names: list[Any], classes: list[Any]) -> list[dict[Any, Any]]:
    """The names are the labels themselves, or follow their order, or are indexed by them."""
    in_order = [dict(zip(classes, names, strict=True))] if len(names) == len(classes) else []
    return [{name: name for name in names}, *in_order, dict(enumerate(names))]


def _column(values: Any, name: str) -> list[Any]:
    """Plain Python values, from a list, an array, a tensor, a series or a table of one column."""
    values = list(values) if isinstance(values, Iterator) else values
    array = np.asarray(values.tolist() if isinstance(values, Tensor) else values, object)
    if not array.ndim or array.shape[1:] not in ((), (1,)):
        raise LiraError(f"{name} must be one list of values, and has the shape {[*array.shape]}.")
    return [one.item() if isinstance(one, np.generic | Tensor) else one for one in array.ravel()]


def _is_whole_number(label: object) -> bool:
    return isinstance(label, int) or (isinstance(label, float) and label.is_integer())
