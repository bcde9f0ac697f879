import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lira_pl.cli.arguments import parse
from lira_pl.errors import UnreadableImageError
from lira_pl.images.decoding import looks_like_image
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.images.views import View
from tests.helpers import picture

COLOUR = picture((200, 40, 40), 3)
HEIC = Path(__file__).parent / "turned.heic"
GREY = COLOUR.convert("L")


def read(name, image, **options):
    image.save(name, **options)
    return np.asarray(Picture.at(Path(name)).open()).astype(int)


def assert_looks_like(pixels, image, tolerance=0):
    assert np.abs(pixels - np.asarray(image.convert("RGB"))).mean() <= tolerance


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(("degrees", "orientation"), [(90, 6), (180, 3), (270, 8)])
def test_exif_orientation(suffix, degrees, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {} if suffix == "tif" else {"quality": 98}
    assert_looks_like(
        read(f"a.{suffix}", COLOUR.rotate(degrees, expand=True), exif=exif, **options), COLOUR, 3
    )


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_laid_over_white(mode):
    shown = np.asarray(GREY) < 255
    cut_out = Image.fromarray(np.dstack([np.asarray(GREY) * shown, 255 * shown]).astype(np.uint8))
    stored = cut_out.convert("RGBA").quantize() if mode == "P" else cut_out.convert(mode)
    assert_looks_like(read("a.png", stored), GREY)


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.png", "<u2", 65535),
        ("a.tif", ">u2", 65535),
        ("a.tif", "i4", 65535),
        ("a.tif", "f4", 1),
        ("a.tif", "f4", 255),
    ],
)
def test_deep_images_are_scaled(name, dtype, white):
    values = (np.asarray(GREY, float) * white / 255).astype(dtype)
    assert_looks_like(read(name, Image.fromarray(values)), GREY)


@pytest.mark.parametrize("value", [np.nan, -3000.0, 1e9])
def test_floats_of_unknown_range_are_refused(value):
    with pytest.raises(UnreadableImageError, match="--value-range"):
        read("a.tif", Image.fromarray(np.full((4, 4), value, np.float32)))


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "CMYK"), ("a.avif", "RGB"), ("a.gif", "P")])
def test_other_formats(name, mode):
    assert_looks_like(
        read(name, COLOUR.convert(mode, dither=Image.Dither.NONE), quality=98), COLOUR, 3
    )


def test_a_turned_heic_photograph():
    assert_looks_like(np.asarray(Picture.at(HEIC).open()).astype(int), COLOUR, 3)
    assert "HEIF" not in Image.OPEN


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    "entry",
    [
        struct.pack("<HHI4s", 0x011A, 2, 3, b"72"),  # A resolution that is text.
        struct.pack("<HHI4s", 0x8825, 2, 3, b"no"),  # So is the pointer to the GPS data.
        struct.pack("<HHIf", 0x0128, 11, 1, 2.5),  # A unit that is a float.
    ],
    ids=range(3),
)
def test_a_malformed_exif_tag_loses_neither_the_image_nor_its_orientation(suffix, entry):
    turned = struct.pack("<HHII", 0x0112, 3, 1, 6)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + entry + bytes(4)
    pixels = read(f"a.{suffix}", COLOUR.rotate(90, expand=True), exif=exif, quality=98)
    assert_looks_like(pixels, COLOUR, 3)


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
        + chunk(b"IDAT")
    )


def encoded(kind):
    COLOUR.save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (encoded("EPS"), "not an image"),
        (encoded("JPEG")[:-150], "truncated"),
        (png_header(20_000, 20_000), "300,000,000 pixels"),
        (png_header(90_000, 90_000), "300,000,000 pixels"),
        (png_header(1, 50_000), "times as long"),
    ],
    ids=range(7),
)
def test_unreadable_files_say_why(content, reason, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 300_000_000)  # As the command line does.
    Path("a.jpg").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=reason):
        Picture.at(Path("a.jpg")).open()


def test_a_file_that_changes_is_not_stored_under_its_old_hash():
    COLOUR.save("a.png")
    found = Picture.at(Path("a.png"))
    assert found.digest
    GREY.save("a.png")
    with pytest.raises(UnreadableImageError, match="changed"):
        found.open()


def test_a_view_depends_on_the_content_and_its_index_alone():
    def crop(index, digest):
        return View(index, 0.3).augment(COLOUR, digest, (16, 16)).tobytes()

    assert crop(1, "a") == crop(1, "a")
    assert len({crop(1, "a"), crop(2, "a"), crop(1, "b")}) == 3


def test_a_jpeg_with_a_malformed_resolution_tag_is_read_upright():
    def entry(tag, kind, value):
        return struct.pack("<HHII", tag, kind, 1, value)

    turned, resolution_as_a_byte, unit = entry(0x112, 3, 6), entry(0x11A, 1, 72), entry(0x128, 3, 2)
    exif = b"Exif\0\0II*\0\x08\0\0\0\x03\0" + turned + resolution_as_a_byte + unit + bytes(4)
    Image.new("RGB", (60, 40), "red").save("download", "JPEG", exif=exif)
    assert looks_like_image(Path("download"))
    assert Picture.at(Path("download")).open().size == (40, 60)


@pytest.mark.parametrize("ends", [(-1e-5, 2e-5), (1234567, 1234999)])
def test_the_printed_range_can_be_given_back_as_a_flag(ends):
    _, settings = parse(["adapt", *str(PixelRules(value_range=ends)).split()])
    assert settings.value_range == ends
