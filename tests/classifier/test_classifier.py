import json
import pickle
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from lira_pl import FewShotClassifier, LiraError
from lira_pl.adapters.registry import adapter_class
from lira_pl.classifier.contact_sheet import ContactSheet
from lira_pl.classifier.decisions.acceptance import certify
from lira_pl.images.rules import PixelRules
from tests.helpers import (
    COLOURS,
    FEATURE_METHODS,
    World,
    picture,
    rows,
    run,
    write_bank,
    write_shapes,
)


@pytest.fixture
def model(lira, shapes, vit):
    lira("adapt --data shapes --backbone", vit)
    return Path("model.safetensors")


def test_adapt_then_predict(lira, shapes, vit):
    printed = lira("adapt --data shapes --backbone", vit)
    assert "lira-plus, 3 classes, 12 support images" in printed
    assert "estimate, not certified" in printed
    assert "Cross-validated on 12 images: accuracy 100.0%" in printed
    Image.fromarray(np.random.RandomState(0).randint(0, 90, (40, 40, 3), np.uint8)).save(
        "=noise.png"
    )
    lira("predict model.safetensors shapes/test =noise.png")
    *known, noise = rows("predictions.csv")
    assert list(noise) == ["path", "predicted", "confidence", "novelty", "decision"]
    assert [row["predicted"] for row in known] == [Path(row["path"]).parent.name for row in known]
    assert (noise["path"], noise["decision"]) == ("./=noise.png", "unknown")


def test_the_api_and_the_commands_agree(lira, model, shapes, vit):
    lira("predict model.safetensors shapes/test --top-k 9 --out p.jsonl")
    lines = [json.loads(line) for line in Path("p.jsonl").read_text().splitlines()]
    expected = [
        [entry["confidence"] for entry in sorted(line["top"], key=lambda e: e["class"])]
        for line in lines
    ]
    train, test = sorted(shapes.glob("train/*/*")), sorted(shapes.glob("test/*/*"))
    fresh = FewShotClassifier(backbone=str(vit)).fit(train, [path.parent.name for path in train])
    for classifier in (fresh, FewShotClassifier.load(model), pickle.loads(pickle.dumps(fresh))):
        for inputs in (
            test,
            [Image.open(path) for path in test],
            np.array(test, str),
            shapes / "test",
        ):
            np.testing.assert_allclose(classifier.predict_proba(inputs), expected, atol=1e-3)
    assert fresh.predict(str(test[0])).tolist() == ["blue"]
    assert fresh.predict([]).shape == (0,)


def test_predicting_fills_the_cache_and_cross_validation_reads_it(shapes, vit, monkeypatch):
    train, test = sorted(shapes.glob("train/*/*")), sorted(shapes.glob("test/*/*"))
    labels = [path.parent.name for path in train]
    classifier = FewShotClassifier(backbone=str(vit), cache="cache").fit(train, labels)
    mixed = [*test[:4], *train[::5], *test[4:]]
    expected = [one.predicted for one in classifier.decide(mixed)]
    assert classifier.predict(mixed).tolist() == expected
    monkeypatch.delattr("lira_pl.encoders.image_features.encode_pictures")
    assert clone(classifier).fit(train, labels).score(mixed, expected) == 1
    assert cross_val_score(classifier, train, labels, cv=2, error_score="raise").min() > 0.8


def test_scikit_learn_tools_work_on_features():
    world = World()
    features, labels = (values.numpy() for values in world.draw(9))
    classifier = clone(FewShotClassifier("lira"))
    scores = cross_val_score(
        classifier, features, 10 * labels, cv=3, params={"text_features": world.text}
    )
    assert scores.mean() > 0.7


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    "method", [m for m in FEATURE_METHODS if not adapter_class(m).learns_from_unlabelled]
)
def test_every_method_survives_saving(lira, method):
    lira("adapt --shots 1 --method", method, "--data", write_bank(Path("toy.npz"), adapted=True))
    lira("eval --shots 1 --seeds 1 --save-predictions --data toy.npz --methods", method)
    lira("predict model.safetensors toy.npz")
    saved, direct = (
        [float(row["confidence"]) for row in rows(f)]
        for f in ("predictions.csv", "runs/eval/predictions.csv")
    )
    assert saved == pytest.approx(direct)


