"""The frames of a burst are related, and the rest of what a fixed camera has seen is not."""

import io
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from lira_pl.images.picture import Picture
from lira_pl.images.related.bursts import LONGEST_BURST
from lira_pl.images.related.clocks import in_quick_succession, stamp_of
from lira_pl.images.related.groupings import LONGEST_CHAIN
from lira_pl.images.related.pictures import group_pictures
from tests.images.cameras import burst, frame, scene

NOON = datetime(2025, 3, 9, 12)


def stamped(image, time, model="Trap 2"):
    exif, content = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Model] = model
    text = time if isinstance(time, str) else f"{time:%Y:%m:%d %H:%M:%S}"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = text
    image.save(content, "JPEG", quality=90, exif=exif)
    return Image.open(content)


def on_the_hours(visits, seconds=1):
    return [
        stamped(image, NOON + timedelta(hours=hour, seconds=seconds * step))
        for hour, images in enumerate(visits)
        for step, image in enumerate(images)
    ]


def groups_of(images):
    return group_pictures([Picture("", image) for image in images], Path("cache")).tolist()


def in_runs(count, length):
    return np.arange(count).repeat(length).tolist()


def test_bursts_at_one_site_are_told_by_their_light():
    frames = [image for visit in range(7) for image in burst(scene(0, light=visit), visit)]
    assert groups_of(frames) == in_runs(7, 4)


def test_the_clock_tells_bursts_whose_scene_never_changes():
    visits = [burst(scene(0), visit) for visit in range(7)]
    assert groups_of(on_the_hours(visits)) == in_runs(7, 4)


def test_empty_frames_do_not_chain_the_bursts_of_a_site():
    visits = [[*burst(scene(0), visit), frame(scene(0), visit)] for visit in range(6)]
    assert groups_of(on_the_hours(visits)) == in_runs(6, 5)


def test_a_burst_from_the_hand_is_found_by_its_time():
    visits = [
        [one.crop((3 * n, 2 * n, 148 + 3 * n, 110 + 2 * n)) for n, one in enumerate(burst(s, 0))]
        for s in map(scene, range(3))
    ]
    assert groups_of(on_the_hours(visits)) == in_runs(3, 4)


@pytest.mark.parametrize("seconds", [0, 1])
def test_different_things_in_quick_succession_stay_apart(seconds):
    sessions = [[scene(5 * session + n) for n in range(5)] for session in range(2)]
    assert groups_of(on_the_hours(sessions, seconds)) == [*range(10)]


def test_a_stopped_clock_leaves_the_bursts_to_the_scene():
    frames = [image for visit in range(6) for image in burst(scene(0, light=visit), visit)]
    assert groups_of([stamped(image, NOON) for image in frames]) == in_runs(6, 4)


def test_a_site_with_small_animals_is_no_group():
    frames = [frame(scene(0), n, animal=0.05 * (n % 2), exposure=0.08) for n in range(60)]
    assert np.bincount(groups_of(frames)).max() <= 3


def test_a_film_of_a_still_subject_stays_whole():
    frames = [frame(scene(0), n) for n in range(LONGEST_BURST + 4)]
    assert groups_of([*frames, scene(1)]) == [0] * len(frames) + [1]


def test_a_slowly_changing_site_is_no_chain():
    dawn, dusk = scene(0, light=1), scene(0, light=2)
    frames = [frame(Image.blend(dawn, dusk, n / 49), n, animal=0.15) for n in range(50)]
    assert np.bincount(groups_of(frames)).max() <= LONGEST_BURST


@pytest.mark.parametrize("time", ["", "0000:00:00 00:00:00", "    :  :     :  :  ", "noon"])
def test_a_clock_that_was_never_set_gives_no_time(time):
    assert np.isnan(stamp_of(stamped(scene(0), time))).all()


def test_only_one_cameras_frames_succeed_each_other():
    seconds = np.array([0, 1, 1, np.nan, 2, 900, 900, 3])
    cameras = np.array([7, 8, 7, np.nan, 8, 7, 8, 9])
    assert in_quick_succession(cameras, seconds).tolist() == [[0, 2], [1, 4]]
    shifts = np.concatenate([start + np.arange(LONGEST_CHAIN + 1.0) for start in (0, 9000)])
    assert not len(in_quick_succession(np.zeros_like(shifts), shifts))
