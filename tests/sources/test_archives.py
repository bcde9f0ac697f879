"""Zip and tar archives and Parquet shards are read as the folder would be."""

import json
import shutil
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lira_pl.errors import LiraError, UnreadableImageError
from lira_pl.sources.listing import items_in
from tests.helpers import read

FEATURES = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["red", "blue", "green"]}}  # fmt: skip


def digests(items):
    return {
        name: sorted(zip(its.label_names, (one.digest for one in its.pictures), strict=True))
        for name, its in items.splits.items()
    }


def write_shard(file, images, labelled=True):
    names = FEATURES["label"]["names"]
    columns = {
        "image_file_path": [f"/gone/{image.name}" for image in images],
        "image": [{"bytes": image.read_bytes(), "path": image.name} for image in images],
        "label": [names.index(image.parent.name) if labelled else -1 for image in images],
    }
    table = pa.table(
        columns, metadata={"huggingface": json.dumps({"info": {"features": FEATURES}})}
    )
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file, row_group_size=5)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_its_folder(shapes, kind):
    archive = Path(shutil.make_archive("shapes", kind, ".", "shapes"))
    for options in ({}, {"layout": "{split}/{label}"}):
        items = read(archive, **options)
        assert (items.name, digests(items)) == ("shapes", digests(read(shapes)))
    assert items.pictures[0].open().size == (60, 44)
    assert len(list(items_in([archive]))) == len(items)


def test_a_table_in_an_archive_and_a_path_into_one(shapes):
    with zipfile.ZipFile("export.zip", "w") as archive:
        archive.writestr("train/_classes.csv", "filename,cat,dog\n1.png,1,0\n2.png,0,1")
        for number in (1, 2):
            archive.write(shapes / f"train/red/red{number}.png", f"train\\{number}.png")
    assert read("export.zip").label_names == ["cat", "dog"]
    assert read("export.zip/train").paths == read("export.zip/train/_classes.csv").paths
    Path("list.csv").write_text("path,label\nexport.zip/train/2.png,dog")
    assert read("list.csv").pictures[0].open().size == (60, 44)


def test_no_member_is_written_or_read_outside_the_archive(tmp_path):
    Path("secret.png").write_text("not in the archive")
    with tarfile.open("odd.tar", "w") as archive:
        link = tarfile.TarInfo("../cat/1.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "secret.png")
        archive.addfile(link)
    [item] = items_in([Path("odd.tar")])
    assert item.path == Path("odd.tar/cat/1.png")
    with pytest.raises(UnreadableImageError, match="cannot be unpacked"):
        item.picture.open()


def test_a_damaged_or_huge_archive_gets_one_message(shapes, monkeypatch):
    whole = Path(shutil.make_archive("shapes", "gztar", ".", "shapes")).read_bytes()
    for name in ("cut.tar.gz", "cut.zip", "cut.parquet"):
        Path(name).write_bytes(whole[: len(whole) // 2])
        with pytest.raises(LiraError, match=f"{name} cannot be read"):
            read(name)
    monkeypatch.setattr("lira_pl.storage.archives._LARGE_BYTES", 1000)
    (shapes / "zeros.png").write_bytes(bytes(10**7))
    for kind in ("zip", "bztar"):
        with pytest.raises(LiraError, match="unpacks to over 200 times"):
            read(shutil.make_archive("huge", kind, ".", "shapes"))


@pytest.mark.parametrize("name", ["data/{}-0000{}-of-00002", "default/{}/000{}"])
def test_parquet_shards(shapes, name):
    for split in ("train", "test"):
        images = sorted((shapes / split).rglob("*.png"))
        for number in (0, 1):
            write_shard(f"hub/{name.format(split, number)}.parquet", images[number::2])
    write_shard(f"hub/{name.format('validation', 0)}.parquet", images, labelled=False)
    assert digests(read("hub")) == digests(read(shapes))
    assert len(list(items_in([Path("hub")]))) == 12 + 9 + 9
    assert read(f"hub/{name.format('test', 0)}.parquet").split is None


def test_several_sets_of_shards_are_not_mixed(shapes):
    for config in ("small", "large"):
        write_shard(f"hub/{config}/train-0.parquet", sorted(shapes.rglob("*.png")))
    with pytest.raises(LiraError, match="Give one: hub/large, hub/small"):
        read("hub")


@pytest.mark.parametrize(
    ("names", "method", "message"),
    [
        (["cat/" * 3000 + "1.png"], zipfile.ZIP_STORED, "over 100 deep"),
        (["cat/1.png", "cat"], zipfile.ZIP_STORED, "both a file and a folder"),
        (["cat", "cat/1.png"], zipfile.ZIP_STORED, "both a file and a folder"),
        (["cat/1.png"], zipfile.ZIP_BZIP2, "unusual compression"),
        (["kXtzchen/1.png"], zipfile.ZIP_STORED, "not in UTF-8"),
        (["train.zip"], zipfile.ZIP_STORED, r"Unpack the archives in it: d.zip/train.zip\.$"),
    ],
)
def test_a_zip_that_is_no_plain_folder(names, method, message):
    with zipfile.ZipFile("d.zip", "w", method) as archive:
        for name in names:
            archive.writestr(name, "x")
    Path("d.zip").write_bytes(Path("d.zip").read_bytes().replace(b"kXtz", b"k\x84tz"))
    with pytest.raises(LiraError, match=message):
        read("d.zip")


def test_a_member_that_understates_its_size_is_not_unpacked():
    with zipfile.ZipFile("d.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("1.png", bytes(10**7))
        archive.getinfo("1.png").file_size = 100
    [item] = items_in([Path("d.zip")])
    tracemalloc.start()
    assert item.picture.digest_if_readable() is None
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10**6


@pytest.mark.parametrize("cells", [["a"] * 10**5, ["a" * 10**5] * 100], ids=["rows", "text"])
def test_a_parquet_file_that_is_huge_once_unpacked(monkeypatch, cells):
    monkeypatch.setattr("lira_pl.storage.archives._LARGE_BYTES", 1000)
    pq.write_table(pa.table({"path": cells, "label": cells}), "d.parquet", compression="zstd")
    with pytest.raises(LiraError, match="unpacks to over 200 times"):
        read("d.parquet")


def test_shards_beside_the_picture_on_their_card(shapes):
    write_shard("hub/data/train-00000-of-00001.parquet", sorted(shapes.glob("train/*/*.png")))
    shutil.copytree(shapes / "test/red", "hub/assets")
    assert digests(read("hub")) == digests(read(shapes / "train"))


def test_parquet_images_that_are_files_or_have_no_other_column(shapes):
    files = sorted(shapes.glob("train/*/*.png"))
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    images = pa.array([{"bytes": None, "path": str(file)} for file in files], kind)
    labels = [file.parent.name for file in files]
    pq.write_table(pa.table({"image": images, "label": labels}), "files.parquet")
    assert digests(read("files.parquet")) == digests(read(shapes / "train"))
    pq.write_table(pa.table({"image": [file.read_bytes() for file in files]}), "pile.parquet")
    assert len(list(items_in([Path("pile.parquet")]))) == len(files)
