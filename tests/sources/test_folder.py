"""Folders, as people sort them and as archives unpack."""

import re
import shlex
import shutil
import unicodedata
from pathlib import Path

import pytest

from lira_pl.errors import LiraError
from lira_pl.sources.listing import items_in
from lira_pl.sources.splitting import with_test_split
from lira_pl.storage.outputs import claim_output_folder
from tests.helpers import picture, read, rows, write_shapes

TRAIN, TEST = [("1.png", "cat"), ("2.png", "dog")], [("3.png", "cat"), ("4.png", "dog")]


def train(folder):
    return f"{folder}/cat/1.png {folder}/dog/2.png "


def held_out(folder):
    return f"{folder}/cat/3.png {folder}/dog/4.png "


@pytest.mark.parametrize(
    "paths",
    [
        train("d/training_set") + held_out("d/test_set"),
        train("d/Training") + held_out("d/Testing"),
        train("d/TrainData") + held_out("d/testset"),
        train("d/Train+Images") + held_out("d/Test+Images"),
        train("d/seg_train/seg_train") + held_out("d/seg_test/seg_test") + "d/seg_pred/x/9.png",
        train("d/archive/pets/train") + held_out("d/archive/pets/test") + "d/README.md d/doc/a.pdf",
        train("d/train/images") + held_out("d/test/images"),
        train("d/train") + held_out("d/test") + train("d/d/train") + held_out("d/d/test"),
        "d/cat/train/1.png d/cat/test/3.png d/dog/train/2.png d/dog/test/4.png",
    ],
)
def test_splits_are_never_the_classes(tree, contents, paths):
    tree(paths)
    assert contents(read("d")) == {"train": TRAIN, "test": TEST}


@pytest.mark.parametrize(
    "paths",
    [
        train("d/dataset"),
        train("d/archive/images") + "d/preview.png",
        train("d/train"),
        train("d") + train("d/pets"),
        train("d/train") + "d/test/3.png",
        train("d/train") + "d/test/test/3.png",
        train("d/train") + "d/test/unknown/3.png d/val/images/4.png",
        "d/cat/day1/1.png d/dog/day2/2.png",
        train("d") + "d/New+folder/ d/untitled+folder+2/.DS_Store d/Neuer+Ordner+(2)/",
        train("d/dataset") + "d/New+folder/",
        train("d") + "d/#recycle/cat/3.png d/$RECYCLE.BIN/4.png",
        train("d") + "d/no_label/3.png",
    ],
)
def test_wrappers_copies_and_unlabelled_splits_are_passed_over(tree, contents, paths):
    tree(paths)
    assert contents(read("d")) == {"train": TRAIN}