def test_zero_shot_has_no_novelty(lira, shapes, vit):
    lira("adapt --classes 001 NA yes --backbone", vit)
    lira("predict model.safetensors shapes/test")
    assert {row["novelty"] for row in rows("predictions.csv")} == {""}
    assert {row["predicted"] for row in rows("predictions.csv")} <= {"001", "NA", "yes"}
    classifier = FewShotClassifier(backbone=str(vit)).fit(class_names=["001", "NA", "yes"])
    assert classifier.predict(shapes / "test").tolist() == [
        row["predicted"] for row in rows("predictions.csv")
    ]


def test_a_mislabelled_image_is_named(lira, tmp_path, vit):
    shapes = write_shapes(tmp_path / "shapes", train=10)
    picture((220, 30, 30), 40).save(shapes / "train/blue/oops.png")
    assert "oops.png: labelled blue, looks like red" in lira("adapt --data shapes --backbone", vit)


def test_an_unreadable_image_is_marked_and_the_rest_go_on(lira, model, shapes):
    (shapes / "test/<b>.jpg").write_bytes(b"")
    assert "the file is empty" in lira(
        "predict model.safetensors shapes/test --contact-sheet sheet.html", status=1
    )
    decisions = [row["decision"] for row in rows("predictions.csv")]
    assert (len(decisions), decisions.count("unreadable")) == (10, 1)
    sheet = Path("sheet.html").read_text("utf-8")
    assert sheet.count("data:image/jpeg") == 9
    assert "&lt;b&gt;.jpg" in sheet
    with pytest.raises(LiraError, match="the file is empty"):
        FewShotClassifier.load(model).predict(shapes / "test")


def test_predicting_streams(model):
    handed_out = 0

    def endless():
        nonlocal handed_out
        while True:
            handed_out += 1
            yield picture("red", 0)

    assert next(FewShotClassifier.load(model).decide(endless())).predicted == "red"
    assert handed_out < 200 + 8 * torch.get_num_threads()


def test_wrong_or_damaged_inputs(lira, model, bank, vit, gelu_vit):
    assert "Wrong backbone" in lira(
        "predict model.safetensors shapes --backbone", gelu_vit, status=1
    )
    assert "48 wide" in lira("predict model.safetensors toy.npz", status=1)
    assert "Wrong backbone" in lira(
        "predict model.safetensors", write_bank(bank, backbone="RN50"), status=1
    )
    assert "no such file" in lira("predict model.safetensors nowhere", status=1)
    assert "not a lira-pl classifier" in lira(
        "predict", vit / "open_clip_model.safetensors", "shapes", status=1
    )
    lira("predict model.safetensors shapes --backbone", shutil.copytree(vit, "moved"))
    content = model.read_bytes()
    for damaged in (
        content[:-9],
        content[:-1] + bytes([content[-1] ^ 1]),
        content.replace(b"green", b"greem"),
    ):
        model.write_bytes(damaged)
        assert "damaged" in lira("predict model.safetensors shapes", status=1)


@pytest.mark.skipif(sys.platform == "win32", reason="uses a limit on file size")
def test_a_failed_write_keeps_the_previous_file(lira, model, bank):
    lira("predict model.safetensors shapes/test")
    before = model.read_bytes(), Path("predictions.csv").read_bytes()
    lira("adapt --data toy.npz --out toy.safetensors")
    script = (
        "import resource; from lira_pl.cli import main; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500));"
        "assert main('adapt --data toy.npz'.split()) == main('predict toy.safetensors toy.npz'.split()) == 1"
    )
    assert run(sys.executable, "-B", "-c", script).count("Could not write") == 2
    assert (model.read_bytes(), Path("predictions.csv").read_bytes()) == before
    assert not list(Path().glob(".*.part"))


