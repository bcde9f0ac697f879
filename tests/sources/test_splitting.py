"""No group lies in two splits."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lira_pl.errors import LiraError
from lira_pl.sources.benchmark import read_benchmark
from lira_pl.sources.sampling import split_rows
from lira_pl.sources.splitting import grouped, with_test_split
from tests.helpers import read, write_shapes


def resave(folder, target=None):
    for file in sorted(folder.rglob("*.png")):
        copy = ((target or folder) / file.relative_to(folder)).with_suffix(".jpg")
        copy.parent.mkdir(parents=True, exist_ok=True)
        with Image.open(file) as image:
            image.save(copy, quality=90)


def stems(images):
    return {
        name: sorted(Path(p.name).stem for p in s.pictures) for name, s in images.splits.items()
    }


@pytest.mark.parametrize("seed", range(5))
def test_rows_without_groups_are_split_as_the_first_release_did(seed):
    labels = np.random.RandomState(seed).permutation(np.repeat(range(5), [1, 2, 3, 7, 30]))
    expected = [[], [], []]
    for label in range(5):
        rows = np.random.RandomState([0, label]).permutation(np.flatnonzero(labels == label))
        train, val = max(1, round(0.5 * len(rows))), round(0.2 * len(rows))
        for part, its in zip(expected, np.split(rows, [train, train + val]), strict=True):
            part += its.tolist()
    for groups in (None, np.arange(len(labels))[::-1]):
        assert [*map(list, split_rows(labels, (0.5, 0.2), groups))] == [*map(sorted, expected)]


@pytest.mark.parametrize("seed", range(20))
def test_groups_stay_whole_and_every_class_is_trained_on(seed):
    random = np.random.RandomState(seed)
    labels, groups = random.permutation(np.arange(24) % 8), random.randint(9, size=24)
    parts = split_rows(labels, (0.5, 0.2), groups)
    assert sorted(np.concatenate(parts)) == [*range(24)]
    assert sum(len(set(groups[rows])) for rows in parts) == len(set(groups))
    assert set(labels[parts[0]]) == set(labels)


def test_three_videos_of_a_class_leave_one_to_test():
    parts = split_rows(np.repeat([0, 1], 15), (0.5, 0.2), np.repeat(range(6), 5))
    assert [len(rows) for rows in parts] == [20, 0, 10]


@pytest.mark.parametrize("way", ["cut first", "grouped first", "dataset file"])
def test_a_seeded_split_cuts_by_whole_groups(tmp_path, way):
    folder = write_shapes(tmp_path, train=10, test=0) / "train"
    expected = stems(with_test_split(read(folder)))
    resave(folder)
    Path("own.yaml").write_text("folder: train")
    if way == "grouped first":
        images = with_test_split(grouped(read(folder)))
    elif way == "cut first":
        images = grouped(with_test_split(read(folder)))
    else:
        images = grouped(read_benchmark(Path("own.yaml"), tmp_path))
    assert stems(images) == {name: sorted(2 * its) for name, its in expected.items()}


def test_one_scene_of_each_class_cannot_be_split(tmp_path):
    resave(folder := write_shapes(tmp_path, train=1, test=0) / "train")
    with pytest.raises(LiraError, match="cannot be split"):
        grouped(with_test_split(read(folder)))


def test_a_given_split_loses_its_near_copies(shapes):
    clean = stems(read(shapes))
    resave(shapes / "test", shapes / "val")
    resave(shapes / "train", shapes / "test")
    assert stems(grouped(read(shapes))) == clean


@pytest.mark.parametrize("split", ["val", "test"])
def test_held_out_images_that_are_all_copies_are_refused(shapes, split):
    shutil.rmtree(shapes / "test")
    resave(shapes / "train", shapes / split)
    with pytest.raises(LiraError, match=f"Every {split} image"):
        grouped(read(shapes))


def test_a_named_group_stays_in_the_earlier_split(shapes):
    rows = ["train/red/red0.png,red,train,A", "train/red/red1.png,red,train,"]
    rows += [
        "test/red/red4.png,red,test,A",
        "test/red/red5.png,red,test,B",
        "test/red/red6.png,red,test,",
    ]
    (shapes / "list.csv").write_text("\n".join(["path,label,split,group", *rows]))
    assert stems(grouped(read(shapes / "list.csv")))["test"] == ["red5", "red6"]


def test_only_a_shipped_benchmark_keeps_its_copies(shapes, tmp_path, monkeypatch):
    first, second = ["train/red/red0.png", 0, "red"], ["test/red/red4.png", 0, "red"]
    (shapes / "split.json").write_text(json.dumps({"train": [first], "test": [first, second]}))
    (file := Path("own.yaml")).write_text("folder: shapes\nsplit_file: split.json")
    assert stems(grouped(read_benchmark(file, tmp_path)))["test"] == ["red4"]
    monkeypatch.setattr("lira_pl.sources.benchmark.BENCHMARKS", {"own": file})
    assert stems(grouped(read_benchmark(file, tmp_path)))["test"] == ["red0", "red4"]


def test_a_bad_pattern_in_a_dataset_file_is_one_error(tmp_path):
    Path("own.yaml").write_text('folder: a\nstrip: "("')
    with pytest.raises(LiraError, match=r"own\.yaml: strip is .*regular expression"):
        read_benchmark(Path("own.yaml"), tmp_path)


def test_a_dataset_file_may_give_two_folders_one_name(tree, tmp_path):
    tree("d/acer/1.png d/birch/ d/maple/2.png d/oak/3.png")
    Path("own.yaml").write_text("folder: d\nrename: {acer: maple}")
    assert read_benchmark(Path("own.yaml"), tmp_path).class_names == ["maple", "oak"]
