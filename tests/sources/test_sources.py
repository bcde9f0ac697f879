"""Folders, manifests and banks, as people really have them."""

import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from lira_pl.datamodules.episodes import EpisodeDataModule
from lira_pl.errors import LiraError
from lira_pl.sources.folder import read_folder
from lira_pl.sources.manifest import read_manifest
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.sampling import support_rows
from tests.helpers import picture, rows, write_bank, write_shapes


def contents(images):
    return {
        name: sorted(
            (Path(p.name).name, images.class_names[c])
            for p, c in zip(split.pictures, split.labels, strict=True)
        )
        for name, split in images.splits.items()
    }


def test_clutter_is_ignored(shapes):
    clean = contents(read_folder(shapes))
    image = (shapes / "train/red/red0.png").read_bytes()
    for name in (
        "train/.ipynb_checkpoints/a.png",
        "train/red/.git/a.png",
        "train/__MACOSX/red/._a.png",
        "train/red/._red0.png",
    ):
        (shapes / name).parent.mkdir(parents=True, exist_ok=True)
        (shapes / name).write_bytes(image)
    for name in ("train/notes.txt", "train/red/Thumbs.db", "train/red/notes.txt"):
        (shapes / name).write_text("not a picture")
    (shapes / "train/red/loop").symlink_to(shapes / "train/red")
    (shapes / "train/red/up").symlink_to(shapes / "train")
    assert contents(read_folder(shapes)) == clean


def test_no_image_is_passed_over_silently(lira, shapes, vit):
    (shapes / "train/red/deeper").mkdir()
    for index, name in enumerate(
        ["red/deeper/a.PNG", "red/no_suffix", "red/b.jfif", "loose.png", "red/.hidden.png"]
    ):
        picture("red", 20 + index).save(shapes / "train" / name, "PNG")
    (shapes / "train/red/photo.cr2").write_bytes(b"raw")
    printed = lira("adapt --skip-unreadable --data", shapes, "--backbone", vit)
    assert "15 support images" in printed
    assert all(name in printed for name in ("loose.png", ".hidden.png", "photo.cr2"))


def test_classes_match_across_case_and_unicode_forms(shapes):
    (shapes / "train/blue").rename(shapes / "train/bleué")
    (shapes / "test/blue").rename(shapes / "test" / unicodedata.normalize("NFD", "BleuÉ"))
    shutil.rmtree(shapes / "test/green")
    (shapes / "test").rename(shapes / "Test")
    assert read_folder(shapes).splits["test"].labels.tolist() == [0, 0, 0, 2, 2, 2]


def test_a_class_may_be_called_train(shapes):
    (shapes / "train/blue").rename(shapes / "train/train")
    assert read_folder(shapes / "train").class_names == ["green", "red", "train"]


@pytest.mark.parametrize(
    "remove", [shutil.rmtree, lambda folder: [f.unlink() for f in folder.iterdir()]]
)
def test_a_class_without_training_images_is_named(shapes, remove):
    remove(shapes / "train/green")
    with pytest.raises(LiraError, match="green"):
        read_folder(shapes)


def test_a_flat_folder_is_split_by_seed(tmp_path):
    images = read_folder(write_shapes(tmp_path, train=10, test=0) / "train").with_test_split()
    found = contents(images)
    assert {name: len(split) for name, split in found.items()} == {"train": 15, "val": 6, "test": 9}
    assert len({item for split in found.values() for item in split}) == 30
    assert images.split_name == "seed0-50/20/30"


@pytest.mark.usefixtures("no_report")
def test_a_copy_of_a_training_image_is_not_scored(lira, shapes, vit):
    shutil.copy(shapes / "train/red/red0.png", shapes / "test/red/again.png")
    assert "again.png" in lira(
        "eval --shots 1 --seeds 1 --methods lira --data", shapes, "--backbone", vit
    )
    assert rows("runs/eval/results.csv")[0]["n_test"] == "9"


