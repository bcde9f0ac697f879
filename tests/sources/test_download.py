"""--download through torchvision's own classes, on miniatures of the archives that they ask for."""

import hashlib
import io
import json
import tarfile
import urllib.request
import zipfile
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import yaml
from scipy.io import savemat
from torchvision.datasets import utils

from lira_pl.errors import LiraError
from lira_pl.sources.benchmark import read_benchmark
from lira_pl.sources.description import BENCHMARKS, Description

ROOT = Path("data")
IMAGE = np.random.default_rng(0).bytes(2000)  # Never decoded. It does not compress to nothing.


def tar(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def mat(**arrays):
    savemat(content := io.BytesIO(), arrays)
    return content.getvalue()


# Two images of each benchmark, written as its split file writes them.
PATHS = {
    "caltech101": ["Faces/image_0274.jpg", "yin_yang/image_0021.jpg"],
    "dtd": ["banded/banded_0133.jpg", "zigzagged/zigzagged_0092.jpg"],
    "eurosat": ["AnnualCrop/AnnualCrop_1381.jpg", "SeaLake/SeaLake_35.jpg"],
    "fgvc_aircraft": ["0000001.jpg", "0000002.jpg"],
    "flowers102": ["image_00001.jpg", "image_00002.jpg"],
    "food101": ["apple_pie/1.jpg", "pho/2.jpg"],
    "oxford_pets": ["Abyssinian_122.jpg", "yorkshire_terrier_9.jpg"],
}


def images(name, parent):
    return {f"{parent}/{path}": IMAGE for path in PATHS[name]}


AIRCRAFT = "fgvc-aircraft-2013b/data"
# By the last part of the address.
FILES = {
    "caltech-101.zip": zipped(
        {
            "caltech-101/101_ObjectCategories.tar.gz": tar(
                images("caltech101", "101_ObjectCategories")
                | {"101_ObjectCategories/BACKGROUND_Google/image_0001.jpg": IMAGE}
            )
        }
    ),
    "dtd-r1.0.1.tar.gz": tar(
        images("dtd", "dtd/images") | {"dtd/labels/train1.txt": b"banded/banded_0133.jpg"}
    ),
    "EuroSAT.zip": zipped(images("eurosat", "2750")),
    "fgvc-aircraft-2013b.tar.gz": tar(
        images("fgvc_aircraft", f"{AIRCRAFT}/images")
        | {f"{AIRCRAFT}/variants.txt": b"707-320\nFalcon 900"}
        | {
            f"{AIRCRAFT}/images_variant_{split}.txt": b"0000001 707-320\n0000002 Falcon 900"
            for split in ("train", "val", "trainval", "test")
        }
    ),
    "102flowers.tgz": tar(images("flowers102", "jpg")),
    "imagelabels.mat": mat(labels=[1, 2]),
    "setid.mat": mat(trnid=[1, 2]),
    "food-101.tar.gz": tar(
        images("food101", "food-101/images") | {"food-101/meta/train.json": b'{"pho": ["pho/2"]}'}
    ),
    "images.tar.gz": tar(images("oxford_pets", "images")),
    "annotations.tar.gz": tar({"annotations/trainval.txt": b"Abyssinian_122 1 1 1"}),
}
DOWNLOADABLE = [name for name, file in BENCHMARKS.items() if Description.load(file).torchvision]


@pytest.fixture
def served(monkeypatch):
    """What each address gives, in place of the network."""
    files = dict(FILES)

    def urlopen(request, timeout=None):
        url = getattr(request, "full_url", request)
        if (content := files.get(url.rpartition("/")[2])) is None:
            raise URLError(f"{url} is not served")
        response = io.BytesIO(content)
        response.url, response.length = url, len(content)
        return response

    monkeypatch.setattr(urllib.request, "urlopen", urlopen)
    monkeypatch.setattr(
        utils, "check_md5", lambda path, _: Path(path).read_bytes() == FILES[Path(path).name]
    )
    return files


@pytest.fixture
def get(served):
    """Download and read a benchmark. Only its split file's checksum is not the shipped one."""

    def read(name):
        described = yaml.safe_load(BENCHMARKS[name].read_text())
        if remote := described.get("split_file"):
            rows = [[path, label, f"class {label}"] for label, path in enumerate(PATHS[name])]
            content = json.dumps({"train": rows, "val": rows, "test": rows}).encode()
            served[remote["url"].rpartition("/")[2]] = content
            remote["checksum"] = f"sha256:{hashlib.sha256(content).hexdigest()}"
        (file := Path(f"{name}.yaml")).write_text(yaml.safe_dump(described))
        found = read_benchmark(file, ROOT, get_missing=True)
        return [picture.source.read_bytes() for picture in found.splits["test"].pictures]

    return read


def test_the_docs_say_which_can_be_downloaded():
    lines = (Path(__file__).parents[2] / "docs/data.md").read_text("utf-8").splitlines()
    assert [line.split("`")[1] for line in lines if line.endswith("| Yes |")] == DOWNLOADABLE


@pytest.mark.parametrize("name", DOWNLOADABLE)
def test_download_once(name, get, served):
    assert get(name) == [IMAGE, IMAGE]
    left = [path for path in ROOT.glob("*/**/*") if path.name in FILES or path.name[0] == "."]
    assert [path for path in left if path.suffix != ".mat"] == []
    served.clear()
    assert get(name) == [IMAGE, IMAGE]


@pytest.mark.parametrize("name", DOWNLOADABLE)
def test_an_archive_outlasts_a_failure_to_unpack_it(name, get, served, monkeypatch):
    extract = utils.extract_archive

    def fill_the_disk(archive, folder, remove_finished):
        extract(archive, folder)
        for image in ROOT.rglob("*.jpg"):
            image.write_bytes(b"")
        del served[Path(archive).name]
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(utils, "extract_archive", fill_the_disk)
        with pytest.raises(LiraError, match="No space left"):
            get(name)
    assert get(name) == [IMAGE, IMAGE]


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("name", ["dtd", "fgvc_aircraft"])  # With a checksum, and without.
def test_a_cut_archive_is_downloaded_again(name, share, get, served):
    served.update({file: content[: int(share * len(content))] for file, content in FILES.items()})
    with pytest.raises(LiraError, match="could not download"):
        get(name)
    served.update(FILES)
    assert get(name) == [IMAGE, IMAGE]


def test_missing_lists_are_added_to_the_users_images(get):
    (folder := ROOT / "fgvc_aircraft/images").mkdir(parents=True)
    for path in PATHS["fgvc_aircraft"]:
        (folder / path).write_bytes(b"mine")
    assert get("fgvc_aircraft") == [b"mine", b"mine"]


def test_an_empty_image_folder_is_filled(get):
    (ROOT / "dtd/images").mkdir(parents=True)
    assert get("dtd") == [IMAGE, IMAGE]


def test_an_empty_link_is_refused_before_the_download(get, served):
    served.clear()
    Path("elsewhere").mkdir()
    (ROOT / "dtd").mkdir(parents=True)
    (ROOT / "dtd/images").symlink_to(Path("elsewhere").absolute())
    with pytest.raises(LiraError, match="cannot fill the link"):
        get("dtd")


def test_other_images_are_kept_and_the_error_says_so(get):
    (mine := ROOT / "dtd/images/mine.jpg").parent.mkdir(parents=True)
    mine.touch()
    with pytest.raises(LiraError, match=r"such as .*banded_0133.*move .* away and add --download"):
        get("dtd")
    assert list(mine.parent.iterdir()) == [mine]


def test_a_folder_that_links_to_another_disk(get, monkeypatch):
    """Nothing can be renamed from one disk to another."""
    rename, disk = Path.rename, Path("disk").absolute()

    def rename_on_the_disk(path, target):
        assert path.resolve().is_relative_to(disk)
        return rename(path, target)

    disk.mkdir()
    ROOT.mkdir()
    (ROOT / "dtd").symlink_to(disk)
    monkeypatch.setattr(Path, "rename", rename_on_the_disk)
    assert get("dtd") == [IMAGE, IMAGE]


def test_a_complete_root_need_not_be_writable(get, monkeypatch):
    get("dtd")
    monkeypatch.delattr("lira_pl.sources.download.FileLock")
    assert get("dtd") == [IMAGE, IMAGE]
