"""Next month's batch: labelling from an earlier classifier."""

import shlex
from pathlib import Path

import pytest
import torch

from benchmarks import next_month
from benchmarks.labelling_runs import KnownPile
from lira_pl import FewShotClassifier, Labeller
from lira_pl.adapters.algebra import unit
from lira_pl.classifier.examples import Examples
from lira_pl.classifier.model_file import load_model
from lira_pl.errors import LiraError
from lira_pl.labelling import teaching
from lira_pl.sources.opening import SourceReader
from tests.helpers import COLOURS, encoder_adapter, write_bank
from tests.test_stored import CLASSIFIERS

MODEL, YELLOW = "work/model.safetensors", (250, 240, 10)
KINDS_OF_FILE = ("gda", "lira-plus", "zero-shot", "sorted-pile", "with-examples")


def run(labeller, truth):
    while not labeller.status().done:
        labeller.label({path: truth[path] for path in labeller.suggest(10)})
    labeller.finish()
    return FewShotClassifier.load(labeller.out / "model.safetensors")


def decided(classifier, truth):
    """The share that is known and right."""
    rows = zip(classifier.decide(list(truth)), truth.values(), strict=True)
    return sum(row.predicted == name and row.decision != "unknown" for row, name in rows) / len(
        truth
    )


@pytest.fixture
def batch(paint):
    def batch(folder="new", colours=COLOURS, each=25):
        names = enumerate([*colours] * each, 1000 * len(folder))
        return {paint(f"{folder}/{at}.png", colours[name], at): name for at, name in names}

    return batch


@pytest.fixture
def earlier(start, truth):
    """Last month's classifier, whose images have gone."""
    with start(template="a patch of {}.", framing="pad") as labeller:
        run(labeller, truth)
    return {Path("gone") / path.name: name for path, name in truth.items()}, Path("pile").rename(
        "gone"
    )


@pytest.fixture
def adapted(truth, vit):
    def adapted(method="lira-plus", labels=truth, **options):
        paths = list(labels)[:18]
        classifier = FewShotClassifier(method, backbone=str(vit), **options)
        classifier.fit(paths, [labels[path] for path in paths]).save("adapted.safetensors")
        return Path("adapted.safetensors")

    return adapted


def test_it_starts_from_the_classes_and_settings_and_only_tests_them(earlier, batch):
    new = batch()
    labeller = Labeller("new", model=MODEL, out="next")
    assert labeller.classes == list(COLOURS)
    assert (labeller.status().accuracy, labeller.status().untested) == (None, 40)
    assert {row.decision for row in labeller.results()} == {"unsure"}
    assert all(row.predicted == new[Path(row.path)] for row in labeller.results())
    saved = run(labeller, new)
    assert (saved.model_.templates, saved.model_.origin.pixels.framing) == (
        ["a patch of {}."],
        "pad",
    )
    assert decided(saved, new) == decided(saved, earlier[0]) == 1


@pytest.mark.parametrize("method", ["lira-plus", "tip", "zero-shot"])
def test_an_absent_class_survives_beside_a_new_one(adapted, batch, truth, method):
    new = batch(colours={"blue": COLOURS["blue"], "green": COLOURS["green"], "yellow": YELLOW})
    Labeller("new", model=adapted(method), out="next").close()
    labeller = Labeller("new", ["blue", "green", "yellow"], out="next")
    saved = run(labeller, new)
    assert saved.classes_.tolist() == [*COLOURS, "yellow"]
    assert decided(saved, new) == 1
    assert decided(saved, {path: name for path, name in truth.items() if name == "red"}) > 0.8


def test_renamed_merged_and_deleted_classes_take_their_examples_along(earlier, batch):
    new = batch(colours={"navy": COLOURS["blue"], "yellow": YELLOW})
    labeller = Labeller("new", ["yellow"], model=MODEL, out="next")
    labeller.rename_class("blue", "navy")
    labeller.merge_classes("green", "yellow")
    labeller.delete_class("red")
    saved, now = run(labeller, new), {"blue": "navy", "green": "yellow"}
    assert (
        decided(saved, {path: now[name] for path, name in earlier[0].items() if name in now}) == 1
    )
    assert 30 <= (Examples.unpacked(saved.model_.examples).ages == 1).sum() <= 60  # None is red.
    assert Labeller("new", model=MODEL, out="next").classes == ["navy", "yellow"]


