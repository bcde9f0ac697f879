"""Telling series apart: which were run on the same episodes, and what to call each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from lira_pl.storage.hashing import fingerprint

_METHOD_SIDE = ("adapter", "encoder_adapter")


def method_name(row: Mapping[str, Any]) -> str:
    tuned = "(tuned)" if row["tuning"] == "validation" else ""
    return " ".join(filter(None, [row["method"], row["variant"], tuned]))


def name_series(results: pd.DataFrame, setups: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """For each config hash, its `label`, its `condition`, and whether that condition is `latest`.

    A condition is a dataset with its backbone, split, prompts and protocol. Only series of one
    condition may be ranked against each other.
    """
    series = results.drop_duplicates("config_hash").to_dict("records")
    conditions: dict[str, list[dict[str, Any]]] = defaultdict(list)
    versions: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)  # The last, by constants.
    last_rows = {config_hash: at for at, config_hash in enumerate(results["config_hash"])}
    for row in sorted(series, key=lambda row: last_rows[row["config_hash"]]):
        setup = setups.get(row["config_hash"], {})
        facts = {"split": row["split"], **setup, **setup.get("protocol", {})}
        row["facts"] = {k: v for k, v in facts.items() if k not in (*_METHOD_SIDE, "protocol")}
        row["title"] = f"{row['dataset']}, {row['backbone']}"
        conditions[row["title"]].append(row["facts"])
        row["constants"] = setup.get("adapter", {}).get("constants", "")
        row["version"] = fingerprint([setup.get(key) for key in _METHOD_SIDE])
        versions[row["backbone"], method_name(row)][row["constants"]] = row["version"]
    for row in series:
        facts, others = row["facts"], conditions[row["title"]]
        own = _telling_facts(facts, others)
        row["condition"] = f"{row['title']} ({', '.join(own)})" if own else row["title"]
        row["latest"] = facts == others[-1]
        row["label"] = method_name(row)
        last = versions[row["backbone"], row["label"]]
        if row["constants"] and len(last) > 1:
            row["label"] += f" ({row['constants']})"
        if row["version"] != last[row["constants"]]:
            row["label"] += f" #{row['version'][:6]}"
    names = pd.DataFrame(
        series, columns=["config_hash", "label", "condition", "latest"], dtype=object
    )
    # Rows whose setup.yaml is gone can be told apart only by their hash.
    alike = names.duplicated(["condition", "label"], keep="last")
    names.loc[alike, "label"] += " #" + names.loc[alike, "config_hash"].str[:6]
    return names.astype({"latest": bool})


def _telling_facts(facts: Mapping[str, Any], others: Sequence[Mapping[str, Any]]) -> list[str]:
    """Just enough of them to part this condition from the others."""
    told = []
    for key, value in facts.items():
        alike = [other for other in others if other.get(key) == value]
        if len(alike) < len(others):
            told.append(f"{key} {value}")
        others = alike
    return told