@pytest.mark.parametrize(
    ("paths", "classes"),
    [
        ("d/train/1.png d/car/2.png", ["car", "train"]),
        ("d/freight_train/a/1.png d/test_tube/b/2.png", ["freight_train", "test_tube"]),
        ("d/train/1.png d/test/2.png d/a/3.png d/b/4.png", ["a", "b", "test", "train"]),
        ("d/valid/1.png d/invalid/2.png", ["invalid", "valid"]),
        ("d/a/images/x/1.png d/b/images/y/2.png", ["a", "b"]),
        ("d/label/1.png d/no_label/2.png", ["label", "no_label"]),
        ("d/mask/1.png d/no_mask/1.png", ["mask", "no_mask"]),
        ("d/label/1.png d/no_label/1.png", ["label", "no_label"]),
        ("d/thumb/1.png d/index/1.png d/ring/1.png", ["index", "ring", "thumb"]),
        ("d/thumbs_up/1.png d/fist/1.png", ["fist", "thumbs_up"]),
        ("d/hand/thumbs/1.png d/hand/palms/2.png d/foot/3.png", ["foot", "hand"]),
        ("d/wine/1_label.png d/beer/2_label.png", ["beer", "wine"]),
        ("d/grade_1/p01/1.png d/grade_2/p02/2.png", ["grade_1", "grade_2"]),
        ("d/0/patient_a/1.png d/1/patient_b/2.png", ["0", "1"]),
        ("d/mask/1.png d/face/1.png d/scarf/1.png", ["face", "mask", "scarf"]),
        ("d/train/train/train1/1.png d/train/car/car1/2.png", ["car", "train"]),
        (
            "d/glass/1.png d/glass/2.png d/glass./3.png d/ｇｌａｓｓ/4.png d/1/5.png d/1.0/6.png",
            ["1", "glass"],
        ),
        (
            "d/pets/cat/1.png d/pets/dog/2.png d/trees/oak/3.png d/trees/elm/4.png",
            ["pets", "trees"],
        ),
        ("d/cat/1.png d/New+folder/2.png", ["New folder", "cat"]),
        ("d/cat_images/1.png d/dog_images/2.png", ["cat_images", "dog_images"]),
        ("d/masks/1.png d/no_masks/2.png", ["masks", "no_masks"]),
        ("d/cat/a/1.png d/cat/b/2.png d/dog/", ["cat", "dog"]),
        ("d/cat/ d/dog/.gitkeep", ["cat", "dog"]),
    ],
)
def test_classes_that_resemble_other_folders(tree, paths, classes):
    tree(paths)
    assert read("d").class_names == classes


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (train("d/Pets") + train("d/archive/Pets"), "give that: d/Pets, d/archive/Pets"),
        (train("d/train/Pets") + train("d/train/archive/Pets"), "d/train/archive/Pets"),
        (train("d/a/train") + "d/b/train/oak/1.png", "d/a/train, d/b/train"),
        ("d/cat/1.dcm d/dog/2.dcm", "is DICOM. Convert"),
        ("d/cat/1.mp4 d/dog/2.MOV", "is a video"),
        (train("d") + "d/bird/1.mp4", "is a video"),
        ("d/images/1.png d/annotations.xml", "CVAT"),
        ("d/images/default/1.png d/annotations/labels.json", "d/annotations/labels.json"),
        ("d/train/site_a/cat/1.png d/train/site_b/cat/2.png", "folders such as cat"),
        (train("d") + "d/clips/1.mp4", 'is a video.*--exclude "clips"'),
        ("d/train.zip", "d/train.zip. Or give one in place of the folder"),
        ("d/train/1.png d/test/2.png d/train_labels.csv", "d/train_labels.csv"),
        ("d/cars_train/cars_train/1.png d/cars_test/cars_test/2.png", "no class folders"),
        ("d/train/cat.1.png d/test1/2.png", "no class folders"),
        ("d/train_images/1.png d/train.csv", "d/train.csv"),
        ("d/images/1.png d/labels.xlsx", "d/labels.xlsx"),
        ("d/Skin_images_part_1/1.png d/Skin_images_part_2/2.png d/skin.csv", "d/skin.csv"),
        ("d/images/1.png d/masks/1.png", "no class folders"),
        ("d/train/images/1.png d/train/labels/1.txt d/valid/images/2.png", "no class folders"),
        ("d/1.png", "no class folders"),
        ("d/1.png d/2.png d/more/3.png", "lira label.* 3 in all"),
        (train("d") + "d/bird/song.mp3", "bird has files but no images"),
    ],
)
def test_what_holds_no_clear_classes_is_refused(tree, paths, message):
    tree(paths)
    with pytest.raises(LiraError, match=message):
        read("d")


@pytest.mark.parametrize(
    "tables",
    [
        {
            "train/_classes.csv": "filename, Unlabeled, cat, dog\n1.png, 0, 1, 0\n2.png, 0, 0, 1\n5.png, 1, 0, 0",
            "test/_classes.csv": "filename, cat, dog\n3.png, 1, 0\n4.png, 0, 1\n",
        },
        {
            "train/metadata.jsonl": '{"file_name": "1.png", "label": "cat"}\n{"file_name": "2.png", "label": "dog"}\n',
            "test/metadata.csv": "file_name,label\n3.png,cat\n4.png,dog\n",
        },
        {
            "metadata.csv": "file_name,label\ntrain/1.png,cat\ntrain/2.png,dog\ntest/3.png,cat\ntest/4.png,dog"
        },
    ],
)
def test_tables_of_roboflow_and_hugging_face(tree, contents, tables):
    tree("d/x/train/1.png d/x/train/2.png d/x/train/5.png d/x/test/3.png d/x/test/4.png")
    for name, text in tables.items():
        Path("d/x", name).write_text(text)
    assert contents(read("d")) == {"train": TRAIN, "test": TEST}
    assert contents(read("d", ["train", "val"])) == {"train": TRAIN}


def test_a_table_at_the_top_takes_the_splits_from_the_paths(tree, contents):
    paths = {"x/train/valid/1.png": "valid", "x/train/bad/2.png": "bad", "x/test/bad/3.png": "bad"}
    tree(" ".join(f"d/{path}" for path in paths))
    Path("d/metadata.csv").write_text("\n".join(["file_name,label", *map(",".join, paths.items())]))
    assert contents(read("d")) == {
        "train": [("1.png", "valid"), ("2.png", "bad")],
        "test": [("3.png", "bad")],
    }


@pytest.mark.parametrize("text", ["file_name,text\ncat/1.png,A cat\n", 'camera\n"x', ""])
def test_a_table_without_labels_leaves_the_class_folders_in_charge(tree, contents, text):
    tree(train("d"))
    Path("d/metadata.csv").write_text(text)
    assert contents(read("d")) == {"train": TRAIN}


