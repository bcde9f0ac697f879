"""A batch that is unlike what the promise was made for gets no promise."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from lira_pl import FewShotClassifier
from lira_pl.adapters.task import in_batches
from lira_pl.classifier.batches import BatchSample, check_batch, reference_of_pile
from lira_pl.classifier.decisions.acceptance import certify
from lira_pl.classifier.decisions.reference import Average, Profile, Reference
from tests.helpers import World, picture, write_bank, write_shapes

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def world():
    return World(noise=0.6)


def fit(world, shots=8, validation=0, **more):
    support = world.draw(shots) if np.any(shots) else ()
    return FewShotClassifier().fit(
        *support,
        class_names=list("abcd") if support else dict(enumerate("abcd")),
        text_features=world.text,
        validation=world.draw(validation) if validation else None,
        **more,
    )


def foreign(counts):
    return World(noise=0.6, seed=5).draw(counts)[0]


@pytest.mark.parametrize(("shots", "validation"), [(1, 0), (4, 0), (16, 0), (8, 60), (0, 60)])
def test_ordinary_batches_pass_and_others_do_not(world, shots, validation):
    classifier = fit(world, shots, validation)
    pool, _ = world.draw(500)
    generator = np.random.default_rng(0)
    batches = [pool[generator.choice(2000, size, replace=False)] for size in (1, 3, 30, 200) * 10]
    assert sum(not classifier.check_batch(batch).familiar for batch in batches) <= 2
    skewed = classifier.check_batch(world.draw([3, 90, 3, 4])[0])
    assert not skewed.familiar
    assert "class shares differ" in str(skewed)
    assert "Labeller(images, model=" in str(skewed)
    assert not classifier.check_batch(foreign(25)).familiar


def test_a_change_of_look_is_found_though_the_shares_stay(world):
    classifier = fit(world, 16)
    world.noise = 0.75
    assert "look unlike the support images" in str(classifier.check_batch(world.draw(50)[0]))


def test_a_harmless_difference_in_a_huge_batch_is_no_alarm(world):
    counts = [5500, 4900, 4800, 4800]
    assert stats.chisquare(counts).pvalue < 1e-9
    assert fit(world, 16, 1000).check_batch(world.draw(counts)[0]).familiar


def test_the_frames_of_a_burst_count_once(world):
    classifier, counts = fit(world), torch.tensor([6, 2, 2, 2])
    scenes = world.draw(counts)[0].repeat_interleave(30, 0)
    jitter = 0.05 * torch.randn(scenes.shape, generator=world.generator)
    assert classifier.check_batch(scenes + jitter).familiar
    assert not classifier.check_batch(world.draw(30 * counts)[0]).familiar


def test_a_tiny_batch_is_too_small_to_tell_unless_it_is_foreign(world):
    classifier = fit(world)
    check = classifier.check_batch(world.draw([4, 0, 0, 0])[0])
    assert check.familiar
    assert "too few" in str(check)
    assert not classifier.check_batch(foreign(1)).familiar
    assert classifier.check_batch([]).familiar


@pytest.mark.parametrize("source", ["support", "validation", "unlabelled"])
def test_uneven_shares_are_familiar_if_the_promise_was_made_for_them(world, source):
    uneven = [140, 20, 20, 20]
    given = {
        "support": {"shots": [28, 4, 4, 4]},
        "validation": {"validation": uneven},
        "unlabelled": {"unlabelled": world.draw(uneven)[0]},
    }
    classifier = fit(world, **given[source])
    assert classifier.check_batch(world.draw(uneven)[0]).familiar
    assert not classifier.check_batch(world.draw(uneven[::-1])[0]).familiar


def test_a_sorted_pile_is_the_reference_with_its_shares_and_its_strangers(world):
    def pile(counts, strangers):
        return {"original": torch.cat([world.draw(counts)[0], foreign(strangers)])}

    model, uneven = fit(world).model_, [140, 20, 20, 20]
    model.reference = reference_of_pile(model, pile(uneven, 10))
    assert check_batch(model, BatchSample(pile(uneven, 10))).familiar
    assert not check_batch(model, BatchSample(pile(uneven, 50))).familiar
    assert not check_batch(model, BatchSample(pile(uneven[::-1], 10))).familiar


@pytest.mark.parametrize("shots", [0, 1])
def test_too_few_labels_say_that_the_look_was_not_compared(world, shots):
    assert "look could not be compared" in str(fit(world, shots).check_batch(world.draw(25)[0]))


def test_the_reference_survives_the_file(world):
    classifier = fit(world, validation=30)
    classifier.save("model.safetensors")
    assert (
        FewShotClassifier.load("model.safetensors").model_.reference == classifier.model_.reference
    )


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_an_older_file_says_that_it_cannot_compare(lira, release):
    folder = STORED / release
    printed = lira("predict", folder / "classifiers/lira-plus.safetensors", folder / "bank.npz")
    assert "has no record" in printed
    assert "This batch is like" not in printed


def test_predict_withdraws_a_certificate_in_the_terminal_and_on_the_sheet(lira, world):
    def predict(counts):
        features, labels = World().draw(counts)
        write_bank(Path("batch.npz"), test_features=features, test_labels=labels)
        printed = lira("predict model.safetensors batch.npz --contact-sheet sheet.html")
        return printed, Path("sheet.html").read_text("utf-8")

    lira("adapt --data", write_bank(Path("toy.npz"), train=16, test=100))
    assert all("Certified" in text for text in predict(40))
    for text in predict([90, 3, 3, 4]):
        assert "does not hold" in text
        assert "kind_0_0 (against" in text
        assert "very similar images count once" in text  # So its shares are not the tallies'.
        assert "lira label IMAGES --model model.safetensors --out labelling" in text
        assert "Certified" not in text
        assert "95% of the accepted" not in text


def test_unreadable_images_are_left_out_of_the_check(lira, tmp_path, vit):
    lira("adapt --backbone", vit, "--data", write_shapes(tmp_path / "shapes"))
    Path("bad.png").write_text("no")
    assert "nothing to check" in lira("predict model.safetensors bad.png", status=1)
    picture("red", 0).save("good.png")
    assert "too few" in lira("predict model.safetensors bad.png good.png", status=1)


def test_the_sample_is_bounded_uniform_and_the_same_however_the_rows_arrive():
    rows = {"original": torch.arange(20_000.0)[:, None]}
    sample = BatchSample(rows).features["original"][:, 0]
    assert len(sample) == len(sample.unique()) == 1000
    assert stats.kstest(sample.numpy(), stats.uniform(0, 20_000).cdf).pvalue > 0.01
    assert torch.equal(BatchSample(*in_batches(rows, 333)).features["original"][:, 0], sample)
    assert torch.equal(rows["original"][:, 0], torch.arange(20_000.0))


@pytest.mark.parametrize(("classes", "images"), [(2, 10), (7, 30), (100, 50), (1000, 500)])
def test_chance_seldom_raises_the_alarm_for_shares(classes, images):
    reference = Reference("", Profile([1 / classes] * classes))
    draws = np.random.default_rng(0).multinomial(images, reference.profile.shares, 300) / images
    batches = (Profile(shares, images, Average(0, 0, images)) for shares in draws.tolist())
    assert sum(bool(reference.differences(one, range(classes))) for one in batches) <= 15


def test_a_certificate_goes_below_the_target_only_where_it_was_tested():
    easy = np.append(np.linspace(0.999, 0.99, 277), [0.9, 0.7, 0.55])
    certified = certify(easy, np.ones(280, bool), 0.95, 0.95)
    assert (certified.threshold, certified.certainty) == (0.95, 0.95)
    modest = np.linspace(0.9, 0.6, 280)
    certified = certify(modest, np.ones(280, bool), 0.95, 0.95)
    assert (modest < certified.threshold).sum() == 59
