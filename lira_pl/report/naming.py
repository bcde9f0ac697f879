"""Telling series apart: which of them were run on the same episodes, and what to call each.

A series is the rows of one config hash. A condition is a dataset with its backbone, split, prompts,
protocol and setting. Only the series of one condition are ranked against each other, and only the
conditions of one setting are averaged.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from lira_pl.errors import LiraError, listed
from lira_pl.report.rows import valid_text
from lira_pl.storage.hashing import fingerprint

Setups = Mapping[str, Mapping[str, Any]]  # The content of setup.yaml, by config hash.
Series = dict[str, Any]

NAMING_COLUMNS = {
    "config_hash": object,
    "name": object,  # Unique within a condition. It is what --reference takes.
    "label": object,  # The name as it is shown, with the method's display name.
    "constants": object,  # The name of the user's constants file, if there is one.
    "earlier": bool,  # Whether the method was run again with other settings or code.
    "source": object,  # The dataset's name, with a hash if others have it too, and any shift.
    "setting": object,  # The backbone and the protocol, as the end of a title.
    "is_plain": bool,  # Whether the protocol is the papers' own.
    "test_split": object,  # Under shift, `split` is that of the dataset that gave the shots.
    "condition": object,
    "details": object,  # The end of `condition`, which tells it from the dataset's others.
    "latest": bool,  # Whether this is the dataset's condition that the overall table uses.
    "encoder_adapter": object,
    "other_settings": object,  # A hash of the settings, apart from the choice of features.
}
_METHOD_SIDE = ("adapter", "encoder_adapter")
_NOT_FACTS = (*_METHOD_SIDE, "protocol", "dataset", "backbone", "unlabelled", "scoring")
_SHORT_HASH = 6


def parse_display_names(entries: Iterable[str] | None) -> dict[str, str]:
    """Read entries such as `lira=LiRA-CLIP`."""
    names = {}
    for entry in entries or ():
        method, _, shown = (part.strip() for part in entry.partition("="))
        if not (method and shown):
            raise LiraError(f"Write the display name {entry!r} as METHOD=NAME, as in lira=LiRA.")
        names[method] = shown
    return names


def method_name(row: Mapping[str, Any], display_names: Mapping[str, str] | None = None) -> str:
    method = (display_names or {}).get(row["method"], row["method"])
    tuned = "(tuned)" if row["tuning"] == "validation" else ""
    calibrated = "" if row["calibrator"] == "none" else f"+ {row['calibrator']}"
    return " ".join(filter(None, [method, row["variant"], tuned, calibrated]))


def protocol_words(row: Mapping[str, Any]) -> list[str]:
    """How a row's episodes differ from the plain ones."""
    words = {
        f"unlabelled {row['unlabelled']} images": row["unlabelled"] != "none",
        f"imbalance {row['imbalance']:.10g}": row["imbalance"] != 1,
        f"label noise {row['label_noise']:.10g}": row["label_noise"] != 0,
        f"{row['classes']} classes": row["classes"] != "all",
        "under shift": row["test_dataset"] != row["dataset"],
    }
    return [text for text in words if words[text]]


def setting_suffix(row: Mapping[str, Any]) -> str:
    """What follows a title, as in ", RN50, under shift". A bank may name no backbone."""
    backbone = [] if row["backbone"] == "unknown" else [row["backbone"]]
    return "".join(f", {words}" for words in backbone + protocol_words(row))


def name_series(
    results: pd.DataFrame,
    setups: Setups,
    classes: Mapping[str, Sequence[str]],
    display_names: Mapping[str, str],
) -> pd.DataFrame:
    """One row for each config hash, with the `NAMING_COLUMNS`. `classes` is by config hash."""
    series = results.drop_duplicates("config_hash").to_dict("records")
    last_rows = {config_hash: at for at, config_hash in enumerate(results["config_hash"])}
    oldest_first = sorted(series, key=lambda one: last_rows[one["config_hash"]])
    _find_sources(oldest_first, setups, classes)
    _find_conditions(oldest_first, setups)
    _find_versions(oldest_first, setups)
    for one in series:
        one["name"] = method_name(one) + one["suffix"]
        one["label"] = method_name(one, display_names) + one["suffix"]
    series = [{k: valid_text(v) if isinstance(v, str) else v for k, v in s.items()} for s in series]
    names = pd.DataFrame(series, columns=list(NAMING_COLUMNS)).astype(NAMING_COLUMNS)
    # Two series can still read alike, if their setup.yaml is gone or they share a display name.
    names["earlier"] |= names.duplicated(["condition", "name"], keep="last")
    for column in ("name", "label"):
        alike = names.duplicated(["condition", column], keep="last")
        names.loc[alike, column] += " #" + names.loc[alike, "config_hash"].str[:_SHORT_HASH]
    return names


