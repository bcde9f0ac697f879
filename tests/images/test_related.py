"""Near-copies and edits are related, and images that only look alike are not."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance
from scipy.spatial import cKDTree
from sklearn.datasets import load_digits, load_sample_images

from lira_pl.images.picture import Picture
from lira_pl.images.related import neighbours
from lira_pl.images.related.features import group_features
from lira_pl.images.related.groupings import (
    LONGEST_CHAIN,
    connected,
    in_stretches,
    joined,
    named_groups,
)
from lira_pl.images.related.pictures import group_pictures
from tests.helpers import COLOURS, World, picture


@pytest.fixture(scope="module")
def photos():
    """Parts of scikit-learn's two photographs that do not overlap."""
    temple, flower = map(Image.fromarray, load_sample_images().images)
    parts = [temple.crop((x, y, x + 200, y + 200)) for x, y in [(0, 20), (0, 225), (210, 225)]]
    return [*parts, temple.crop((430, 225, 630, 425)), flower.crop((200, 100, 420, 320))]


def groups_of(images):
    return group_pictures([Picture("", image) for image in images], Path("cache")).tolist()


def jpeg(image, quality=75):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality)
    return Image.open(content).convert("RGB")


def crop(image, left, top, share):
    box = np.array([left, top, left + share, top + share]) * np.tile(image.size, 2)
    return jpeg(image.crop(box.round().tolist()), 90)


COPIES = {
    "same": lambda image: [image, image.copy()],
    "re-saved": lambda image: [image, jpeg(image, 60)],
    "resized": lambda image: [image, image.resize((100, 100)), image.resize((320, 240))],
    "cropped": lambda image: [image, crop(image, 0.12, 0.03, 0.85)],
    "panned": lambda image: [crop(image, 0.05 * i, 0.03 * i, 0.8) for i in range(5)],
    "mirrored and turned": lambda image: [image, *map(jpeg, map(image.transpose, Image.Transpose))],
    "turned and cropped": lambda image: [image, crop(image.rotate(90), 0.08, 0.03, 0.9)],
    "darkened": lambda image: [image, jpeg(ImageEnhance.Brightness(image).enhance(0.6), 90)],
    "brightened": lambda image: [image, ImageEnhance.Brightness(image).enhance(1.3)],
    "more contrast": lambda image: [image, ImageEnhance.Contrast(image).enhance(1.2)],
    "another gamma": lambda image: [image, image.point(lambda v: round(255 * (v / 255) ** 0.6))],
    "grey": lambda image: [image, image.convert("L")],
    "darkened and mirrored": lambda image: [
        image,
        ImageEnhance.Brightness(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)).enhance(0.7),
    ],
    "many re-saves of two crops": lambda image: [
        jpeg(crop(image, left, 0, 0.9), quality) for left in (0, 0.1) for quality in range(80, 86)
    ],
}


@pytest.mark.parametrize("kind", COPIES)
def test_near_copies_and_edits_share_a_group(photos, kind):
    families = [COPIES[kind](photo) for photo in photos]
    expected = [number for number, family in enumerate(families) for _ in family]
    assert groups_of([image for family in families for image in family]) == expected


