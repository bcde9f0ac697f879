import re
import shutil
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import recall_score

from lira_pl.report.estimates import SeedMean
from lira_pl.report.table import Cell, Table, latex_pages
from lira_pl.storage.spreadsheets import as_text, from_text
from tests.helpers import rows

pytestmark = pytest.mark.usefixtures("no_drawing")


def table(stem):
    return {next(iter(row.values())): row for row in rows(f"runs/report/tables/{stem}.csv")}


def test_a_failed_selection_is_a_cross():
    texts = [SeedMean(5, 1, failed=failed, seeds=3).text(0) for failed in (0, 1, 3)]
    assert texts == ["5 ± 1", "5 ± 1 (1✗)", "✗"]


def test_names_stay_text():
    shown = Table("t\r\nu", "", ["m"], [[Cell("a\rb\x1b--c")], [Cell(r"=a_b|\x 5%", rank=1)]])
    latex, markdown = shown.latex("tab:t"), shown.markdown()
    assert r"\textbf{=a\_b\textbar{}\textbackslash{}x 5\%}" in latex
    assert r"a b\textbackslash{}x1b-{}-c \\" in latex
    assert r"**=a\_b\|\\x 5%**" in markdown
    assert markdown.startswith("## t u\n")
    assert not set("\r\x1b") & set(latex + markdown)
    assert shown.csv().endswith("'=a_b|\\x 5%\n")
    names = ["=1+1", "'=1", "-1", "-a", "@x", "001", "'tis"]
    assert [as_text(name) for name in names] == ["'=1+1", "''=1", "-1", "'-a", "'@x", "001", "'tis"]
    assert [from_text(as_text(name)) for name in names] == names


def test_a_name_that_looks_like_one_of_our_marks_is_only_a_name(lira, write_run):
    write_run("run", dataset="eurosat", split="official+test", test_subset=False)
    for variant in ("try #2", "(other)", "++"):
        write_run(
            "run", dataset="eurosat", split="official+test", test_subset=False, variant=variant
        )
    lira("report run")
    overall = table("overall-rn50")
    assert list(overall) == ["lira", "lira try #2", "lira (other)", "lira ++"]
    assert "paper" in overall["lira"]["Accuracy (%)"]
    assert "earlier version" not in Path("runs/report/tables.md").read_text("utf-8")
    assert len(table("paired-tests-of-lira-rn50")) == 3


@pytest.mark.parametrize(("split", "shown"), [("split_zhou_EuroSAT+val9", True), ("given", False)])
def test_a_published_figure_stands_only_beside_the_papers_split(lira, write_run, split, shown):
    write_run("run", dataset="eurosat", split=split)
    lira("report run")
    assert ("(paper" in Path("runs/report/tables.md").read_text("utf-8")) == shown


def test_an_earlier_version_is_marked_and_not_in_the_overall_table(lira, write_run):
    for code in ("old", "new"):
        write_run("run", setup={"adapter": {"code": code}})
    lira("report run")
    assert list(table("overall-rn50")) == ["lira"]
    assert re.fullmatch(r"lira #\w{6},lira", ",".join(table("toy-rn50-nll")))


def test_measuring_more_makes_no_new_version(lira, write_run):
    write_run("run", shots=(1, 2, 4))
    write_run("run", "tip", shots=(1, 2, 4))
    write_run("run", setup={"scoring": {"coverage": [0.9]}}, set90_size=1.5)
    write_run("run", shots=[2], setup={"scoring": {"bins": [15]}}, ece15=7.0)
    lira("report run")
    assert sorted(table("overall-rn50")) == sorted(table("toy-rn50-nll")) == ["lira", "tip"]
    assert all(table("toy-rn50-nll")["lira"].values())
    sizes = table("toy-rn50-set-90-size")["lira"]
    assert [sizes[f"K = {k}"] for k in (1, 2, 4)] == ["1.50 ± 0.00", "1.50 ± 0.00", ""]
    episodes, by_class = (
        {(row["config_hash"], row["shots"], row["seed"]) for row in rows(f"runs/report/{name}.csv")}
        for name in ("results", "per_class")
    )
    assert (len(episodes), by_class) == (18, episodes)


