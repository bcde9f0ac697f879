import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lira_pl.errors import LiraError
from lira_pl.report.predictions import (
    PREDICTIONS,
    PROBABILITIES,
    join_predictions,
    save_predictions,
    save_probabilities,
)
from lira_pl.report.rows import episode_key
from lira_pl.report.store import ResultStore, claim_results_folder
from lira_pl.report.study import Study
from lira_pl.sources.items import Items
from tests.helpers import REPOSITORY, rows

pytestmark = pytest.mark.usefixtures("no_drawing")
RUN, STORE = Path("run"), ResultStore(Path("run"))


def test_a_record_comes_back_whole_and_stays_small_with_many_classes(write_run):
    ((record, _),) = write_run(
        "run", shots=[1], seeds=[1], classes=[f"class {n}" for n in range(1000)], images=3000
    )
    (loaded,) = STORE.records()
    assert (loaded.confusion, loaded.class_names, loaded.mistakes) == (
        record.confusion,
        record.class_names,
        record.mistakes,
    )
    assert STORE.path(*episode_key(record.row)).stat().st_size < 60_000


def changed(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


def in_row(**changes):
    return lambda text: changed(row=json.loads(text)["row"] | changes)(text)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda _: "[1]",
        lambda _: "null",
        lambda _: '{"format_version": 2}',
        lambda _: "[" * 100_000,
        changed(format_version="two"),
        changed(row=[]),
        changed(row={}),
        changed(risk="x"),
        changed(risk=[0.1]),
        changed(reliability=[[1]]),
        changed(mistakes=[{}]),
        changed(history=[{"loss": "x"}]),
        changed(confusion=[[9, 0, 60]]),
        in_row(accuracy=None),
        in_row(accuracy="high"),
        in_row(seed=9),
        in_row(method=3),
    ],
)
def test_a_damaged_record_is_an_episode_to_run_again(write_run, damage):
    write_run("run", shots=[1])
    (RUN / "results.csv").unlink()
    path = next(RUN.rglob("shots1-seed1.json"))
    path.write_text(damage(path.read_text()))
    assert STORE.load(path) is None
    assert list(Study.read([RUN]).results["seed"]) == [2]


def test_a_record_of_a_later_release_is_not_taken_for_damage(write_run):
    write_run("run", shots=[1], seeds=[1])
    path = next(RUN.rglob("*.json"))
    path.write_text(changed(format_version=4)(path.read_text()))
    with pytest.raises(LiraError, match="Upgrade"):
        STORE.load(path)


def test_results_csv_cut_anywhere_loses_and_invents_nothing(write_run):
    write_run("run", shots=[1], variant='a "b",\nc')
    whole, expected = (RUN / "results.csv").read_bytes(), STORE.results([])
    for end in range(0, len(whole), 11):
        (RUN / "results.csv").write_bytes(whole[:end])
        assert STORE.results([]).equals(expected), end