def test_the_contact_sheet_keeps_a_bounded_number_of_images(model):
    sheet, (one,) = (
        ContactSheet(3, PixelRules()),
        FewShotClassifier.load(model).decide(picture("red", 0)),
    )
    for step in range(500):
        sheet.add(one._replace(confidence=1 - step / 1000, decision="accept"))
    (shown,) = sheet.shown.values()
    assert (len(shown), shown[0].confidence) == (60, 1 - 499 / 1000)


@pytest.mark.parametrize(("power", "images"), [(0.2, 300), (1, 2000), (3, 500), (0, 200)])
def test_a_certified_threshold_holds_at_its_stated_rate(power, images):
    """Confidence is uniform, and the error rate at confidence q is known: from calibrated to useless."""

    def error(q):
        return 0.3 * (1 - q) ** power if power else np.full_like(q, 0.101)

    generator, broken, certified = np.random.RandomState(0), 0, 0
    for _ in range(400):
        q = generator.rand(images)
        result = certify(q, generator.rand(images) > error(q), target=0.9, certainty=0.9)
        if result.certainty:
            certified += 1
            broken += error(np.linspace(result.threshold, 1, 1000)).mean() > 0.1
    assert broken <= 0.1 * 400
    assert certified > 300 or power < 1


def test_too_few_validation_images():
    def result(right, wrong=0):
        return certify(
            np.linspace(0.999, 0.96, right + wrong), np.arange(right + wrong) < right, 0.95, 0.95
        )

    assert "at least 59" in str(result(58))
    assert "Certified" in str(result(59))
    assert "about 120" in str(result(56, 4))
    contradicted = result(20, 20)
    assert (np.linspace(0.999, 0.96, 40) >= contradicted.threshold).sum() == 21


def test_validation_certifies_only_with_unseen_images(lira, tmp_path, vit):
    write_shapes(tmp_path / "shapes", train=30, test=0)
    assert "a support image too" in lira(
        "adapt --data shapes --validation shapes/train --backbone", vit, status=1
    )
    write_bank(Path("toy.npz"), train=16, test=200)
    assert "Certified" in lira("adapt --data toy.npz --target-accuracy 0.97")
    lira("predict model.safetensors toy.npz")
    accepted = [row for row in rows("predictions.csv") if row["decision"] == "accept"]
    assert len(accepted) > 100
    assert (
        np.mean([row["predicted"] == f"kind_0_{int(row['path']) // 200}" for row in accepted])
        >= 0.97
    )


def test_rounded_copies_of_the_support_certify_nothing():
    world = World()
    features, labels = world.draw(30)
    with pytest.raises(LiraError, match="a support image too"):
        FewShotClassifier().fit(
            features, labels, text_features=world.text, validation=(features.half(), labels)
        )


def test_adapt_ignores_the_test_split_and_spares_its_inputs(lira, shapes, vit):
    (shapes / "test/red").rename(shapes / "test/unknown")
    assert "Classes: blue (4), green (4), red (4)" in lira("adapt --data shapes --backbone", vit)
    printed = lira("adapt --data shapes --encoder-adapter model.safetensors", status=1)
    assert "one of the inputs" in printed


def test_predict_takes_unlabelled_banks_and_flags_anywhere(lira):
    lira(
        "adapt --method tip++ --data", write_bank(Path("a.npz"), adapted=True, encoder_adapter="a")
    )
    features = World().draw(2)[0].numpy()
    np.savez("pile.npz", test_features=features, test_adapted=features, encoder_adapter="a")
    lira("predict model.safetensors --top-k 2 pile.npz")
    assert len(rows("predictions.csv")) == 8
    other = write_bank(Path("b.npz"), adapted=True, encoder_adapter="b")
    assert "encoder adapter" in lira("predict model.safetensors pile.npz", other, status=1)