def test_two_meanings_of_a_users_metric_are_not_mixed(lira, write_run):
    write_run("run", setup={"scoring": {"metrics": {"mine": {"code": "old"}}}}, mine=1.0)
    write_run("run", shots=[2], setup={"scoring": {"metrics": {"mine": {"code": "new"}}}}, mine=2.0)
    lira("report run")
    assert [*table("toy-rn50-mine")["lira"].values()] == ["lira", "", "2.0000 ± 0.0000", ""]


def test_sets_that_do_not_cover_never_win_by_their_size(lira, write_run):
    for variant, coverage, size in (("short", 89.4, 1.0), ("valid", 89.5, 2.0), ("wide", 99, 3.0)):
        figures = {"set90_coverage": coverage, "set90_size": size, "nll": 1.0}
        validated = {f"val_{name}": value for name, value in figures.items()}
        write_run("run", variant=variant, shots=[2], **figures, **validated)
    lira("report run --objective set90_size")
    for stem in ("overall-rn50", "toy-rn50-set-90-size"):
        text = Path(f"runs/report/tables/{stem}.tex").read_text("utf-8")
        assert r"& 1.00 $\pm$ 0.00 (covers 89.4\%)" in text
        assert r"\textbf{2.00 $\pm$ 0.00}" in text
        assert "A size is not ranked" in text
    assert list(table("toy-rn50-chosen-on-validation")) == ["lira valid"]


def test_runs_with_unlabelled_images_are_never_ranked_or_paired_with_the_others(lira, write_run):
    for method, unlabelled in [
        ("lira", "none"),
        ("tip", "none"),
        ("lira", "test"),
        ("gda", "test"),
    ]:
        write_run("run", method, dataset="eurosat", unlabelled=unlabelled)
    lira("report run")
    for setting, rival in [("rn50", "tip"), ("rn50-unlabelled-test-images", "gda")]:
        assert (
            list(table(f"overall-{setting}"))
            == list(table(f"eurosat-{setting}-ece"))
            == ["lira", rival]
        )
        assert list(table(f"paired-tests-of-lira-{setting}")) == [rival]
        assert ("paper" in table(f"overall-{setting}")["lira"]["ECE (%)"]) == (rival == "tip")


def test_methods_by_datasets(lira, write_run):
    for method, dataset in [("lira", "x"), ("lira", "y"), ("tip", "y")]:
        write_run("run", method, dataset=dataset, seeds=(1, 2, 3))
    lira("report run")
    results = pd.read_csv("run/results.csv").query("method == 'lira'")
    by_seed = results.pivot_table("accuracy", "seed", "dataset")
    errors = stats.sem(by_seed)
    found = table("by-dataset-rn50-accuracy")
    assert found["lira"]["y"] == f"{by_seed['y'].mean():.2f} ± {errors[1]:.2f}"
    assert (
        found["lira"]["Mean"] == f"{results['accuracy'].mean():.2f} ± {np.hypot(*errors) / 2:.2f}"
    )
    assert (found["tip"]["x"], found["tip"]["Mean"]) == ("", "")


def test_datasets_that_share_a_name_each_count(lira, write_run):
    for method, content in product(["lira", "tip"], ["aaaaaa", "bbbbbb"]):
        write_run("run", method, setup={"content": content})
    lira("report run")
    results = pd.read_csv("run/results.csv").query("method == 'lira'")
    assert table("overall-rn50")["lira"]["NLL"].startswith(f"{results['nll'].mean():.3f}")
    assert [*table("by-dataset-rn50-nll")["lira"]][1:3] == ["toy (aaaaaa)", "toy (bbbbbb)"]
    tests = rows("runs/report/tables/paired-tests-of-lira-rn50.csv")
    assert sum(map(int, tests[0]["Wins/losses/ties"].split("/"))) == 4
    assert "left out" not in Path("runs/report/tables.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("classes", "named"), [("abc", "toy."), ("xy", "toy (aaaaaa) and toy (bbbbbb)")]
)
def test_a_limit_explains_other_images_but_not_other_classes(lira, write_run, classes, named):
    write_run("run", setup={"content": "aaaaaa"})
    write_run("run", classes=classes, setup={"content": "bbbbbb"}, split="official+test9")
    lira("report run")
    assert f"K = 1, 2 on {named}" in Path("runs/report/tables.md").read_text("utf-8")


