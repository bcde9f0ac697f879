"""Deep values, many bands and wide frames, each compared with the ordinary image that it holds."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from lira_pl.errors import LiraError, UnreadableImageError
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PUBLISHED, PixelRules
from lira_pl.images.survey import settled_rules
from lira_pl.images.views import View

RAMP = np.linspace(0, 255, 40 * 48 * 3).round().astype(np.uint8)
RGB = np.random.RandomState(0).permutation(RAMP).reshape(40, 48, 3)
GREY = RGB[..., 0]


def counts(pixels, black, white, dtype=np.uint16):
    values = black + pixels / 255 * (white - black)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def tiff(values, name="a.tif", **options):
    tifffile.imwrite(name, values, **options)
    return Picture.at(Path(name))


def seen(pictures, **asked):
    rules = settled_rules(pictures, PixelRules(**asked))
    return [np.asarray(one.with_rules(rules).open()).astype(int) for one in pictures]


def assert_shows(pixels, expected):
    assert np.abs(pixels - np.atleast_3d(expected)).max() <= 3


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        (100, 1100, "u2"),
        (51_250, 52_150, ">u2"),
        (-1000, 3000, "i2"),
        (0, 0.3, "f4"),
        (-40, 5, "f8"),
        (0, 2**24, "u4"),
    ],
)
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
def test_deep_tiffs_keep_their_contrast(black, white, dtype, pixels):
    kind = "rgb" if pixels.ndim == 3 else "minisblack"
    picture = tiff(counts(pixels, black, white, dtype), photometric=kind, compression="lzw")
    assert_shows(seen([picture])[0], pixels)


@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
def test_all_16_bits_of_a_png_are_read(pixels):
    Path("a.png").write_bytes(imagecodecs.png_encode(counts(pixels, 51_250, 52_150)))
    assert_shows(seen([Picture.at(Path("a.png"))])[0], pixels)


def test_one_range_keeps_a_dim_image_dimmer_and_outlasts_a_freak():
    frames = [counts(GREY // (1 + n % 2), 2100, 3100) for n in range(12)]
    frames[5][0, 0] = 65535  # A hot pixel.
    frames[7][:, :9] = 0  # A border with no data.
    frames.append(counts(GREY, 9000, 60_000))
    pictures = [tiff(frame, f"{n}.tif") for n, frame in enumerate(frames)]
    rules = settled_rules(pictures, PixelRules())
    assert rules == settled_rules(pictures[::-1], PixelRules())
    assert rules.value_range == (2100, 3100)
    assert_shows(np.asarray(pictures[1].with_rules(rules).open()).astype(int), GREY // 2)
    with pytest.raises(UnreadableImageError, match="far outside the range 2100 to 3100"):
        pictures[-1].with_rules(rules).open()


def test_a_full_range_image_is_not_stretched():
    soft = GREY // 4 * 3 + 20
    pictures = [tiff(counts(soft, 0, 65535)), tiff(counts(soft, 0, 1, "f4"), "b.tif")]
    for pixels in [*seen(pictures[:1]), *seen(pictures)]:
        assert np.array_equal(pixels[..., 0], soft)


def test_a_range_can_be_given_and_is_part_of_the_key():
    picture = tiff(counts(GREY, 0, 1000))
    assert_shows(seen([picture], value_range=(0, 2000))[0], GREY // 2)
    rules = [PUBLISHED, PixelRules(), PixelRules(value_range=(0, 9)), PixelRules(bands=(1,))]
    assert len({picture.with_rules(one).key for one in rules}) == 4
    assert picture.key == picture.digest


def test_a_faint_deep_image_is_never_shown_black_for_want_of_a_range():
    with pytest.raises(UnreadableImageError, match=r"from 100 to 1100.*--value-range"):
        tiff(counts(GREY, 100, 1100)).with_rules(PixelRules()).open()


def test_missing_values_are_black_and_leave_the_range_alone():
    values = counts(GREY, 10, 20, "f4")
    values[:5], values[5:9] = -9999, np.nan
    (pixels,) = seen([tiff(values, extratags=[(42113, "s", 0, "-9999")])])
    assert not pixels[:9].any()
    assert_shows(pixels[9:], GREY[9:])


@pytest.mark.parametrize("layout", ["contig", "separate", "pages", "bands last", "plain pages"])
def test_many_bands_need_a_choice(layout):
    values = counts(np.dstack([GREY, RGB[..., ::-1], *[GREY] * 9]), 0, 2700)
    first = np.moveaxis(values, 2, 0)
    picture = {
        "contig": lambda: tiff(values, photometric="minisblack", planarconfig="contig"),
        "separate": lambda: tiff(first, photometric="minisblack", planarconfig="separate"),
        "pages": lambda: tiff(first),
        "bands last": lambda: tiff(values),
        "plain pages": lambda: tiff(first, metadata=None),
    }[layout]()
    if layout != "plain pages":  # Those may as well be the frames of a film.
        with pytest.raises(LiraError, match=r"have 13 bands.*--bands 4 3 2"):
            seen([picture])
    assert_shows(seen([picture], bands=(4, 3, 2))[0], RGB)
    with pytest.raises(UnreadableImageError, match="has only 13"):
        seen([picture], bands=(14,))


def test_a_stack_shows_all_its_channels_and_slices():
    channels = np.moveaxis(RGB, 2, 0)[:2]
    stack = tiff(np.stack([channels // 2, channels]), imagej=True, metadata={"axes": "ZCYX"})
    assert_shows(seen([stack])[0], RGB * [1, 1, 0])


def test_a_fourth_band_is_transparency_only_if_it_reaches_opaque():
    infrared = tiff(counts(np.dstack([RGB, GREY]), 0, 2700), photometric="rgb")
    assert_shows(seen([infrared])[0], RGB)
    shown = np.where(GREY > 99, 255, 0)
    cut_out = tiff(counts(np.dstack([RGB, shown]), 0, 65535), photometric="rgb")
    assert_shows(seen([cut_out])[0], np.where(shown[..., None], RGB, 255))


def test_a_deep_tiff_is_turned_upright():
    turned = tiff(counts(np.rot90(GREY), 0, 4000), extratags=[(274, "H", 1, 6)])
    assert_shows(seen([turned])[0], GREY)


def test_too_many_values_are_refused_before_they_are_unpacked(monkeypatch):
    monkeypatch.setattr("lira_pl.images.bands.MAX_BYTES", GREY.size)
    with pytest.raises(UnreadableImageError, match="bytes of values"):
        seen([tiff(counts(GREY, 0, 9))])


@pytest.mark.parametrize("framing", ["squash", "pad"])
@pytest.mark.parametrize("index", [0, 1])
def test_the_ends_of_a_wide_image_are_seen(framing, index):
    image = Image.new("RGB", (300, 60))
    image.paste("red", (0, 0, 90, 60))
    picture = Picture("wide", image, PixelRules(framing))
    pixels = View(index, 0.9).pixels(picture, picture.open(), (32, 32), native=None)
    assert pixels.size == (32, 32)
    assert (np.asarray(pixels) == (255, 0, 0)).all(2).any()


@pytest.mark.parametrize("fourth", ["unassalpha", "unspecified"])
def test_the_infrared_of_an_8_bit_aerial_tile_is_a_band_and_not_transparency(fourth):
    infrared = GREY[::-1]  # It saturates in places.
    assert infrared.max() == 255
    tile = tiff(np.dstack([RGB, infrared]), photometric="rgb", extrasamples=[fourth])
    assert np.array_equal(seen([tile])[0], RGB)
    assert np.array_equal(seen([tile], bands=(4, 1, 2))[0], np.dstack([infrared, RGB[..., :2]]))


@pytest.mark.parametrize("fourth", ["unassalpha", "assocalpha"])
def test_an_8_bit_cut_out_is_laid_over_white(fourth):
    shown = (GREY > 99)[..., None]
    values = np.dstack([RGB * shown, 255 * shown]).astype(np.uint8)
    cut_out = tiff(values, photometric="rgb", extrasamples=[fourth])
    assert np.array_equal(seen([cut_out])[0], np.where(shown, RGB, 255))


def test_an_8_bit_tile_with_missing_data_is_not_rescaled_apart_from_its_neighbours():
    whole = np.dstack([RGB, RGB]) // 4 + 40
    edge = np.concatenate([0 * whole[:5], whole[5:]])
    options = {"planarconfig": "contig", "extratags": [(42113, "s", 0, "0")]}
    tiles = [tiff(values, f"{n}.tif", **options) for n, values in enumerate([whole, edge])]
    for pixels, values in zip(seen(tiles, bands=(1, 2, 3)), [whole, edge], strict=True):
        assert np.array_equal(pixels, values[..., :3])


def test_missing_values_do_not_hide_a_conventional_range():
    values = counts(GREY, 0, 1, "f4")
    values[:5] = np.nan
    pixels = np.asarray(tiff(values).with_rules(PixelRules()).open()).astype(int)
    assert_shows(pixels[5:], GREY[5:])


@pytest.mark.parametrize("lows", [(1000, 2000), (1000, 1990), (1000, 5000, 9000)])
def test_none_of_a_few_images_is_a_freak(lows):
    pictures = [tiff(counts(GREY, low, low + 1000), f"{low}.tif") for low in lows]
    value_range = settled_rules(pictures, PixelRules()).value_range
    assert value_range == pytest.approx((lows[0], lows[-1] + 1000), abs=100)


def test_a_large_array_of_two_bands_is_not_taken_for_a_thin_strip():
    (pixels,) = seen([tiff(np.tile(counts(RGB[..., :2], 0, 900), (1, 44, 1)))])
    assert_shows(pixels[:, :48], RGB * [1, 1, 0])


def test_damaged_exif_does_not_lose_a_deep_png():
    Image.fromarray(counts(GREY, 0, 65535)).save("a.png", exif=b"Exif\0\0damaged!")
    assert_shows(seen([Picture.at(Path("a.png"))])[0], GREY)


def test_a_camera_raw_file_is_not_read_as_its_small_preview():
    with tifffile.TiffWriter("a.nef") as file:  # NEF, ARW and DNG files are laid out like this.
        file.write(RGB[::4, ::4], subfiletype=1, subifds=1, metadata=None)
        file.write(counts(GREY, 0, 4095), photometric="cfa", metadata=None)
    with pytest.raises(UnreadableImageError, match="camera raw"):
        seen([Picture.at(Path("a.nef"))])