def _find_sources(
    oldest_first: Sequence[Series], setups: Setups, classes: Mapping[str, Sequence[str]]
) -> None:
    """Tell apart the datasets that share a name, such as two folders called `data`."""
    by_name: dict[tuple[str, ...], list[list[Series]]] = defaultdict(list)
    for one in oldest_first:
        one["setting"], one["is_plain"] = setting_suffix(one), not protocol_words(one)
        one["limits"] = one["split"].partition("+")[2]
        one["content"] = str(setups.get(one["config_hash"], {}).get("content", ""))
        one["classes"] = classes.get(one["config_hash"])
    for one in sorted(oldest_first, key=lambda one: (not one["content"], bool(one["limits"]))):
        datasets = by_name[one["dataset"], one["setting"], one["test_dataset"]]
        equal = [own for own in datasets if any(one["content"] == s["content"] for s in own)]
        alike = [own for own in datasets if all(_may_be_one_dataset(one, s) for s in own)]
        if not (found := equal or alike):
            datasets += (found := [[]])
        found[0].append(one)
    for (name, _, tested), datasets in by_name.items():
        for own in datasets:
            mark = f" ({own[0]['content'][:_SHORT_HASH]})" if len(datasets) > 1 else ""
            for one in own:
                one["source"] = name + mark + ("" if tested == name else f" to {tested}")


def _may_be_one_dataset(first: Series, second: Series) -> bool:
    """For series whose images differ. A limit such as --max-test can be the cause of that."""
    if not (first["content"] and second["content"]):
        return True
    known = first["classes"] and second["classes"]
    return first["limits"] != second["limits"] and (
        not known or first["classes"] == second["classes"]
    )


def _find_conditions(oldest_first: Sequence[Series], setups: Setups) -> None:
    by_title: dict[str, list[Series]] = defaultdict(list)
    for one in oldest_first:
        by_title[one["source"] + one["setting"]].append(one)
    for title, group in by_title.items():
        for one in group:
            one["facts"] = _facts(one, setups.get(one["config_hash"]))
        # A quick trial on some test images neither renames nor displaces a run on all of them.
        latest = max(
            reversed(group), key=lambda one: (not one["test_subset"], one["config_hash"] in setups)
        )
        for one in group:
            peers = [peer["facts"] for peer in group if peer["test_subset"] == one["test_subset"]]
            split = "test_split" if "test_split" in one["facts"] else "split"
            one["test_split"] = one["facts"][split]
            told = [f"{split} {one['test_split']}"] if one["test_subset"] else []
            told = list(dict.fromkeys(told + _telling_facts(one["facts"], peers)))
            one["details"] = f" ({', '.join(told)})" if told else ""
            one["condition"] = title + one["details"]
            one["latest"] = one["facts"] == latest["facts"]


def _facts(series: Series, setup: Mapping[str, Any] | None) -> dict[str, Any]:
    if setup is None:
        return {"split": series["split"], "setup": "unknown"}
    facts = {"split": series["split"], **setup, **setup.get("protocol", {})}
    return {key: value for key, value in facts.items() if key not in _NOT_FACTS}


def _telling_facts(facts: Mapping[str, Any], others: Sequence[Mapping[str, Any]]) -> list[str]:
    """Just enough of a condition's facts to tell it from the others."""
    told = []
    for key, value in facts.items():
        alike = [other for other in others if other.get(key) == value]
        if len(alike) < len(others):
            told.append(f"{key} {listed(value, len(value)) if isinstance(value, list) else value}")
        others = alike
    return told


def _find_versions(oldest_first: Sequence[Series], setups: Setups) -> None:
    """Mark a method's earlier versions, and name its constants files if it has several."""
    newest: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)  # By method, then constants.
    for one in oldest_first:
        setup = setups.get(one["config_hash"], {})
        adapter = setup.get("adapter", {})
        settings = {k: v for k, v in adapter.get("settings", {}).items() if k != "features"}
        one["constants"] = adapter.get("constants", "")
        one["encoder_adapter"] = str(setup.get("encoder_adapter") or "")
        one["other_settings"] = fingerprint([repr(settings), one["tuning"], one["calibrator"]])
        one["version"] = fingerprint([setup.get(key) for key in _METHOD_SIDE]) if setup else ""
        one["versions"] = newest[one["setting"], method_name(one)]
        if setup:
            one["versions"][one["constants"]] = one["version"]
    for one in oldest_first:
        constants, version = one["constants"], one["version"]
        one["earlier"] = bool(version) and version != one["versions"][constants]
        one["suffix"] = f" ({constants})" if constants and len(one["versions"]) > 1 else ""
        one["suffix"] += f" #{version[:_SHORT_HASH]}" if one["earlier"] else ""
