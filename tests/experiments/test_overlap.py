from pathlib import Path

import numpy as np
import pytest

from tests.helpers import rows, write_bank


def test_each_feature_set_has_its_own_row_whatever_its_width(lira, monkeypatch):
    monkeypatch.setattr("lira_pl.experiments.overlap.write_report", lambda *_: None)
    noise, more = np.random.default_rng(0), {}
    with np.load(write_bank(Path("plain.npz"))) as plain:
        for split in ("train", "val", "test"):
            labels = plain[f"{split}_labels"]
            more[f"{split}_perfect"] = np.eye(7)[labels] + 0.01 * noise.normal(
                size=(len(labels), 7)
            )
            more[f"{split}_useless"] = noise.normal(size=(len(labels), 90))
    write_bank(Path("toy.npz"), feature_sets=["original", "perfect", "useless"], **more)
    for _ in range(2):
        lira("overlap --data toy.npz --bins 20")
    found = [(row["features"], float(row["overlap"])) for row in rows("runs/overlap/overlap.csv")]
    assert [name for name, _ in found] == ["original", "pruned", "perfect", "useless"]
    assert (found[2][1], found[3][1]) == (0, pytest.approx(1, abs=0.1))
