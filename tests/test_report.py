import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lira_pl.configs import shipped
from lira_pl.report.significance import compare, holm, paired_test
from lira_pl.report.table import Cell, Table
from lira_pl.report.tables import Estimate
from lira_pl.spreadsheets import as_text, from_text
from tests.helpers import rows, write_bank


def published_cells(method):
    cells = [
        {
            "dataset": dataset,
            "split": "",
            "shots": 2**index,
            "seed": 0,
            "metric": metric,
            "value": value or 0,
        }
        for dataset, metrics in shipped("published")["RN50"]["none"].items()
        for metric, methods in metrics.items()
        for index, value in enumerate(methods[method])
    ]
    return (
        pd.DataFrame(cells)
        .pivot(index=["dataset", "split", "shots", "seed"], columns="metric", values="value")
        .reset_index()
    )


@pytest.mark.parametrize(
    ("metric", "record", "mean", "median", "interval", "p"),
    [
        ("accuracy", (24, 12, 0), 0.5044, 0.455, (-0.2297, 1.2495), 0.1939),
        ("ece", (25, 11, 0), 1.8431, 0.52, (0.7522, 3.0664), 0.00095),
        ("sel99", (17, 1, 0), 6.8061, 3.105, (3.43, 10.3662), 0.00019),
    ],
)
def test_the_papers_cells_give_its_table_a6(metric, record, mean, median, interval, p):
    test = compare(published_cells("lira"), published_cells("bayes-adapter"))[metric]
    assert (test.wins, test.losses, test.ties) == record
    assert (test.mean, test.median) == pytest.approx((mean, median), abs=5e-5)
    assert test.interval == pytest.approx(interval, abs=0.12)
    assert test.p_permutation == pytest.approx(p, rel=0.06, abs=0.001)


def test_holm_gives_the_papers_adjustment():
    assert holm([0.1939, 0.00095, 0.000125, 0.00019]) == pytest.approx(
        [0.1939, 0.0019, 0.0005, 0.00057]
    )


def test_small_samples_are_exact():
    test = paired_test(np.array([1.0, 2, 3, 4, 5]), "greater")
    assert (test.p_sign, test.p_wilcoxon, test.p_permutation) == pytest.approx([1 / 32] * 3)
    assert paired_test(np.zeros(4), "greater").p_permutation == 1


def test_a_failed_selection_is_a_cross():
    texts = [Estimate(5, 1, failed=failed, seeds=3).text(0) for failed in (0, 1, 3)]
    assert texts == ["5 ± 1", "5 ± 1 (1✗)", "✗"]


def test_names_stay_text():
    table = Table("t", "", ["m"], [[Cell(r"=a_b|\x 5%", rank=1)]])
    assert r"\textbf{=a\_b\textbar{}\textbackslash{}x 5\%}" in table.latex()
    assert r"**=a\_b\|\\x 5%**" in table.markdown()
    assert table.csv().endswith("'=a_b|\\x 5%\n")
    names = ["=1+1", "'=1", "-1", "-a", "@x", "001", "'tis"]
    assert [as_text(name) for name in names] == ["'=1+1", "''=1", "-1", "'-a", "'@x", "001", "'tis"]
    assert [from_text(as_text(name)) for name in names] == names


def test_runs_are_merged(lira):
    write_bank(Path("eurosat-RN50.npz"), backbone="RN50")
    write_bank(Path("$<b>_$.npz"), backbone="RN50", seed=1)
    lira("eval --methods lira --shots 1 2 --out a --data eurosat-RN50.npz $<b>_$.npz")
    lira("eval --methods zero-shot lira --shots 1 2 --out b --data eurosat-RN50.npz")
    lira("report a b --out merged")
    assert len(rows("merged/results.csv")) == 18
    page = Path("merged/report.html").read_text("utf-8")
    assert "$&lt;b&gt;_$" in page
    assert "$<b>" not in page
    assert "paper 57.53" in page
    assert "Paired tests of lira" in page
    assert set(re.findall(r'(?:src|href)="(.{1,5})', page)) == {"data:", "#sect"}
    summary = {
        (r["dataset"], r["method"], r["shots"]): float(r["accuracy"])
        for r in rows("merged/summary.csv")
    }
    best = max(summary["eurosat", method, "2"] for method in ("lira", "zero-shot"))
    assert f"**{best:.2f} ± " in Path("merged/tables.md").read_text("utf-8")
    assert rf"\textbf{{{best:.2f} $\pm$" in Path("merged/tables.tex").read_text("utf-8")
    assert len(rows("merged/tables/eurosat-rn50-accuracy.csv")) == 2


def test_only_methods_on_the_same_episodes_are_ranked(lira, bank):
    lira("eval --data toy.npz --shots 1 2 --methods zero-shot --max-test 10")
    lira("eval --data toy.npz --shots 1 2 --methods zero-shot lira")
    tables = Path("runs/eval/tables.md").read_text("utf-8")
    assert "toy, unknown (split bank+test10): Accuracy" in tables
    assert "toy, unknown (split bank): Accuracy" in tables
    assert "over toy (split bank), at 1, 2 shots" in tables
    assert "Paired tests of lira" in tables
