"""Related images are all kept but test as one, and the printed estimate weighs classes alike."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from sklearn.metrics import balanced_accuracy_score, recall_score

from lira_pl import FewShotClassifier, LiraError
from lira_pl.classifier.scorecard import Scorecard
from lira_pl.images.related.groupings import numbered
from lira_pl.sources.opening import SourceReader
from tests.helpers import World, rows
from tests.images.cameras import burst, frame, scene


def photograph(label, index):
    """Smooth random detail, tinted by its class."""
    noise = np.random.RandomState([label, index]).rand(12, 12, 3)
    small = (noise * 140 + 110 * np.eye(3)[label]).astype(np.uint8)
    return Image.fromarray(small).resize((120, 120), Image.Resampling.BICUBIC)


def write_photographs(root, indices, save=lambda image, path: image.save(f"{path}.png")):
    for label, name in enumerate(["red", "green"]):
        Path(root, name).mkdir(parents=True, exist_ok=True)
        for index in indices:
            save(photograph(label, index), Path(root, name, str(index)))


def as_jpeg(image, path):
    image.resize((90, 90)).save(f"{path}.jpg", quality=70)


def as_frames(image, path):
    for step in range(5):
        image.crop((4 * step, 2 * step, 4 * step + 100, 2 * step + 100)).save(f"{path}-{step}.png")


def test_resaved_support_images_certify_nothing(lira, vit):
    write_photographs("photos", range(6))
    write_photographs("again", range(6), as_jpeg)
    command = f"adapt --data photos --validation again --target-accuracy 0.6 --backbone {vit}"
    assert "a support image too" in lira(command, status=1)
    write_photographs("again", [7, 8], as_frames)
    printed = lira(command)
    assert "Validated on 4 images" in printed
    assert "Certified" not in printed


def test_edited_support_images_are_not_validated(lira, vit):
    def edited(image, path):
        ImageEnhance.Brightness(image).enhance(0.7).save(f"{path}-dark.png")
        image.convert("L").save(f"{path}-grey.png")

    write_photographs("photos/train", range(3))
    write_photographs("photos/val", range(3), edited)
    write_photographs("photos/val", [7, 8])
    printed = lira(f"adapt --data photos --backbone {vit}")
    assert "Left out 12" in printed
    assert "Validated on 4 images" in printed


def test_frames_of_one_scene_are_kept_and_held_out_together(vit):
    write_photographs("frames", range(2), as_frames)
    classifier = FewShotClassifier(backbone=str(vit)).fit_dataset("frames")
    assert classifier.class_counts_.tolist() == [10, 10]
    assert classifier.cross_validate().images == 20


def test_bursts_with_arbitrary_labels_cross_validate_near_chance(vit):
    frames = [image for visit in range(18) for image in burst(scene(visit), visit)]
    classifier = FewShotClassifier(backbone=str(vit)).fit(frames, np.arange(72) // 4 % 3)
    assert classifier.cross_validate().accuracy < 0.6


def test_a_fixed_camera_keeps_every_label(vit, caplog):
    frames = [frame(scene(0), n, animal=0.02 * (n % 2)) for n in range(16)]
    classifier = FewShotClassifier(backbone=str(vit)).fit(frames, ["empty", "mouse"] * 8)
    assert classifier.class_counts_.tolist() == [8, 8]
    assert "two classes" not in caplog.text


def test_only_identical_features_count_once(caplog):
    world = World(classes=2)
    frames, labels = world.draw(3, views=4)
    features, labels = frames.flatten(0, 1), labels.repeat_interleave(4)

    def counts(more, their_labels):
        both = torch.cat([features, more]), torch.cat([labels, their_labels])
        return FewShotClassifier().fit(*both, text_features=world.text).class_counts_.tolist()

    assert counts(features[:5], labels[:5]) == [12, 12]
    assert counts(features[:1] + 1e-5, 1 - labels[:1]) == [12, 13]
    assert "two classes" not in caplog.text
    assert counts(features[:1], 1 - labels[:1]) == [12, 13]
    assert "One image is in two classes" in caplog.text


def patients(count=24, images=6):
    """Each patient's images are alike, and their label has nothing to do with how they look."""
    world = World(classes=count, noise=0.3)
    features, who = world.draw(images)
    return features, (who % 2).numpy(), who.numpy(), world.text[:1].expand(2, -1)