def test_a_failed_fit_leaves_the_classifier_as_it_was(shapes, vit, gelu_vit):
    paths = sorted(shapes.glob("train/*/*"))
    labels = np.arange(12) // 4
    names = {2: "red", 0: "blue", 1: "green"}
    classifier = FewShotClassifier(backbone=str(vit)).fit(paths, labels, class_names=names)
    before = classifier.predict_proba(paths)
    by_name = FewShotClassifier(backbone=str(vit)).fit(paths, [names[label] for label in labels])
    np.testing.assert_allclose(by_name.predict_proba(paths), before)
    with pytest.raises(LiraError, match="equally long"):
        classifier.set_params(backbone=str(gelu_vit)).fit(paths, labels[1:])
    np.testing.assert_allclose(classifier.predict_proba(paths), before)


def test_yaml_does_not_turn_class_names_into_numbers(lira):
    Path("c.yaml").write_text("classes: [1.10, 1.1]")
    assert "in quotes" in lira("adapt --config c.yaml", status=1)


def test_the_contact_sheet_takes_a_thin_image(lira, model):
    Image.new("RGB", (600, 2), "red").save("thin.png")
    lira("predict model.safetensors thin.png --contact-sheet sheet.html")
    assert "data:image/jpeg" in Path("sheet.html").read_text("utf-8")


@pytest.mark.parametrize("method", ["lira-plus", "lira-f:epochs=2", "lp:epochs=2"])
def test_the_order_of_the_support_images_changes_nothing(method):
    world = World()
    (features, labels), (queries, _) = world.draw([3, 5, 9, 6]), world.draw(20)

    def decisions(rows):
        classifier = FewShotClassifier(method)
        classifier.fit(features[rows], iter(labels[rows].tolist()), text_features=world.text)
        return list(classifier.decide(queries))

    assert decisions(torch.randperm(23, generator=world.generator)) == decisions(torch.arange(23))


def test_adapt_says_what_it_used_and_how_validation_went(lira, shapes, vit):
    shutil.copy(shapes / "train/red/red0.png", shapes / "train/blue/twin.png")
    printed = lira("adapt --data shapes/train --validation shapes/test --backbone", vit)
    assert re.search(r"One image is in two classes: .*twin\.png", printed)
    assert "Validated on 9 images: accuracy " in printed
    lira("embed --data shapes/train --out cut.npz --backbone", vit)
    assert "only some of its images are used" in lira("adapt --data cut.npz")
    assert "no image is ever found unknown" in lira("adapt --classes a b --backbone", vit)


def test_predict_reads_the_cache(lira, model, monkeypatch):
    monkeypatch.delattr("lira_pl.encoders.image_encoders.ImageTower.tuned")
    lira("predict model.safetensors shapes/train")
    assert len(rows("predictions.csv")) == 12


def test_a_manifest_relative_to_the_working_directory(lira, model):
    Path("shapes/list.csv").write_text("path\nshapes/train/red/red0.png\n")
    assert "relative to the manifest" in lira("predict model.safetensors shapes/list.csv", status=1)


def test_a_late_fault_in_a_manifest_is_found_before_any_encoding(lira, model, monkeypatch):
    Path("list.csv").write_text("path\n" + "shapes/test/red/red4.png\n" * 99 + '"a"b\n')
    monkeypatch.delattr("lira_pl.encoders.extractor.FeatureExtractor.images")
    assert "line 101" in lira("predict model.safetensors list.csv", status=1)


def test_each_frame_of_a_file_gets_its_own_prediction(model):
    first, *rest = (picture(colour, 0) for colour in COLOURS.values())
    first.save("stack.tif", save_all=True, append_images=rest)
    with Image.open("stack.tif") as stack:
        predicted = FewShotClassifier.load(model).predict(ImageSequence.Iterator(stack))
    assert predicted.tolist() == list(COLOURS)
