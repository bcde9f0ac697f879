"""--exclude, --layout, --encoding and other libraries' datasets, wherever images are read."""

import inspect
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from lira_pl import FewShotClassifier
from lira_pl.cli.arguments import COMMANDS
from lira_pl.settings.common import ReadOptions
from tests.helpers import COLOURS, picture, rows


@pytest.fixture
def sites():
    for number, site in enumerate(["north", "=south"]):
        for name, colour in COLOURS.items():
            (folder := Path("sites", site, name)).mkdir(parents=True)
            for index in (2 * number, 2 * number + 1):
                picture(colour, index).save(folder / f"{index}.png")
                picture("black", index).save(folder / f"{index}_mask.png")


def test_every_command_and_class_that_reads_images_has_the_options():
    lacking = {name for name, (kind, _) in COMMANDS.items() if not issubclass(kind, ReadOptions)}
    assert lacking == {"report", "cache"}
    assert inspect.signature(FewShotClassifier).parameters.keys() >= ReadOptions.model_fields.keys()


@pytest.mark.usefixtures("sites")
@pytest.mark.parametrize("data", ["sites", "sites.zip"])
def test_a_layouts_names_reach_the_predictions(lira, vit, data):
    shutil.make_archive("sites", "zip", ".", "sites")
    options = ["--layout", "{site}/{label}", "--exclude", "*_mask.png", "--backbone", vit]
    assert "blue (4), green (4), red (4)" in lira("adapt --data", data, *options)
    picture("red", 9).save("loose.png")
    for _ in range(2):  # Our own columns do not make the file the user's.
        assert "12 images" in lira("predict model.safetensors loose.png", data, *options)
    table = rows("predictions.csv")
    assert [row["site"] for row in table] == [""] + ["'=south"] * 6 + ["north"] * 6
    assert table[-1]["path"] == f"{data}{'/sites' * data.endswith('zip')}/north/red/1.png"


def test_a_manifests_other_columns_reach_the_predictions(lira, shapes, vit):
    lira("adapt --data shapes --backbone", vit)
    lines = ["Ort;path;label;group", "Köln;shapes/test/red/red4.png;Red.;A", "Brno;gone.png;red;B"]
    Path("list.csv").write_text("\n".join(lines), "cp1252")
    command = "predict model.safetensors list.csv --encoding cp1252 --out a.jsonl --backbone"
    assert "100" in lira(command, vit, status=1).partition("Against")[2]
    found = map(json.loads, Path("a.jsonl").read_text().splitlines())
    assert [(row["Ort"], row["group"]) for row in found] == [("Köln", "A"), ("Brno", "B")]


@pytest.mark.usefixtures("sites")
def test_the_layout_is_not_forced_on_the_validation_images(shapes, vit):
    classifier = FewShotClassifier(backbone=vit, layout="{site}/{label}", exclude="*_mask.png")
    classifier.fit_dataset("sites", validation=shapes / "test", unlabelled="sites")
    assert classifier.validation_.accuracy == 1


def test_datasets_in_every_place_of_the_classifier(shapes, vit):
    train, test = (ImageFolder(shapes / split, ToTensor()) for split in ("train", "test"))
    frame = pd.DataFrame([(path, test.classes[c], 0.5) for path, c in test.samples], columns=["path", "label", "score"])  # fmt: skip
    expected = FewShotClassifier(backbone=vit).fit_dataset(shapes).predict_proba(shapes / "test")
    assert FewShotClassifier(backbone=vit).fit(train).predict_proba(test) == pytest.approx(expected, abs=1e-4)  # fmt: skip
    classifier = FewShotClassifier(backbone=vit).fit(train, validation=frame, unlabelled=test)
    assert classifier.validation_.accuracy == classifier.score(frame, frame.label.str.upper()) == 1
    assert next(classifier.decide(frame)).columns == {"score": "0.5"}


def test_spellings_in_y_are_one_class(shapes, vit):
    paths = sorted(shapes.glob("train/*/*"))
    labels = ["Blue.", *(path.parent.name for path in paths[1:])]
    classifier = FewShotClassifier(backbone=vit).fit(paths, labels)
    assert classifier.classes_.tolist() == list(COLOURS)
