"""The forms in which a pile and its labels may come."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from lira_pl import LiraError
from tests.helpers import rows


def test_a_tables_groups_are_related_and_its_columns_are_kept(start, truth):
    table = pd.DataFrame({"path": list(truth), "site": ["north", "south"] * 45})
    table["group"] = ["P1"] * 4 + [None] * 86
    labels = pd.DataFrame(list(truth.items())[10:16], columns=["path", "label"])
    with start(table, labels=labels) as labeller:
        groups = [
            labeller.work.pile.groups[labeller.work.pile.rows[str(path.absolute())]]
            for path in truth
        ]
        assert (len(set(groups[:4])), len(set(groups))) == (1, 87)
        assert labeller.status().labels == 6
        assert [row.columns["site"] for row in labeller.results()] == table.site.tolist()
        labeller.finish()
    assert [row["site"] for row in rows("work/predictions.csv")] == table.site.tolist()


def test_an_archive_is_labelled_and_sorted(start, truth):
    with start(shutil.make_archive("pile", "zip", ".", "pile")) as labeller:
        labeller.label({path: truth[Path("pile", path.name)] for path in labeller.suggest(12)})
        labeller.finish("sorted")
    assert len(list(Path("sorted").rglob("*.png"))) == len(truth)


def test_images_in_memory_are_labelled(start, truth):
    images, names = [Image.open(path).copy() for path in truth], list(truth.values())
    with start(images) as labeller:
        labeller.label({path: names[int(path.name)] for path in labeller.suggest(12)})
        assert [row.predicted for row in labeller.results()] == names
        with pytest.raises(LiraError, match="in memory"):
            labeller.finish("sorted")
    with pytest.raises(LiraError, match="Save them as files"):
        start(images, labels=list(zip(images, names, strict=True)))