def test_our_outputs_are_never_data(tree, contents, caplog):
    tree(train("d"))
    claim_output_folder(Path("d/runs/eval"), ["figures"])
    claim_output_folder(Path("d"), ["chart.png"])
    tree("d/runs/eval/figures/a.png d/chart.png d/.lira-pl.lock")
    assert contents(read("d")) == {"train": TRAIN}
    assert [item.path.name for item in items_in([Path("d")])] == ["1.png", "2.png"]
    assert not caplog.text
    with pytest.raises(LiraError, match="lira-pl wrote"):
        read(Path("d/runs"))


def test_clutter_is_ignored(shapes, contents):
    clean = contents(read(shapes))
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
    assert contents(read(shapes)) == clean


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
    assert read(shapes).splits["test"].labels.tolist() == [0, 0, 0, 2, 2, 2]


def test_a_class_may_be_called_train(shapes):
    (shapes / "train/blue").rename(shapes / "train/train")
    assert read(shapes / "train").class_names == ["green", "red", "train"]


def test_a_class_with_no_training_folder_is_named(shapes):
    shutil.rmtree(shapes / "train/green")
    with pytest.raises(LiraError, match="green"):
        read(shapes)


def test_eval_names_an_empty_class(lira, shapes, vit):
    for file in (shapes / "train/green").iterdir():
        file.unlink()
    assert read(shapes).class_names == ["blue", "green", "red"]
    assert "image of: green" in lira("eval --data", shapes, "--backbone", vit, status=1)


def test_a_flat_folder_is_split_by_seed(tmp_path, contents):
    images = with_test_split(read(write_shapes(tmp_path, train=10, test=0) / "train"))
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


def offered_flags(data):
    with pytest.raises(LiraError) as error:
        read(data)
    flags = re.findall(r'--(layout|exclude) ("[^"]*"(?: "[^"]*")*)', str(error.value))
    return [{name: shlex.split(text) if name == "exclude" else text[1:-1]} for name, text in flags]


@pytest.mark.parametrize(
    ("paths", "outer"),
    [
        (train("d/colour") + train("d/grey"), ["colour", "grey"]),
        (train("d/train/a") + train("d/train/b") + held_out("d/test/a"), ["a", "b"]),
        (train("d/x/seg_train/y/1") + train("d/x/seg_train/y/2") + held_out("d/x/seg_test/z/1"), ["1", "2"]),
        (train("d/a/train") + train("d/b/train") + held_out("d/b/test"), ["a", "b"]),
        ("d/a/cat/1.png d/b/cat/2.png d/c/dog/3.png", ["a", "b", "c"]),
        ("d/train/site_a/cat/1.png d/train/site_b/dog/2.png", ["site_a", "site_b"]),
        ("d/2023/cat/1.png d/2024/dog/2.png", ["2023", "2024"]),
        ("d/A/cat/1.png d/B/dog/2.png", ["A", "B"]),
    ],
)  # fmt: skip
def test_two_levels_that_could_be_the_classes_get_a_layout_each(tree, paths, outer):
    tree(paths)
    readings = [read("d", **flag) for flag in offered_flags("d")]
    assert [items.class_names for items in readings] == [outer, ["cat", "dog"]]
    assert all(len(items) == len(paths.split()) for items in readings)
    assert all(("test" in items.splits) == ("test" in paths) for items in readings)


@pytest.mark.parametrize(
    "paths",
    [
        train("d") + "d/cat/1_mask.png d/dog/2_mask.png d/dog/2_mask_1.png",
        train("d") + "d/cat/mask_1.tif d/dog/2-GT.png",
        train("d") + "d/masks/1.png d/masks/2.png",
        train("d") + "d/cat/masks/1.png d/dog/masks/2_mask.png",
        "d/cat/images/1.png d/cat/masks/1.png d/dog/images/2.png d/dog/masks/2.png",
        train("d") + "d/cat/1Mask.png",
        train("d") + "d/cat/1_label.png d/dog/2_label.png",
        train("d") + "d/cat/1_thumb.jpg d/dog/2-depth.png",
        train("d") + "d/cat/thumbs/0.png d/cat/thumbs/1.png d/dog/thumbs/2.png",
        train("d") + "d/cat/Thumbnails/tn_1.jpg d/dog/previews/2-150x150.jpg",
        train("d") + "d/labels/1.png d/labels/2.png",
        train("d") + "d/cat_masks/1.png d/dog_masks/2.png",
        "d/cat/cat/1.png d/cat/cat+GT/1.png d/dog/dog/2.png d/dog/dog+GT/2.png",
        train("d/images") + train("d/masks"),
        train("d") + "d/notes+[old]/a.docx",
    ],
)
def test_masks_are_refused_with_the_flag_that_leaves_them_out(tree, contents, paths):
    tree(paths)
    items = read("d", **offered_flags("d")[0])
    assert (contents(items), items.class_names) == ({"train": TRAIN}, ["cat", "dog"])