def test_the_order_changes_no_group(photos):
    images = [image for photo in photos for image in COPIES["cropped"](photo)]
    order = np.random.RandomState(0).permutation(len(images))
    assert groups_of([images[row] for row in order]) == joined(order // 2).tolist()


def star(index):
    image, angles = Image.new("RGB", (96, 96), "white"), np.arange(10) * np.pi / 5
    points = np.stack([np.sin(angles), np.cos(angles)], 1) * np.tile([[30], [13]], (5, 1))
    ImageDraw.Draw(image).polygon((points + 40 + 2 * index).ravel().tolist(), "red")
    return image


def test_shapes_that_moved_or_changed_colour_stay_apart():
    colours = [*COLOURS.values(), (90, 90, 90), (120, 120, 120)]
    images = [picture(colour, index) for colour in colours for index in (0, 1, 2, 7, 63)]
    images += [star(index) for index in range(6)]
    assert groups_of([*images, jpeg(images[0])]) == [*range(len(images)), 0]


def test_arrows_that_point_four_ways_stay_apart():
    arrow = Image.new("RGB", (96, 96), "white")
    ImageDraw.Draw(arrow).polygon([(15, 25), (80, 48), (15, 71)], "blue")
    assert groups_of([arrow.rotate(angle) for angle in (0, 90, 180, 270)]) == [0, 1, 2, 3]


def test_a_long_film_is_one_group_unless_it_is_cut(photos, monkeypatch):
    monkeypatch.setattr("lira_pl.images.related.groupings.LONGEST_CHAIN", 3)
    frames = [Picture("", frame) for frame in COPIES["panned"](photos[0])]
    assert set(group_pictures(frames, Path("cache"))) == {0}
    assert set(group_pictures(frames, Path("cache"), cut_films=True)) == {0, 1}


@pytest.mark.parametrize("side", [8, 96])
def test_digits_stay_apart(side):
    digits = load_digits()
    ones = (digits.images[digits.target == 1] * 255 / 16).astype(np.uint8)  # The most alike.
    assert groups_of([Image.fromarray(one).resize((side, side)) for one in ones]) == [*range(182)]


def test_open_sea_and_flat_colours_stay_apart():
    sea = np.random.RandomState(0).normal((40, 60, 90), 1.5, (10, 64, 64, 3)).astype(np.uint8)
    flat = [Image.new("RGB", (64, 64), (level, 50, 50)) for level in (50, 60, 70)]
    assert groups_of([*map(Image.fromarray, sea), *flat]) == [*range(13)]


def test_a_defect_or_a_tint_makes_no_near_copy(photos):
    marked, tinted = photos[0].copy(), Image.merge("RGB", photos[0].split()[::-1])
    ImageDraw.Draw(marked).ellipse((150, 30, 160, 40), "black")
    assert groups_of([photos[0], marked]) == groups_of([photos[0], tinted]) == [0, 1]


def test_each_unreadable_picture_is_a_group_of_its_own():
    Path("bad.png").write_text("not a picture")
    pictures = [Picture.at(Path(name)) for name in ("bad.png", "bad.png", "gone.png", "gone.png")]
    assert group_pictures(pictures, Path("cache")).tolist() == [0, 1, 2, 3]
    assert group_pictures([], Path("cache")).tolist() == []


def test_a_second_run_decodes_nothing(photos, monkeypatch):
    images = [photos[0], jpeg(photos[0]), photos[1], photos[2]]
    assert groups_of(images) == [0, 0, 1, 2]
    monkeypatch.delattr(Picture, "thumbnail")
    assert groups_of(images[:3]) == [0, 0, 1]
    monkeypatch.delattr("lira_pl.images.related.pictures.find_links")
    assert groups_of(images[::-1]) == [0, 1, 2, 2]


def test_a_long_chain_is_cut_into_stretches():
    rows = np.random.RandomState(0).permutation(10 * LONGEST_CHAIN)
    links = np.column_stack([rows[:-1], rows[1:]])
    along_the_chain = in_stretches(connected(len(rows), links), links)[rows]
    assert np.bincount(along_the_chain).tolist() == [LONGEST_CHAIN] * 10
    assert np.count_nonzero(np.diff(along_the_chain)) == 9


def test_joining_is_transitive():
    names = named_groups(np.array(["", "b", "b", "", "", "a"]))
    assert joined(np.array([7, 7, 3, 3, 9, 8]), names).tolist() == [0, 0, 0, 0, 1, 2]


def test_the_trees_find_close_neighbours(monkeypatch):
    random = np.random.RandomState(0)
    points = np.tile(random.normal(size=(500, 16)), (2, 1)) + random.normal(0, 0.05, (1000, 16))
    distances, rows = cKDTree(points).query(points, 4)
    exact = neighbours.nearest(torch.tensor(points), 3)
    assert exact[1].tolist() == rows[:, 1:].tolist()
    assert exact[0].numpy() == pytest.approx(distances[:, 1:] ** 2)
    monkeypatch.setattr(neighbours, "_LEAF_SIZE", 100)
    assert neighbours.nearest(torch.tensor(points), 3)[1][:, 0].tolist() == rows[:, 1].tolist()


@pytest.mark.parametrize("width", [8, 16, 48, 512])
@pytest.mark.parametrize("count", [1, 3, 40])
@pytest.mark.parametrize("noise", [0.1, 1.0])
def test_gaussian_classes_have_no_copies(width, count, noise):
    features, labels = World(width=width, noise=noise).draw(count)
    features[-1] *= -1  # An outlier must not make the rest of its class look close.
    assert group_features(features, labels).tolist() == [*range(len(labels))]


def test_rounded_copies_share_a_group_even_across_classes():
    features, labels = World().draw(1)
    both = torch.cat([features, features.half().float(), 3 * features])
    assert (
        group_features(both, torch.cat([labels, labels.flip(0), labels])).tolist()
        == [0, 1, 2, 3] * 3
    )


def test_frames_that_stand_apart_share_a_group():
    frames, labels = World().draw(4, views=5)
    groups = group_features(frames.flatten(0, 1).numpy(), labels.repeat_interleave(5).numpy())
    assert groups.tolist() == np.arange(16).repeat(5).tolist()


def test_frames_are_found_in_a_class_too_large_to_compare_whole():
    frames, labels = World(classes=1, width=200).draw(1000, views=3)
    groups = group_features(frames.flatten(0, 1), labels.repeat_interleave(3))
    assert groups.tolist() == np.arange(1000).repeat(3).tolist()


def test_dim_pictures_must_agree_in_tone(photos):
    dim = [photos[1].point(lambda level, least=least: least + level // 16) for least in (10, 50)]
    assert groups_of(dim) == [0, 1]