@pytest.mark.parametrize(
    "line",
    ["toy,RN50,ghost,4,1", ",,,,", "\0\0\0", "toy,RN50,ghost,4,1" + "," * 22, "x" * 200_000],
    ids=range(5),
)
def test_a_stray_line_is_no_row(lira, write_run, line):
    write_run("run", shots=[1])
    shutil.rmtree(RUN / "episodes")
    header, *lines = (RUN / "results.csv").read_text().splitlines()
    (RUN / "results.csv").write_text("\n".join([header, lines[0], line, lines[1]]))
    lira("report run --out merged")
    assert [(row["method"], row["seed"]) for row in rows("merged/results.csv")] == [
        ("lira", "1"),
        ("lira", "2"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[1",
        "- 1",
        "weights: w",
        "adapter: 3",
        "protocol: 1\nadapter: {settings: {}, version: x}",
    ],
)
def test_a_series_with_a_damaged_setup_is_shown_but_ranked_with_nothing(lira, write_run, text):
    write_run("run", "zero-shot")
    (record, _), *_ = write_run("run", "lira")
    (STORE.series_folder(record.row["config_hash"]) / "setup.yaml").write_text(text)
    assert "setup.yaml is damaged" in lira("report run --out merged")
    assert [row["Method"] for row in rows("merged/tables/overall-rn50.csv")] == ["zero-shot"]
    assert [row["Method"] for row in rows("merged/tables/toy-rn50-setup-unknown-nll.csv")] == [
        "lira"
    ]


@pytest.mark.parametrize(
    "name",
    [
        "results.csv",
        "summary.csv",
        "run.yaml",
        "report.html",
        "predictions.csv",
        "per_class.csv",
        "overlap.csv",
        "tables.md",
        "tables.tex",
        "tables/a.csv",
        "figures/a.png",
        "episodes/pilot.mp4",
    ],
)
def test_someone_elses_file_is_refused_before_any_work(lira, write_run, bank, name):
    write_run("run", shots=[1], seeds=[1])
    theirs = Path("theirs", name)
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine: 1\n")
    for command in ("report run", "overlap --data toy.npz"):
        assert "not written by lira-pl" in lira(command, "--out", "theirs", status=1)
    assert [path for path in Path("theirs").rglob("*") if path.is_file()] == [theirs]
    assert theirs.read_text() == "mine: 1\n"


def test_an_input_is_refused_but_a_runs_own_config_is_not(write_run):
    write_run("run", shots=[1], seeds=[1])
    (RUN / "run.yaml").write_text("data: [toy]\nrecord:\n  format_version: 2\n")
    claim_results_folder(RUN, [RUN / "run.yaml", RUN, Path("missing")])
    with pytest.raises(LiraError, match="one of the inputs"):
        claim_results_folder(RUN, [RUN / "results.csv"])


def test_a_folder_is_recognised_without_its_marker(lira, write_run):
    write_run("run")
    lira("report run --out run")
    (RUN / ".lira-pl").unlink()
    claim_results_folder(RUN)
    assert (RUN / ".lira-pl").exists()


def test_format_1_merges_with_format_2(lira, write_run):
    old = shutil.copytree(REPOSITORY / "tests/stored/v1/results", Path("old"))
    write_run("new", shots=[1], seeds=[1])
    lira("report old new --out old")
    first, second = rows("old/results.csv")
    added = {"balanced_accuracy": "", "unlabelled": "none", "test_subset": "False"}
    added |= {"test_dataset": first["dataset"], "classes": "all", "imbalance": "1.0"}
    added |= {"label_noise": "0.0", "calibrator": "none", "by_zero_shot": "False"}
    added |= dict.fromkeys(["failure_auroc", "macro_f1", "signed_gap"], "")
    assert first == rows(REPOSITORY / "tests/stored/v1/results/results.csv")[0] | added
    assert float(second["balanced_accuracy"]) > 50
    assert {row["dataset"] for row in rows(old / "per_class.csv")} == {"toy"}


def test_format_1_knows_a_test_subset_by_its_split():
    RUN.mkdir()
    text = (REPOSITORY / "tests/stored/v1/results/results.csv").read_text()
    (RUN / "results.csv").write_text(text.replace(",bank,False", ",bank+test3,False"))
    assert list(STORE.results([])["test_subset"]) == [True]


def test_predictions_and_probabilities(write_run):
    ((record, seen),) = write_run("run", shots=[1], seeds=[1], classes=["=a", "b\rc"], images=4)
    key, items = episode_key(record.row), list("vwxyz")
    save_predictions(STORE, record, seen, np.array([0, 1, 3, 4]))
    join_predictions(STORE, [record.row], {key[0]: Items(items, np.zeros(5))})
    joined = rows("run/predictions.csv")
    assert [(row["item"], row["label"]) for row in joined] == [
        ("v", "'=a"),
        ("w", "'=a"),
        ("y", "'=a"),
        ("z", "b\rc"),
    ]
    assert [float(row["confidence"]) for row in joined] == seen.confidence.tolist()
    STORE.path(*key, PREDICTIONS).write_text("0,a")
    with pytest.raises(LiraError, match="damaged"):
        join_predictions(STORE, [record.row], {key[0]: Items(items, np.zeros(5))})

    probabilities = seen.confidence[:, None].expand(-1, 2)
    save_probabilities(STORE, record, probabilities, seen.label, items[:4])
    with np.load(STORE.path(*key, PROBABILITIES), allow_pickle=False) as saved:
        assert saved["probabilities"] == pytest.approx(probabilities.numpy())
        assert (saved["class_names"].tolist(), saved["labels"].tolist()) == (
            ["=a", "b\rc"],
            [0, 0, 0, 1],
        )


def test_the_stored_folder_of_format_2_opens_whole(lira):
    stored = REPOSITORY / "tests/stored/v2/results"
    lira("report --out merged", stored)
    for name in ("results.csv", "per_class.csv"):
        for now, then in zip(rows(f"merged/{name}"), rows(stored / name), strict=True):
            assert then.items() <= now.items()
    study = Study.read([stored])
    assert all(study.records(row)[0].confusion for row in study.summary.itertuples())
    assert (len(study.setups), len(study.histograms)) == (2, 2)