def test_a_slow_first_episode_is_not_the_cost(lira, write_run):
    write_run("run")
    results = pd.read_csv("run/results.csv", dtype={"config_hash": str})
    results.loc[0, ["fit_seconds", "predict_seconds"]] = 50
    results.to_csv("run/results.csv", index=False)
    shutil.rmtree("run/episodes")
    lira("report run")
    cost = table("toy-rn50-cost")["lira"]
    assert cost["K = 1"] == cost["K = 2"] == "1.000 / 16.6667"


def test_datasets_with_other_shots_say_so(lira, write_run):
    write_run("run", dataset="x", shots=(1, 2))
    write_run("run", dataset="y", shots=(1, 2, 4))
    lira("report run")
    header = list(table("by-dataset-rn50-accuracy")["lira"])
    assert header == ["Method", "x (K = 1, 2)", "y (K = 1, 2, 4)", "Mean"]


def test_the_paired_tests_are_numbers_in_their_csv_file(lira, write_run):
    write_run("run")
    write_run("run", "tip")
    lira("report run")
    tests = pd.read_csv("runs/report/tables/paired-tests-of-lira-rn50.csv")
    assert (tests["Mean gain"] + 0.01 >= tests["Low"]).all()
    assert (tests["Mean gain"] - 0.01 <= tests["High"]).all()


def test_per_class_results_equal_scikit_learns_recall_and_survive_a_second_merge(lira, write_run):
    written = write_run("run", classes=["a", "=b", "a"])  # ImageNet has two called missile.
    lira("report run")
    lines = rows("runs/report/per_class.csv")
    assert list(lines[0])[10:13] == ["label", "n_test", "accuracy"]
    recalls = [100 * recall_score(seen.label, seen.predicted, average=None) for _, seen in written]
    assert [float(line["accuracy"]) for line in lines] == pytest.approx(np.ravel(recalls))
    assert [int(line["n_test"]) for line in lines[:3]] == written[0][1].label.bincount().tolist()
    assert table("toy-rn50-accuracy-by-class")["'=b"]["lira"] == f"{np.mean(recalls[2:], 0)[1]:.2f}"
    lira("report runs/report --out again")
    assert rows("again/per_class.csv") == lines


def test_a_second_merge_still_keeps_the_conditions_apart(lira, write_run):
    write_run("run", "lira", setup={"protocol": {"views": 0}})
    write_run("run", "tip", setup={"protocol": {"views": 10}})
    lira("report run --out first")
    lira("report first")
    assert list(table("toy-rn50-views-10-nll")) == ["tip"]


def test_display_names(lira, write_run):
    write_run("run")
    write_run("run", variant="α=2")
    write_run("run", "tip")
    lira("report run --display-names", "lira=LiRA (κ=1)")
    assert list(table("overall-rn50")) == ["LiRA (κ=1)", "LiRA (κ=1) α=2", "tip"]
    assert "Paired tests of LiRA (κ=1), RN50" in Path("runs/report/report.html").read_text("utf-8")
    assert "METHOD=NAME" in lira("report run --display-names lira", status=1)
    assert "lyra is not among" in lira("report run --display-names lyra=L", status=1)


def test_each_latex_table_has_its_own_file_caption_and_label(lira, write_run):
    for dataset in ("a b", "a-b", "猫" * 100):
        write_run("run", dataset=dataset, shots=[1], seeds=[1])
    lira("report run")
    texts = [file.read_text("utf-8") for file in Path("runs/report/tables").glob("*.tex")]
    assert len(texts) == Path("runs/report/tables.md").read_text("utf-8").count("## ") == 52
    assert all(text.count(r"\caption{") == 1 for text in texts)
    assert len({re.search(r"\\label\{tab:([a-z0-9-]+)\}", text)[1] for text in texts}) == 52


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_many_latex_tables_compile_together(columns):
    cells = [Cell("a_b & 5%"), Cell("1.00 ± 0.10 (1✗)", rank=1, published="2.00")]
    narrow, wide = (Table("K ≤ 4", "†", ["m", "n"] * n, [cells * n] * 12) for n in (1, 4))
    assert r"\begin{table}" in narrow.latex("tab:t")
    assert r"\begin{table*}" in wide.latex("tab:t")
    every = [*[narrow, wide] * 35, Table("Tall", "", ["m", "n"], [cells] * 50)]
    tables = latex_pages([one.latex(f"tab:{at}") for at, one in enumerate(every)])
    start = (
        rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
    )
    Path("paper.tex").write_text(start + tables + r"\end{document}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 0
    assert not re.search(rb"Float too large|Overfull", Path("paper.log").read_bytes())
