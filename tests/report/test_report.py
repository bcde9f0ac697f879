import re
from pathlib import Path

import pytest

from tests.helpers import rows, without_times, write_bank

pytestmark = pytest.mark.usefixtures("no_drawing")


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
    assert "toy (split bank+test10): Accuracy" in tables
    assert "## toy: Accuracy" in tables
    assert "over K = 1, 2 on toy." in tables
    assert "results on toy (split bank+test10) are left out (6 of 18" in tables
    assert "Paired tests of lira" in tables


def test_the_overall_mean_is_over_shared_seeds_or_says_that_there_are_none(lira, bank):
    lira("eval --data toy.npz --shots 8 --methods zero-shot --seeds 2")
    lira("eval --data toy.npz --shots 1 --methods lira --seeds 1 2")
    assert "No episode was run by every method" in Path("runs/eval/tables.md").read_text("utf-8")
    lira("eval --data toy.npz --shots 1 --methods zero-shot --seeds 2")
    (shared,) = [
        r for r in rows("runs/eval/results.csv") if (r["method"], r["seed"]) == ("lira", "2")
    ]
    overall = {row["Method"]: row for row in rows("runs/eval/tables/overall.csv")}
    assert overall["lira"]["NLL"] == f"{float(shared['nll']):.3f}"


def test_a_subset_has_no_published_figure_and_its_rivals_keep_their_tests(lira):
    write_bank(Path("eurosat-RN50.npz"), backbone="RN50")
    command = "eval --data eurosat-RN50.npz --shots 1 2 --methods lira"
    assert "(paper" not in lira(command, "zero-shot", "--max-test", 50)
    assert "(paper" in lira(command, "tip")
    tests = rows("runs/eval/tables/paired-tests-of-lira-rn50.csv")
    assert {row["Against"] for row in tests} == {"zero-shot", "tip"}


def test_own_constants_keep_their_name_in_any_order_and_outlast_their_file(lira, bank):
    lira("calibrate --data toy.npz --methods lira --shots 1 --episodes 1")
    command = "eval --data toy.npz --shots 1 --seeds 1 --methods zero-shot lira --out"
    lira(command, "shipped")
    assert "--constants applies to: lira." in lira(command, "own", "--constants", "fusion.yaml")
    for order in ("shipped own", "own shipped"):
        lira(f"report {order}")
        names = {row["Method"] for row in rows("runs/report/tables/overall.csv")}
        assert names == {"zero-shot", "lira", "lira (fusion) †"}
    assert "add --methods" in lira("eval --config own/run.yaml --constants fusion.yaml", status=1)
    Path("fusion.yaml").unlink()
    lira("eval --config own/run.yaml --out again")
    assert without_times("again/results.csv") == without_times("own/results.csv")
    assert "such as: runs/report" in lira("report runs", status=1)


def test_a_trained_run_shows_its_loss(lira, bank):
    lira("train --data toy.npz --shots 2 --seeds 1 --methods lira lira-f:epochs=3")
    assert "<h3>Fine-tuning</h3>" in Path("runs/train/report.html").read_text("utf-8")


def test_constants_files_do_not_supersede_across_backbones_or_hide_the_tests(lira):
    for seed, backbone in enumerate(["one", "two"]):
        write_bank(Path(f"toy-{backbone}.npz"), backbone=backbone, seed=seed)
        lira(f"calibrate --data toy-{backbone}.npz --methods lira --shots 1 --episodes 1")
        command = f"eval --data toy-{backbone}.npz --shots 1 2 --seeds 1 --methods zero-shot lira"
        lira(command, "--constants", "fusion.yaml")
    lira(command, "--constants", Path("fusion.yaml").rename("other.yaml"))
    tables = Path("runs/eval/tables.md").read_text("utf-8")
    assert "earlier version" not in tables
    assert "Paired tests of lira, one" in tables
    assert "Paired tests of lira (other), two" in tables


def test_more_seeds_make_a_condition_the_latest(lira, bank):
    for more in ("--seeds 1", "--seeds 1 --max-per-class 4", "--seeds 2"):
        lira(f"eval --data toy.npz --shots 1 --methods zero-shot {more}")
    assert "on toy (split bank)." in Path("runs/eval/tables.md").read_text("utf-8")


def test_a_trial_on_some_test_images_leaves_the_whole_runs_files_as_they_were(lira, bank):
    lira("eval --data toy.npz --shots 1 --seeds 1 --methods zero-shot lira")
    files = ["tables/overall.csv", "tables/toy-accuracy.csv", "figures/toy-accuracy.csv"]
    before = [rows(f"runs/eval/{file}") for file in files]
    printed = lira("eval --data toy.npz --shots 1 --seeds 1 --methods lira --max-test 10")
    assert "on toy (split bank+test10)." in printed
    assert [rows(f"runs/eval/{file}") for file in files] == before


def test_the_folder_of_a_refused_command_does_not_stop_a_merge(lira, write_run, bank):
    write_run("run")
    lira("eval --data toy.npz --shots 99 --out refused", status=1)
    assert "refused holds no results, so it is left out" in lira("report run refused")
    lira("report refused", status=1)
    assert "mistyped holds no results" in lira("report run mistyped", status=1)
