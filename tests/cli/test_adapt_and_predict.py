"""The neighbours of the usual run: odd validation sets, lost classes, banks and moved backbones."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lira_pl import FewShotClassifier, LiraError
from lira_pl.images.picture import Picture
from lira_pl.sources.bank_file import BankFile
from tests.helpers import COLOURS, World, picture, rows, run, write_bank


def write_manifest(name, header, paths, split=lambda path: path.parts[-3]):
    lines = [f"{path},{path.parent.name},{split(path)}\n" for path in sorted(paths)]
    Path(name).write_text(f"{header}\n" + "".join(lines))


def test_a_manifests_training_rows_are_not_scored(lira, shapes, vit):
    write_manifest("all.csv", "path,label,split", shapes.glob("*/*/*"))
    lira("adapt --data all.csv --backbone", vit)
    assert "labels, 9 images" in lira("predict model.safetensors all.csv")
    assert len(rows("predictions.csv")) == 21


@pytest.mark.parametrize("support", ["--data rest.csv", "--classes red green blue"])
def test_a_validation_manifest_needs_no_training_rows(lira, shapes, vit, support):
    write_manifest("val.csv", "a,b,split", shapes.glob("test/*/*"), lambda _: "val")
    write_manifest("rest.csv", "a,b,split", shapes.glob("train/*/*"))
    flags = "--validation val.csv --path-column a --label-column b"
    assert "Validated on" in lira(f"adapt {support} {flags} --backbone", vit)


def test_two_banks_of_one_name_share_no_near_copies(lira):
    numbers = {"train_copies": np.arange(32), "val_copies": np.arange(32, 132)}
    Path("checked").mkdir()
    write_bank(Path("bank.npz"), **numbers)
    write_bank(Path("checked/bank.npz"), train=60, test=20, val_copies=np.arange(80))
    assert "Validated on 80 images" in lira("adapt --data bank.npz --validation checked/bank.npz")


def test_a_validation_folder_may_use_the_class_names(shapes, vit):
    paths, numbers = sorted(shapes.glob("train/*/*")), np.repeat([7, 8, 9], 4)
    classifier = FewShotClassifier(backbone=str(vit))
    classifier.fit(paths, numbers, class_names=list(COLOURS), validation=shapes / "test")
    assert classifier.validation_.accuracy == 1


def test_skipping_unreadable_images_never_empties_a_class(lira, shapes, vit):
    for path in shapes.glob("train/blue/*"):
        path.write_text(path.name)
    printed = lira("adapt --data shapes --skip-unreadable --backbone", vit, status=1)
    assert "no readable training image of: blue" in printed
    paths = sorted(shapes.glob("train/*/*"))
    classifier = FewShotClassifier(backbone=str(vit), skip_unreadable=True)
    with pytest.raises(LiraError, match="no readable training image of: blue"):
        classifier.fit(paths, [path.parent.name for path in paths])
    with pytest.raises(LiraError, match="Could not read 4"):
        classifier.fit(paths[:4], ["a", "b"] * 2)


def test_a_broken_file_in_a_pile_is_skipped(lira, shapes, vit):
    (shapes / "test/red/broken.png").write_bytes(b"no image")
    printed = lira("adapt --data shapes/train --unlabelled shapes/test --backbone", vit)
    assert "Skipped 1 unreadable" in printed
    assert "lira-plus-pile" in printed


def test_predict_says_what_to_do_next(lira, shapes, vit):
    lira("adapt --classes cat dog bird --backbone", vit)
    assert ".safetensors file first" in lira("predict shapes model.safetensors", status=1)
    Path("model.onnx").touch()
    assert "is an exported model" in lira("predict model.onnx shapes", status=1)
    command = "predict model.safetensors shapes --target-accuracy"
    assert "lira label" in lira(command, 0.999999)
    lira("adapt --data shapes --backbone", vit)
    assert "lira label" not in lira(command, 0.5)


def test_with_names_alone_the_pile_settles_the_value_range(lira, vit):
    Path("pile").mkdir()
    for index, colour in enumerate([*COLOURS.values()] * 2):
        grey = np.asarray(picture(colour, index).convert("L"), np.uint16)
        Image.fromarray(100 + 4 * grey).save(f"pile/{index}.png")
    assert "--value-range" in lira("adapt --classes dark light --unlabelled pile --backbone", vit)


def test_predictions_in_a_pile_are_not_taken_for_its_labels(lira, shapes, vit):
    lira("adapt --data shapes --backbone", vit)
    lira("predict model.safetensors shapes/test/red --out shapes/test/red/predictions.csv")
    assert "3 images with no" in lira("embed --data shapes/test/red --out p.npz --backbone", vit)
    printed = lira("adapt --data shapes/test/red --backbone", vit, status=1)
    assert "predictions.csv" not in printed


def test_a_bank_of_another_framing_is_refused(lira, shapes, vit):
    lira("adapt --data shapes --framing pad --backbone", vit)
    lira("embed --data shapes/test/red --out p.npz --backbone", vit)
    assert "again with --framing pad" in lira("predict model.safetensors p.npz", status=1)


@pytest.mark.parametrize("made_from", ["images", "features", "bank"])
def test_a_folder_backbone_is_found_again_with_any_cache(lira, shapes, vit, monkeypatch, made_from):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("home").absolute()))
    folder = shutil.copytree(vit, Path("private/clip").absolute())
    classifier, world = FewShotClassifier(backbone="private/clip", cache="own"), World(width=32)
    X, y = world.draw(2)
    if made_from == "features":
        classifier.fit(X, y, text_features=world.text)
    else:
        arrays = {"train_features": X, "train_labels": y, "text_features": world.text}
        np.savez("bank.npz", class_names=[*"abcd"], **arrays)
        classifier.fit_dataset(shapes if made_from == "images" else "bank.npz")
    classifier.save("model.safetensors")
    assert b"private" not in Path("model.safetensors").read_bytes()
    monkeypatch.chdir(shapes)
    lira("predict ../model.safetensors test/red --cache ../another")
    folder.rename(folder.with_name("moved"))
    assert "say where it is now" in lira("predict ../model.safetensors test/red", status=1)


def test_a_banks_features_are_unpacked_once(lira, bank, monkeypatch):
    lira("adapt --data toy.npz")
    write_bank(Path("large.npz"), test=300)
    unpacked, unpack = [], BankFile.__getitem__
    monkeypatch.setattr(BankFile, "__getitem__", lambda *a: unpacked.append(a[1]) or unpack(*a))
    lira("predict model.safetensors toy.npz large.npz --top-k 2")
    assert unpacked.count("test_features") == 2
    written = rows("predictions.csv")[100:]
    chances = FewShotClassifier.load("model.safetensors").predict_proba("large.npz")
    assert [row["path"] for row in written] == [*map(str, range(1200))]
    assert [float(row["top2_confidence"]) for row in written] == pytest.approx(
        np.sort(chances)[:, -2]
    )


def test_the_commands_do_not_wait_for_libraries_that_they_do_not_need():
    script = "import sys, lira_pl.cli.adapt, lira_pl.cli.predict; print(*sys.modules)"
    slow = {"sklearn", "lightning", "pandas", "scipy.sparse", "open_clip", "chardet", "jinja2"}
    assert slow.isdisjoint(run(sys.executable, "-c", script).split())


def test_an_interrupted_run_encodes_only_what_is_left(lira, shapes, vit, monkeypatch):
    lira("adapt --data shapes --backbone", vit)
    lira("predict model.safetensors shapes --out whole.csv --cache other --backbone", vit)
    opened, open_picture, stop_after = [], Picture.open, 16

    def open_or_stop(self):
        if len(opened) == stop_after:
            raise KeyboardInterrupt
        opened.append(self.name)
        return open_picture(self)

    monkeypatch.setattr(Picture, "open", open_or_stop)
    lira("predict model.safetensors shapes --cache fresh --backbone", vit, status=130)
    assert not Path("predictions.csv").exists()
    stop_after = None
    lira("predict model.safetensors shapes --cache fresh --backbone", vit)
    assert sorted(opened) == sorted(map(str, Path("shapes").glob("*/*/*")))
    assert rows("predictions.csv") == rows("whole.csv")


def test_a_damaged_bank_gets_a_message(lira, bank):
    lira("adapt --data toy.npz")
    np.savez_compressed("pile.npz", test_features=World().draw(9)[0])
    content = Path("pile.npz").read_bytes()
    Path("pile.npz").write_bytes(content[:70] + b"\xff" * 20 + content[90:])
    assert "damaged" in lira("predict model.safetensors pile.npz", status=1)


def test_only_a_long_run_shows_its_progress(lira, bank, monkeypatch):
    lira("adapt --data toy.npz")
    assert "Predicting" not in lira("predict model.safetensors toy.npz")
    monkeypatch.setattr("lira_pl.cli.predict._QUIET_SECONDS", 0)
    assert "Predicting: 300 images" in lira("predict model.safetensors toy.npz toy.npz toy.npz")
    assert len(rows("predictions.csv")) == 300
