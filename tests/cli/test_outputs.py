"""A command replaces only what lira-pl wrote, and never reads its own outputs as data."""

import shutil
import sys
from pathlib import Path

import pytest

from lira_pl import FewShotClassifier, LiraError
from tests.helpers import LIRA, rows, run

COMMANDS = {
    "model.safetensors": "adapt --data shapes --backbone {vit}",
    "bank.npz": "embed --data shapes --out bank.npz --backbone {vit}",
    "predictions.csv": "predict made.safetensors shapes/test --top-k 2",
    "lines.jsonl": "predict made.safetensors shapes/test --out lines.jsonl",
    "sheet.html": "predict made.safetensors shapes/test --contact-sheet sheet.html",
}


@pytest.fixture
def made(lira, shapes, vit):
    lira("adapt --data shapes --out made.safetensors --backbone", vit)
    return Path("made.safetensors")


@pytest.mark.parametrize("output", COMMANDS)
def test_our_file_is_replaced_and_a_users_is_not(lira, made, vit, output):
    command = COMMANDS[output].format(vit=vit)
    lira(command)
    lira(command)
    Path(output).write_text(theirs := "path,predicted,confidence,novelty,decision,my notes\n")
    assert "did not write it" in lira(command, status=1)
    assert Path(output).read_text() == theirs


def test_a_backbones_weights_are_never_replaced(lira, made, vit):
    weights = Path(shutil.copytree(vit, "clip"), "open_clip_model.safetensors")
    before = weights.read_bytes()
    assert "did not write" in lira(f"adapt --data shapes --backbone clip --out {weights}", status=1)
    with pytest.raises(LiraError, match="did not write"):
        FewShotClassifier.load(made).save(weights)
    assert weights.read_bytes() == before


def test_a_file_never_says_where_its_backbone_is(lira, made, vit):
    lira("embed --data shapes --out bank.npz --backbone", vit)
    assert str(vit.parent).encode() not in made.read_bytes()
    assert str(vit.parent).encode("utf-32-le") not in Path("bank.npz").read_bytes()


def test_sorted_images_are_not_read_back_into_the_pile(lira, made, shapes):
    for _ in range(2):
        lira("predict made.safetensors shapes/test --copy --sort-into shapes/test/sorted")
    predicted = rows("predictions.csv")
    assert len(predicted) == len(list(shapes.glob("test/sorted/*/*.png"))) == 9
    for row in predicted:
        folder = row["predicted"] if row["decision"] == "accept" else row["decision"]
        assert (shapes / "test/sorted" / folder / Path(row["path"]).name).is_file()


def test_the_contact_sheet_opens_on_the_doubtful_images_with_their_runner_up(lira, made):
    lira("predict made.safetensors shapes/test --contact-sheet s.html --target-accuracy 0.999999")
    sheet = Path("s.html").read_text("utf-8")
    assert 'class="decision accept"' not in sheet.partition('class="decision unsure"')[0]
    caption = sheet.split("<figcaption>")[1].partition("<span")[0]
    assert sum(name in caption for name in ("red", "green", "blue")) == 2
    assert "top1" not in rows("predictions.csv")[0]


def test_loading_imports_only_what_the_user_names(lira, bank, monkeypatch):
    Path("mine.py").write_text(
        "from lira_pl.adapters.zero_shot import ZeroShot\nclass Mine(ZeroShot): pass\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    lira("adapt --data toy.npz --method mine.Mine")
    del sys.modules["mine"]
    assert "--import mine" in lira("predict model.safetensors toy.npz", status=1)
    assert "mine" not in sys.modules
    lira("predict model.safetensors toy.npz --import mine")
    del sys.modules["mine"]


def test_two_processes_predict_as_one_does(lira, made):
    lira("predict made.safetensors shapes --accelerator cpu --out one.csv")
    backbone = FewShotClassifier.load(made).backbone
    command = "predict made.safetensors shapes --accelerator cpu --devices 2 --cache fresh"
    assert run(*LIRA, *command.split(), "--backbone", backbone).count("Wrote") == 1
    assert rows("predictions.csv") == rows("one.csv")


def test_a_folder_of_outputs_among_the_classes_is_no_class(lira, made, vit):
    Path("shapes/train/models").mkdir()
    lira("predict made.safetensors shapes/test --out shapes/train/results/today/p.csv")
    command = "adapt --data shapes/train --out shapes/train/models/m.safetensors --backbone"
    for _ in range(2):
        assert "3 classes" in lira(command, vit)