@pytest.mark.parametrize("pair", ["3_image.png 3_mask.png", "image_3.png mask_3.png"])
def test_masks_are_found_beside_marked_images_and_in_any_split(tree, pair):
    tree(train("d/train") + " ".join(f"d/test/cat/{name}" for name in pair.split()))
    [path] = read("d", **offered_flags("d")[0]).splits["test"].paths
    assert "image" in path


def test_named_folders_inside_named_classes_are_not_merged_in_silence(tree, caplog):
    tree("d/cat/cats/1.png d/dog/dogs/2.png e/train/north/cat/1.png e/train/south/dog/2.png")
    assert read("d").class_names == ["cat", "dog"]
    assert not caplog.text
    assert read("e").class_names == ["north", "south"]
    readings = [read("e", layout=one).class_names for one in re.findall('"(.*?)"', caplog.text)]
    assert readings == [["north", "south"], ["cat", "dog"]]


def test_masks_are_not_predicted_in_silence(tree, caplog):
    tree("d/1.png d/1_mask.png")
    assert len(list(items_in([Path("d")]))) == 2
    assert '--exclude "*_mask.png"' in caplog.text


def test_dicom_is_known_without_its_suffix(tree):
    tree("d/a/ d/b/")
    for name in "ab":
        Path("d", name, "IM0001").write_bytes(bytes(128) + b"DICM")
    with pytest.raises(LiraError, match="is DICOM"):
        read("d")


def test_a_folder_beside_the_splits_is_not_said_to_lack_labels(tree, caplog):
    tree(train("d/train") + train("d/augmented"))
    assert len(read("d")) == 2
    assert "as in no split: 2 .png" in caplog.text


def test_a_folder_of_masks_may_be_made_a_class(tree):
    tree("d/train/face/1.png d/train/mask/1.png")
    assert read("d", **offered_flags("d")[1]).class_names == ["face", "mask"]


def test_a_layout_does_not_let_masks_in(tree):
    tree(train("d/images") + train("d/masks"))
    with pytest.raises(LiraError, match=r'--exclude "\*/masks/\*"'):
        read("d", layout="{kind}/{label}")


def test_a_folder_that_repeats_the_others_is_no_class(tree, contents):
    tree(train("d") + "d/Photos+from+2023/9.png")
    for image in ("d/cat/1.png", "d/dog/2.png"):
        shutil.copy(image, "d/Photos from 2023")
    [flag] = offered_flags("d")
    assert contents(read("d", **flag)) == {"train": TRAIN}


def test_a_layout_names_splits_groups_and_columns(tree, caplog):
    tree("d/Training/a/cat/v1/1.png d/Training/b/dog/v2/x/2.png d/valid/a/cat/v3/3.png")
    tree("d/extra/a/cat/v4/4.png d/Training/a/cat/5.png")
    items = read("d", layout="{split}/{site}/{label}/{group}")
    assert (items.split.tolist(), items.labels.tolist()) == (["train", "train", "val"], [0, 1, 0])
    assert items.group_names.tolist() == ["v1", "v2", "v3"]
    assert items.columns["site"] == ["a", "b", "a"]
    assert "not fitting --layout: 2 .png" in caplog.text


def test_a_layout_may_name_part_of_a_file(tree):
    tree("d/great_dane_1.jpg d/pug_2.jpg")
    assert read("d", **offered_flags("d")[0]).class_names == ["great_dane", "pug"]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("label", "names in braces"),
        ("{label", "names in braces"),
        ("{label}/{label}", "twice"),
        ("{class}", "has no {label}"),
        ("{split}/{label}", "Its images are: cat/1.png, dog/2.png"),
    ],
)
def test_a_layout_that_cannot_be_right(tree, layout, message):
    tree(train("d"))
    with pytest.raises(LiraError, match=message):
        read("d", layout=layout)


@pytest.mark.parametrize("pattern", ["old", "old/", "*/old/*", "old/*", "*3.png", "masks/d/old"])
def test_what_a_pattern_excludes(tree, pattern):
    tree(train("masks/d") + "masks/d/old/3.png masks/d/cat/bold.png")
    items = read("masks/d", exclude=[pattern, "*/masks/*"])
    assert [Path(path).name for path in items.paths] == ["1.png", "bold.png", "2.png"]