def test_a_patients_images_stay_in_one_fold():
    features, labels, who, text = patients()
    classifier = FewShotClassifier().fit(features, labels, text_features=text, groups=who)
    scores = classifier.cross_validate()
    assert scores.accuracy < 0.8
    assert scores.accepted < 0.2


def test_a_manifests_groups_are_matched_across_files(lira, vit):
    write_photographs("photos", range(7))

    def manifest(name, indices):
        lines = [f"photos/{c}/{i}.png,{c},{c}{i // 2}\n" for c in ("red", "green") for i in indices]
        Path(name).write_text("path,label,patient\n" + "".join(lines))
        return name

    printed = lira(
        f"adapt --group-column patient --backbone {vit} --data",
        *(manifest("train.csv", range(3)), "--validation", manifest("val.csv", range(3, 7))),
    )
    assert "6 support images" in printed
    assert "Validated on 4 images" in printed  # Image 3 is of a known patient, and 4 and 5 of one.


def test_the_scorecard_matches_scikit_learn():
    generator = np.random.RandomState(0)
    labels = generator.choice(3, 200, p=[0.8, 0.15, 0.05])
    predicted = np.where(generator.rand(200) < 0.7, labels, generator.choice(3, 200))
    outcomes = [(*pair, True) for pair in zip(labels.tolist(), predicted.tolist(), strict=True)]
    scores = Scorecard.of([0, 1, 2, "rare"], outcomes, classes_alike=True)
    assert scores.accuracy == pytest.approx(balanced_accuracy_score(labels, predicted))
    by_label = [one.accuracy for one in sorted(scores.per_class)]
    assert by_label == pytest.approx(recall_score(labels, predicted, average=None))
    assert sum(pair.images for pair in scores.confusions) == (labels != predicted).sum()
    assert "could not be tested: rare" in str(scores)
    assert Scorecard.of([0, 1, 2], outcomes).accuracy == pytest.approx((labels == predicted).mean())


def test_the_estimate_names_a_class_with_one_image():
    world = World(classes=3)
    features, labels = world.draw([9, 3, 1])
    classifier = FewShotClassifier().fit(features, labels, text_features=world.text)
    assert classifier.cross_validate().untested == [2]


def test_predict_scores_against_a_manifests_labels(lira, shapes, vit):
    lira("adapt --data shapes --backbone", vit)
    paths = sorted(shapes.glob("test/*/*"))
    labels = ["Red" if path.name == "blue4.png" else path.parent.name for path in paths]
    lines = [f"{path},{label}\n" for path, label in zip(paths, labels, strict=True)]
    Path("list.csv").write_text("image,class\n" + "".join(lines))
    printed = lira("predict model.safetensors list.csv")
    assert "9 images: accuracy 88.9%" in printed
    assert "red taken for blue (1)" in printed
    assert len(rows("predictions.csv")) == 9


def test_groups_must_match_the_images():
    features, labels, who, text = patients()
    with pytest.raises(LiraError, match="one group for each image"):
        FewShotClassifier().fit(features, labels, text_features=text, groups=torch.tensor(who[1:]))


def test_finished_episodes_are_not_reused_when_the_groups_change(vit, monkeypatch):
    write_photographs("photos/train", range(3))
    write_photographs("photos/test", [7])
    before = SourceReader(backbone=str(vit)).open("photos").identity
    assert SourceReader(backbone=str(vit)).open("photos").identity == before
    monkeypatch.setattr("lira_pl.images.related.pictures._VERSION", "the next")
    monkeypatch.setattr(
        "lira_pl.images.related.pictures._group_distinct", lambda found, *_: pair_up(found)
    )
    assert SourceReader(backbone=str(vit)).open("photos").identity != before


def pair_up(pictures):
    """Relates the first two training images of each class."""
    paths = [Path(one.name) for one in pictures.values()]
    return numbered(np.array([str(path.with_stem(path.stem.replace("1", "0"))) for path in paths]))