def test_none_of_these_is_remembered(start, truth, batch):
    strangers = dict.fromkeys(batch("pile/odd", {"odd": YELLOW}, 8), Labeller.NONE_OF_THESE)
    with start() as labeller:
        labeller.label(strangers)
        run(labeller, truth | strangers)
    new, odd = batch(), batch("later", {"odd": YELLOW}, 4)
    saved = run(Labeller("new", model=MODEL, out="next"), new)
    assert {row.decision for row in saved.decide(list(odd))} == {"unknown"}
    labeller = Labeller(["new", "later"], model=MODEL, out="third")
    labeller.label({next(iter(odd)): Labeller.NONE_OF_THESE})
    assert {Path(row.path) for row in labeller.results() if row.novelty > 0} == set(odd)


def test_swapped_classes_are_mended_for_both_months(adapted, batch, truth):
    swap, new = {"blue": "red", "red": "blue", "green": "green"}, batch()
    model = adapted(labels={path: swap[name] for path, name in truth.items()})
    labeller = Labeller("new", model=model, out="next")
    saved = run(labeller, new)
    assert all(row.predicted == new[Path(row.path)] for row in labeller.results())
    assert decided(saved, truth) > 0.9


def test_the_folder_resumes_whatever_becomes_of_the_file(adapted, batch, caplog):
    new, model = batch(), adapted()
    labeller = Labeller("new", model=model, out="next")
    labeller.label({path: new[path] for path in labeller.suggest(10)})
    before, moved = labeller.results(), model.rename("moved.safetensors")
    for given in (None, model, moved):
        assert Labeller("new", model=given, out="next").results() == before
    assert Labeller("new", model=adapted("tip"), out="next").results() == before
    assert "goes on with its own copy" in caplog.text
    with pytest.raises(LiraError, match=r"next was started from .*adapted.safetensors"):
        Labeller("new", model=model.rename("other.safetensors"), out="next")
    Path("next/starting-model.safetensors").unlink()
    with pytest.raises(LiraError, match="is missing or has been changed"):
        Labeller("new", out="next")
    assert Labeller("new", model=moved, out="next").results() == before


def test_the_model_may_be_the_work_folders_own(adapted, batch):
    new, own = batch(), Path("next/model.safetensors")
    own.parent.mkdir()
    first = adapted().rename(own).read_bytes()
    run(labeller := Labeller("new", model=own, out="next"), new)
    assert Path("next/starting-model.safetensors").read_bytes() == first != own.read_bytes()
    status, latest = labeller.status(), own.read_bytes()
    assert Labeller("new", model=own, out="next").status() == status
    batch("later")
    with pytest.raises(LiraError, match=r"another pile.*Choose another --out"):
        Labeller("later", model=own, out="next")
    assert own.read_bytes() == latest


def test_what_cannot_serve_is_refused(adapted, start, resnet):
    model = adapted()
    with pytest.raises(LiraError, match="Wrong backbone"):
        start(model=model, backbone=resnet)
    with pytest.raises(LiraError, match="does not name their backbone"):
        start(model=Path(__file__).parents[1] / "stored/v3/sets.safetensors", backbone=None)
    with pytest.raises(LiraError, match="There is no lira-pl classifier"):
        start(model="missing.safetensors")
    with pytest.raises(LiraError, match="Save the classifier first"):
        start(model=FewShotClassifier.load(model))
    start().close()
    with pytest.raises(LiraError, match="work was started without a classifier"):
        start(model=model)


def test_an_encoder_adapter_is_passed_on(adapted, batch, truth, vit):
    encoder_adapter(vit, "lora", trained=True).save(Path("lora.safetensors"))
    new = batch()
    saved = run(Labeller("new", model=adapted(encoder_adapter="lora.safetensors"), out="next"), new)
    assert "adapted" in saved.model_.widths
    assert decided(saved, new) == 1
    assert decided(saved, truth) > 0.9


def test_the_target_is_passed_on_unless_another_is_given(adapted, start):
    model = adapted(target_accuracy=0.99)
    assert start(model=model).status().target == start().status().target == 0.99
    assert start(model=model, out="other", target_accuracy=0.9).status().target == 0.9


