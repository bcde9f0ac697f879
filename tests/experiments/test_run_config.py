"""Configs, sweeps, and the run.yaml that repeats a run."""

from pathlib import Path

import pytest
import yaml

from tests.helpers import rows, without_times

pytestmark = pytest.mark.usefixtures("no_report")

RESULTS = "runs/eval/results.csv"


def test_run_yaml_repeats_the_run_from_anywhere(lira, shapes, vit, monkeypatch, tmp_path):
    lira(
        "eval --data shapes --shots 2 --seeds 2 --methods lira:alpha=2 clap:epochs=3 --views 1 --backbone",
        vit,
        "--template",
        "a {}",
        "the {}",
    )
    recorded = yaml.safe_load(Path("runs/eval/run.yaml").read_text())["record"]
    assert {"weights", "templates", "split", "precision"} < set(recorded["datasets"][0])
    monkeypatch.chdir(shapes / "test")
    lira("eval --out", tmp_path / "again", "--config", tmp_path / "runs/eval/run.yaml")
    assert without_times(tmp_path / "again/results.csv") == without_times(tmp_path / RESULTS)


def test_a_flag_beats_the_config_wherever_it_stands(lira, bank):
    sweep = {"name": "lira", "sweep": {"kappa0": ["1e-2", 1], "alpha": [0, 1]}}
    Path("c.yaml").write_text(
        yaml.safe_dump({"data": str(bank), "shots": 4, "seeds": 7, "methods": [sweep]})
    )
    lira("eval --shots 2 --config c.yaml")
    results = rows(RESULTS)
    assert {(row["shots"], row["seed"]) for row in results} == {("2", "7")}
    assert len({row["variant"] for row in results}) == 4


def test_a_config_is_never_misread_and_a_huge_sweep_is_refused(lira, bank):
    command, values = "eval --data toy.npz --seeds 1 --config c.yaml", list(range(1, 61))
    sweep = dict.fromkeys(["kappa0", "alpha0", "beta0", "alpha"], values)
    for text, message in (
        ("shots: yes", "--shots"),
        ("shots: true", "--shots"),
        ("shots: [010]", "has 10 training images"),
        ("shots: 1000000000", "less than or equal"),
        (yaml.safe_dump({"methods": [{"name": "lira", "sweep": sweep}]}), "12,960,000 points"),
    ):
        Path("c.yaml").write_text(text)
        assert message in lira(command, status=1)
