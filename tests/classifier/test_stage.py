"""The first stage: on made-up features of two encoders, and on images through two tiny towers."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from sklearn.kernel_ridge import KernelRidge

from lira_pl import FewShotClassifier, Labeller
from lira_pl.classifier import stage, staging
from lira_pl.classifier.batches import BatchSample, check_batch
from lira_pl.classifier.decisions.decide import ACCEPT, UNKNOWN, UNSURE
from lira_pl.classifier.export.graph import Head, StageHead
from lira_pl.classifier.fitting import choose_recipe, fit_classifier
from lira_pl.classifier.inputs import predict_items, predictions
from lira_pl.classifier.training_data import TrainingData
from lira_pl.encoders.cost import CheapEncoder
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.image_encoders import ImageTower
from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture
from lira_pl.sources.items import Item, Items
from tests.conftest import VIT, _tiny_backbone
from tests.helpers import COLOURS, CPU, World, rows

CHEAP = CheapEncoder(["small"], 0.25)


class TwoEncoders(World):
    """The cheap one sees what the dear one does, through `blur`."""

    def __init__(self, blur=0.3):
        super().__init__(noise=1.1)
        self.blur = blur

    def seen(self, features):
        return {"original": features, "small": features + self.blur * self._normal(*features.shape)}

    def images(self, counts):
        features, labels = self.draw(counts)
        return self.seen(features), labels

    def table(self, counts):
        features, labels = self.images(counts)
        views = {name: values[:, None] for name, values in features.items()}
        names = [*map(str, range(len(labels)))]
        related = int(torch.randint(2**40, (), generator=self.generator)) + np.arange(len(labels))
        return Items(names, labels.numpy(), related=related, view_features=views)

    def classifier(self, pile=200, cheapest=CHEAP, **more):
        unlabelled = pile if isinstance(pile, dict) else self.images(pile)[0]
        data = TrainingData([0, 1, 2, 3], self.text[:, None], 100.0, support=self.table(16), **more)
        recipe = choose_recipe({"name": "lira-plus"}, has_unlabelled=True)
        return fit_classifier(recipe, replace(data, unlabelled=unlabelled, cheapest=cheapest)).model


@pytest.fixture(scope="module")
def taught():
    world = TwoEncoders()
    return world, world.classifier()


def test_leaving_a_group_out_is_refitting_without_it():
    generator = torch.Generator().manual_seed(0)
    points, targets = torch.randn(2, 30, 5, generator=generator, dtype=torch.float64)
    gram, groups = (-torch.cdist(points, points).square()).exp(), torch.arange(30) % 20
    _, residuals = stage._regression(gram.clone(), targets, groups)
    for out in groups == torch.arange(20)[:, None]:
        ridge = KernelRidge(stage._RIDGE, kernel="rbf", gamma=1).fit(points[~out], targets[~out])
        assert np.allclose((targets - residuals)[out], ridge.predict(points[out]))


def test_on_new_images_it_does_as_it_expected_and_keeps_the_promise(taught):
    world, model = taught
    new, truth = world.images(1500)
    (logits, novelty), full = model.scores(new), replace(model, stage=None).scores(new)[0]
    assert model.stage.sent_on < 0.4
    assert model.sends_on(new).float().mean() == pytest.approx(model.stage.sent_on, abs=0.05)
    changed = (logits.argmax(1) != full.argmax(1)).float().mean()
    assert changed == pytest.approx(model.stage.changed, abs=0.015)
    is_right = (logits.argmax(1) == truth).float()
    assert is_right.mean() > (full.argmax(1) == truth).float().mean() - 0.01
    assert is_right[(logits.softmax(1).amax(1) >= 0.95) & (novelty <= 0)].mean() >= 0.95


def test_a_settled_image_needs_no_other_features_and_a_foreign_one_is_sent_on(taught):
    world, model = taught
    new, foreign = world.images(50)[0], world.seen(World(seed=5).draw(25)[0])
    hidden = new | {"original": new["original"].where(model.sends_on(new)[:, None], torch.nan)}
    assert all(map(torch.equal, model.scores(hidden), model.scores(new)))
    assert check_batch(model, BatchSample(hidden)) == check_batch(model, BatchSample(new))
    assert check_batch(model, BatchSample(hidden)).familiar
    assert model.sends_on(foreign).all()
    assert (model.scores(foreign)[1] > 0).all()
    assert not check_batch(model, BatchSample(foreign)).familiar


def test_no_answer_jumps_where_an_image_begins_to_be_sent_on(taught):
    world, model = taught
    ends, steps = world.images(1)[0], torch.linspace(0, 1, 20_000)[:, None]
    path = {name: values[0].lerp(values[1], steps) for name, values in ends.items()}
    assert 0 < model.sends_on(path).sum() < len(steps)
    assert model.scores(path)[0].softmax(1).diff(dim=0).abs().max() < 0.005


def test_there_is_no_stage_where_it_would_not_pay_or_could_not_be_tested():
    assert TwoEncoders(blur=30).classifier().stage is None
    assert TwoEncoders().classifier(cheapest=CheapEncoder(["small"], 0.9)).stage is None
    assert TwoEncoders().classifier(pile=20).stage is None
    world = TwoEncoders()
    copies = {name: values.repeat(10, 1) for name, values in world.images(20)[0].items()}
    assert world.classifier(pile=copies).stage is None


def test_a_certificate_is_for_the_staged_answers():
    world = TwoEncoders()
    model = world.classifier(validation=(validation := world.table(150)))
    judged = model.judge(validation.features, validation.paths)
    assert model.stage
    assert model.acceptance.certainty
    assert model.validated.accepted == np.mean([one.decision == "accept" for one in judged])


def test_a_pile_too_large_to_teach_whole_keeps_its_answers(taught):
    world, model = taught
    pile, full = world.images(500)[0], replace(model, stage=None)

    def answers(one):
        return [(row.predicted, row.decision) for row in one.judge(pile, [""] * 2000)]

    assert answers(model) != answers(full)
    model = staging.with_exceptions(world.classifier(), pile)
    assert answers(model) == answers(replace(model, stage=None))
    assert model.sends_on(pile).float().mean() < 0.6


def test_the_stage_alone_accepts_only_what_the_classifier_does(taught):
    world, model = taught
    new, alone = world.images(200)[0], StageHead(model.stage, model.acceptance.threshold)
    (chances, _, decisions), (whole, _, decided) = alone(new), Head(model)(new)
    assert torch.allclose(whole, model.scores(new)[0].softmax(1), atol=1e-5)
    assert (is_accepted := decisions == ACCEPT).any()
    assert (decided[is_accepted] == ACCEPT).all()
    assert torch.equal(chances[is_accepted], whole[is_accepted])
    assert set(decisions[model.sends_on(new)].tolist()) == {UNSURE, UNKNOWN}
    assert (alone(world.seen(World(seed=5).draw(25)[0]))[2] == UNKNOWN).all()


def paint(folder, count, seed, spread=12):
    """Grainy images of each colour."""
    generator, paths = np.random.default_rng(seed), []
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = generator.normal(generator.normal(colour, spread), 25, (16, 16, 3))
            paths.append(folder / name / f"{index:03}.png")
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[-1])
    return paths


@pytest.fixture(scope="module")
def saved(tmp_path_factory, vit):
    """The file of a classifier with a stage, and new images, of which the last are harder."""
    home = tmp_path_factory.mktemp("staged")
    dear = _tiny_backbone(tmp_path_factory.mktemp("dear"), VIT | {"layers": 3}, 4)
    paint(home / "labelled", 8, 0)
    classifier = FewShotClassifier(backbone=f"{dear}+{vit}", precision="float32")
    classifier.fit_dataset(home / "labelled", unlabelled=paint(home / "pile", 90, 1))
    classifier.save(home / "model.safetensors")
    return home / "model.safetensors", paint(home / "new", 6, 2) + paint(home / "hard", 3, 3, 90)


def test_only_a_backbone_of_several_encoders_has_a_cheapest(vit, resnet):
    assert FeatureExtractor(str(vit)).cheapest is None
    extractor = FeatureExtractor(f"{resnet}+{vit}")
    assert extractor.cheapest.sets == [*extractor.sets][-1:]
    assert 0 < extractor.cheapest.share < 0.1


def test_the_groups_that_a_pile_names_are_held_out_whole(saved):
    home, backbone = saved[0].parent, FewShotClassifier.load(saved[0]).backbone
    for patients, has_stage in ((270, True), (20, False)):
        lines = (f"{one},p{at % patients}\n" for at, one in enumerate(home.glob("pile/*/*")))
        Path("pile.csv").write_text("path,group\n" + "".join(lines))
        classifier = FewShotClassifier(backbone=backbone, precision="float32")
        classifier.fit_dataset(home / "labelled", unlabelled="pile.csv")
        assert bool(classifier.model_.stage) == has_stage


def test_the_labellers_classifier_has_a_stage_and_repeats_its_pile(saved):
    pile, backbone = saved[0].parent / "pile", FewShotClassifier.load(saved[0]).backbone
    with Labeller(pile, classes=[*COLOURS], out="work", backbone=backbone) as labeller:
        for _ in range(6):
            labeller.label({path: Path(path).parent.name for path in labeller.suggest(10)})
        labeller.finish()
        results = {one.path: one for one in labeller.results()}
    classifier = FewShotClassifier.load("work/model.safetensors")
    assert classifier.model_.stage.sent_on < 0.5
    for one in classifier.decide(pile):
        assert one.predicted == results[one.path].predicted
        assert results[one.path].decision in (one.decision, "labelled")


def test_it_decodes_once_and_loads_the_dear_tower_late(saved, tmp_path, monkeypatch):
    model = FewShotClassifier.load(saved[0]).model_
    extractor, opened, loaded = model.extractor(None, tmp_path / "cache", CPU), [], []
    open_, tuned = Picture.open, ImageTower.tuned
    monkeypatch.setattr(Picture, "open", lambda one: opened.append(one.name) or open_(one))
    monkeypatch.setattr(ImageTower, "tuned", lambda one, at: loaded.append(one) or tuned(one, at))
    Path("broken.png").write_text("no image")
    table = Items.of(Item(Picture.at(path)) for path in [Path("broken.png"), *saved[1]])
    done = []
    [chunk] = predict_items(model, lambda: extractor, table, lambda *counts: done.append(counts))
    assert (opened, done, len(loaded)) == (table.paths, [(28, 28)], 2)
    assert [one.decision == "unreadable" for one in chunk.predictions()] == [True] + [False] * 27
    assert chunk.probabilities().shape == (27, 3)
    is_settled = chunk.features["original"][:, 0].isnan()
    assert torch.equal(is_settled, ~model.sends_on(chunk.features))

    loaded.clear()
    extractor, easy = model.extractor(None, tmp_path / "other", CPU), is_settled.nonzero()[:, 0] + 1
    assert (
        len([*predictions(predict_items(model, lambda: extractor, table.take(easy.numpy())))]) > 9
    )
    assert len(loaded) == 1


def test_an_image_gets_one_answer_however_it_is_given(saved, lira):
    file, paths = saved
    classifier = FewShotClassifier.load(file, cache="cache")
    alone = np.concatenate([classifier.predict_proba([Image.open(path)]) for path in paths[::3]])
    cold = classifier.predict_proba(paths)
    assert np.allclose(alone, cold[::3], atol=1e-4)
    check = classifier.check_batch(paths)

    Path("all.csv").write_text(
        "path,label,split\n"
        + "".join(
            f"{path},{path.parent.name},{split}\n"
            for split, some in (("train", file.parent.glob("labelled/*/*")), ("test", paths))
            for path in some
        )
    )
    lira(
        "embed --data all.csv --out bank.npz --cache cache --framing squash --backbone",
        classifier.backbone,
    )
    warm = FewShotClassifier.load(file, cache="cache")  # It now finds the dear features of all.
    assert np.array_equal(warm.predict_proba(paths), cold)
    assert warm.check_batch(paths) == check
    lira("predict", file, "bank.npz")
    from_bank = {Path(row["path"]).parts[-3:]: row for row in rows("predictions.csv")}
    for path, one in zip(paths, warm.decide(paths), strict=True):
        row = from_bank[path.parts[-3:]]
        assert (row["predicted"], row["decision"]) == (one.predicted, one.decision)
        assert float(row["confidence"]) == pytest.approx(one.confidence, abs=0.01)


def test_both_exports_pass_their_check_and_the_small_one_says_what_it_is(saved, lira, shapes, vit):
    file, paths = saved
    lira("export", file, "--out", "whole.onnx", "--check-on", *paths)
    printed = lira("export --first-stage --out small.onnx", file, "--check-on", *paths)
    metadata = {one.key: one.value for one in onnx.load("small.onnx").metadata_props}
    assert "first stage alone" in metadata["promise"]
    assert metadata["promise"] in printed
    assert (metadata["backbone"], json.loads(metadata["classes"])) == (vit.name, [*COLOURS])
    with pytest.raises(LiraError, match="no first stage"):
        FewShotClassifier(backbone=str(vit)).fit_dataset(shapes).export("x.onnx", first_stage=True)