def test_descriptions_are_passed_on_until_another_template_is_given(adapted, batch, vit):
    Path("looks.yaml").write_text("{blue: [the sky, the sea], green: grass, red: blood}")
    model = adapted(descriptions="looks.yaml")
    reader = SourceReader(backbone=str(vit), descriptions="looks.yaml")
    described = reader.extractor.text(reader.class_sentences(list(COLOURS)))
    batch()
    for out in ("next", "third"):
        with Labeller("new", ["yellow"], model=model, out=out) as labeller:
            assert torch.allclose(
                labeller.work.pile.text(labeller.classes)[:3], described, atol=1e-5
            )
            labeller.finish()
        model = f"{out}/model.safetensors"
    with Labeller("new", model=model, template="a {} patch.", out="fourth") as labeller:
        assert labeller.work.pile.text(labeller.classes).shape[1] == 1


def test_integer_classes_stay_integers_and_keep_their_names(truth, batch, vit):
    names, paths = list(COLOURS), list(truth)[:18]
    earlier = FewShotClassifier(backbone=str(vit))
    earlier.fit(paths, [names.index(truth[path]) for path in paths], class_names=names)
    earlier.save("numbers.safetensors")
    new = {path: names.index(name) for path, name in batch().items()}
    labeller = Labeller("new", model="numbers.safetensors", out="next")
    assert torch.equal(labeller.work.pile.text(labeller.classes), labeller.work.pile.text(names))
    saved = run(labeller, {path: str(label) for path, label in new.items()})
    assert saved.predict(list(new)).tolist() == list(new.values())
    labeller.rename_class("0", "blue")
    assert run(labeller, {}).classes_.tolist() == ["blue", "1", "2"]


def test_the_command_that_predict_prints_starts_the_labelling(lira, adapted, batch):
    batch(folder := "-May's  batch", {"yellow": YELLOW}, each=40)
    model = adapted().rename("my $model.safetensors")
    Path("labelling").mkdir()
    printed = lira("predict", model, f"./{folder}", "--exclude", "*_mask.png", "* 2.png")
    [words] = [shlex.split(line) for line in printed.splitlines() if "    lira label" in line]
    assert words[-5:] == ["--out", "labelling-next-1", "--exclude", "*_mask.png", "* 2.png"]
    assert "Classes: blue, green, red" in lira("", *words[1:], "--csv")
    model.unlink()
    assert "Answer 40 more" in lira("label --csv --out labelling-next-1", f"./{folder}")


def known(path):
    return KnownPile.open(path, SourceReader())


@pytest.mark.parametrize(
    "file",
    [one for one in CLASSIFIERS if one.stem in KINDS_OF_FILE],
    ids=lambda file: f"{file.parts[-3]}-{file.stem}",
)
def test_every_stored_format_keeps_a_class_that_is_absent(file):
    whole, model = known(file.parents[1] / "bank.npz"), load_model(file, torch.device("cpu"))
    whole.features.pop("adapted", None)
    saved = next_month.labelled(next_month.rows_of(whole, whole.truth > 0), model, 1)[1]
    assert (1 in Examples.unpacked(saved.examples).ages) == bool(model.novelty)
    absent = next_month.rows_of(whole, whole.truth == 0).features
    before, after = (one.scores(absent)[0].argmax(1) == 0 for one in (model, saved))
    assert not model.novelty or after.sum() >= before.sum() / 2


@pytest.mark.parametrize("case", ["swapped", "rotated", "partly"])
def test_a_wrong_classifier_does_not_make_the_estimate_untrue(case):
    months = next_month.staged(known(write_bank("bank.npz", test=150)), case, torch.manual_seed(1))
    run = next_month.labelled(months.new, next_month.adapted(months.earlier[0]), 1)[0]
    assert run["accuracy"] >= 0.95
    assert run["estimate"] == pytest.approx(run["accuracy"], abs=0.025)


def test_the_examples_are_bounded_and_every_month_keeps_some(monkeypatch):
    monkeypatch.setattr(teaching, "_MOST_KEPT", 48)
    whole, model = known(write_bank("bank.npz", test=40)), None
    for month in range(3):
        pile = whole.take(torch.arange(month, len(whole.truth), 3))
        model = next_month.labelled(pile, model, 1)[1]
    examples = Examples.unpacked(model.examples)
    assert examples.ages.bincount().tolist() == [16, 16, 16]
    cosines = unit(examples.features["original"]) @ unit(whole.features["original"]).T
    assert cosines.amax(1).min() > 0.9995
    model = next_month.labelled(pile, model, 1)[1]  # The same images are not rehearsed.
    assert 1 not in Examples.unpacked(model.examples).ages
