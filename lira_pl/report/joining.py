"""Joining the runs of a method that differ only in what they measured.

`--coverage`, `--bins` and `--metrics` are in the config hash, so that adding one runs the episodes
again. They change no other figure, so a report shows all those runs as one series.
"""

from typing import Any

import pandas as pd

from lira_pl.report.naming import Setups
from lira_pl.report.rows import COLUMNS, SERIES, VALIDATION
from lira_pl.storage.hashing import fingerprint

_EPISODE = ["config_hash", "shots", "seed"]


def latest_hashes(results: pd.DataFrame, setups: Setups) -> dict[str, str]:
    """For each config hash, that of the last run of the same series."""
    identities = {}
    for row in results.drop_duplicates("config_hash", keep="last")[SERIES].to_dict("records"):
        config_hash = row.pop("config_hash")
        fitted = {k: v for k, v in setups.get(config_hash, {}).items() if k != "scoring"}
        identities[config_hash] = fingerprint([row, fitted]) if fitted else config_hash
    latest = {identity: config_hash for config_hash, identity in identities.items()}
    return {config_hash: latest[identity] for config_hash, identity in identities.items()}


def joined(results: pd.DataFrame, setups: Setups, latest: dict[str, str]) -> pd.DataFrame:
    """One row an episode: its last, with the further metrics that only earlier ones have."""
    rows, further = results.copy(), list(results.columns[len(COLUMNS) :])
    meant: dict[tuple[str, str], Any] = {}  # What a user's metric last meant, in each series.
    for config_hash in reversed(latest):
        scoring = setups.get(config_hash, {}).get("scoring", {})
        for name, metric in scoring.get("metrics", {}).items():
            if meant.setdefault((latest[config_hash], name), metric) != metric:
                outdated = rows.columns.intersection([name, VALIDATION + name])
                rows.loc[rows["config_hash"] == config_hash, outdated] = float("nan")
    rows["config_hash"] = rows["config_hash"].map(latest).astype(results["config_hash"].dtype)
    rows[further] = rows.groupby(_EPISODE)[further].ffill()
    return rows.drop_duplicates(_EPISODE, keep="last")