LINES = [
    ("a/1.png", "001", "train"),
    ("a/2.png", "NA", "train"),
    ("a/3 é.png", "yes", "train"),
    ("a/4.png", "NA", "test"),
]


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\n" + "".join(f"{p},{c},{s}\n" for p, c, s in LINES),
        "\ufeffPath;LABEL;Split;\r\n;;;\r\n"
        + "".join(f"{p};{c};{s.title()};\r\n\r\n" for p, c, s in LINES).replace("/", "\\"),
        "sep=,\nMy images\n\nsplit, notes, label, path\n"
        + "".join(f'{s}, "x, y", {c} , "{p}"\n' for p, c, s in LINES[::-1]),
        "path\tlabel\tsplit\n" + "".join(f"{p}\t{c}\t{s}\n" for p, c, s in LINES),
    ],
    ids=["plain", "excel", "title and spaces", "tabs"],
)
def test_manifest_dialects(text):
    Path("list.csv").write_text(text, "utf-8", newline="")
    images = read_manifest(Path("list.csv"))
    assert contents(images) == {
        "train": [("1.png", "001"), ("2.png", "NA"), ("3 é.png", "yes")],
        "test": [("4.png", "NA")],
    }
    assert images.splits["test"].pictures[0].source == Path("a/4.png")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,class\na.png,x\n", "columns path and label"),
        (b'path,label\na.png,"x\nb.png,y\n', "line 2: unexpected end of data"),
        (b"path,label\na.png,\n", "line 2: the label is empty"),
        (b"path,label\na.png,x,y\n", "line 2: more cells"),
        (b"path,label\na.png,x\na.png,y\n", "both 'x' and 'y'"),
        (b"path,label,split\na.png,x,dev\n", "'dev'"),
        (b"path,label\nC:\\photos\\a.png,x\n", "Windows drive"),
        (b"path,label\na.png,caf\xe9\n", "CSV UTF-8"),
    ],
)
def test_manifest_mistakes(content, message):
    Path("list.csv").write_bytes(content)
    with pytest.raises(LiraError, match=message):
        read_manifest(Path("list.csv"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_features": np.full((100, 48), np.nan)}, "test_features holds NaN"),
        ({"train_features": np.zeros((32, 48))}, "zero vector"),
        ({"train_features": np.ones((32, 47))}, "48 wide"),
        ({"train_labels": np.zeros(31, int)}, "31 train_labels"),
        ({"test_labels": np.full(100, 4)}, "allow 0 to 3"),
        ({"test_labels": np.zeros(100)}, "one integer"),
        ({"class_names": ["a", "b"]}, "2 class_names"),
        ({"text_features": None}, "no text_features"),
        ({"class_names": np.array([{}] * 4, object)}, "never unpickled"),
        ({"format_version": 2}, "Upgrade"),
        ({"train_labels": np.arange(32) % 3}, "kind_0_3"),
    ],
)
def test_a_bad_bank_gets_one_clear_message(lira, changes, message):
    assert message in lira("eval --data", write_bank(Path("bad.npz"), **changes), status=1)


@pytest.mark.parametrize("seed", range(3))
def test_support_sets_are_nested_and_take_what_there_is(seed):
    labels = np.random.RandomState(seed).permutation([0] * 3 + [1] * 20 + [2] * 9)
    sets = [support_rows(labels, shots, seed) for shots in (1, 4, 16)]
    assert set(sets[0]) < set(sets[1]) < set(sets[2])
    assert np.bincount(labels[sets[2]]).tolist() == [3, 16, 9]
    assert set(support_rows(labels, 4, seed + 1)) != set(sets[1])


def test_an_episode_does_not_depend_on_the_rest_of_the_grid(bank):
    source = SourceReader().open(str(bank))
    alone, among = EpisodeDataModule(source, [2], [5]), EpisodeDataModule(source, None, [1, 5])
    assert among.shots == [1, 2, 4, 8]
    assert alone.task(2, 5).support["original"].equal(among.task(2, 5).support["original"])
    with pytest.raises(LiraError, match="the largest has 8"):
        EpisodeDataModule(source, [16], [1])


def test_a_folder_called_digits_is_not_taken_for_the_built_in_set(lira, shapes):
    shapes.rename("digits")
    assert "./digits" in lira("adapt --data digits", status=1)
