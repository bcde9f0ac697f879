import itertools
from pathlib import Path

import pytest
import torch

from lira_pl.metrics import functional, standard_metrics
from lira_pl.report import drawing
from lira_pl.report.record import Record
from lira_pl.report.store import ResultStore, claim_results_folder
from lira_pl.storage.hashing import fingerprint


@pytest.fixture
def no_drawing(monkeypatch):
    """Figures get placeholder files. Gives the names of the charts that would have been drawn."""
    names = []

    def draw(chart):
        names.append(chart.name)
        return drawing.Drawn(b"pdf", b"png")

    monkeypatch.setattr(drawing, "draw", draw)
    return names


@pytest.fixture
def write_run():
    """Add one method's results to a folder, from random logits. Gives each record's outcomes."""

    def write(
        folder,
        method="lira",
        shots=(1, 2),
        seeds=(1, 2),
        classes="abc",
        images=60,
        setup=None,
        **columns,
    ):
        claim_results_folder(Path(folder))
        store = ResultStore(Path(folder))
        series = {
            "dataset": "toy",
            "backbone": "RN50",
            "split": "official",
            "variant": "",
            "tuning": "none",
        }
        series |= {"method": method, "in_calibration_pool": False, **columns}
        setup = {"weights": "w", **(setup or {})}
        setup["adapter"] = {"settings": {}, **setup.pop("adapter", {}), "version": "1"}
        series["config_hash"] = fingerprint([series, setup])
        written = []
        for k, seed in itertools.product(shots, seeds):
            generator = torch.Generator().manual_seed(int(fingerprint([series, k, seed])[:8], 16))
            labels = (torch.linspace(0, 0.999, images) ** 2 * len(classes)).long()  # Unbalanced.
            logits = torch.randn(images, len(classes), generator=generator)
            logits[torch.arange(images), labels] += 2
            metrics = standard_metrics()
            metrics.update(logits, labels)
            measured = metrics.compute()
            row = {
                name: float(v) * (1 if name in ("nll", "brier", "aurc") else 100)
                for name, v in measured.items()
            }
            row |= {
                "shots": k,
                "seed": seed,
                "n_support": k,
                "fit_seconds": 1,
                "predict_seconds": 1,
            }
            seen = functional.outcomes(logits, labels)
            written.append((Record.of(series | row, seen, list(classes)), seen))
            store.save(written[-1][0])
        store.write_setups({series["config_hash"]: setup})
        store.write_results(store.results(record.row for record, _ in written))
        return written

    return write
