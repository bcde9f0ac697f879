"""The files that a run leaves in its folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from lira_pl.report.rows import COLUMNS
from tests.helpers import rows

pytestmark = pytest.mark.usefixtures("no_report")

RESULTS = "runs/eval/results.csv"


def test_result_files(lira, bank):
    printed = lira("eval --methods zero-shot lira --shots 1 4 --save-predictions --data", bank)
    results, predictions = rows(RESULTS), rows("runs/eval/predictions.csv")
    assert list(results[0]) == [
        *COLUMNS,
        "classwise_ece",
        "failure_auroc",
        "macro_f1",
        "signed_gap",
    ]
    assert (len(results), len(predictions)) == (12, 1200)
    columns = "dataset,backbone,method,shots,seed,item,label,predicted,confidence"
    assert ",".join(predictions[0]) == columns
    last = predictions[-100:]
    assert float(results[-1]["accuracy"]) == sum(row["label"] == row["predicted"] for row in last)
    assert [row["item"] for row in last] == [str(row) for row in range(100)]
    accuracies, summary = (
        [float(row["accuracy"]) for row in results[-3:]],
        rows("runs/eval/summary.csv")[-1],
    )
    assert float(summary["accuracy"]) == pytest.approx(np.mean(accuracies))
    assert float(summary["accuracy_se"]) == pytest.approx(stats.sem(accuracies))
    assert f"{np.mean(accuracies):.1f} ± " in printed


def test_a_run_repeats_into_its_own_folder_but_replaces_nothing_else(lira, bank):
    lira("eval --data toy.npz --methods lira --shots 1 --seeds 1")
    assert "finished already" in lira("eval --config runs/eval/run.yaml")
    for name in ("summary.csv", "run.yaml", "report.html", "predictions.csv", "tables.md"):
        mine = Path(name.replace(".", "-"), name)
        mine.parent.mkdir()
        mine.write_text("shots: 1\n")
        assert name in lira("train --data toy.npz --out", mine.parent, status=1)
        assert [path.read_text() for path in mine.parent.iterdir()] == ["shots: 1\n"]


def test_predictions_name_the_images_where_they_are_now(lira, shapes, vit):
    command = "eval --save-predictions --methods lira --shots 1 --seeds 1 --backbone"
    lira(command, vit, "--data", "shapes")
    lira(command, vit, "--data", shutil.copytree(shapes, "moved/shapes"))
    assert len(rows(RESULTS)) == 1
    assert all(row["item"].startswith("moved") for row in rows("runs/eval/predictions.csv"))


@pytest.mark.usefixtures("no_report")
def test_a_manifests_other_columns_follow_its_predictions(lira, shapes, vit):
    files = sorted(shapes.rglob("*.png"))
    lines = [f"{f},{f.parent.name},{f.parts[-3]},{f.stem},=1" for f in files]
    Path("list.csv").write_text("\n".join(["path,label,split,site,seed", *lines]))
    lira(
        "eval --data list.csv --shots 1 --seeds 1 --methods zero-shot --save-predictions --backbone",
        vit,
    )
    found = rows("runs/eval/predictions.csv")
    assert [row["site"] for row in found] == [Path(row["item"]).stem for row in found]
    assert {(row["seed"], row["input_seed"]) for row in found} == {("1", "'=1")}
