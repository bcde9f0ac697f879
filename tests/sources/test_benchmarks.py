"""Each benchmark's loader, on a miniature with the real layout."""

import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torchvision.datasets
import yaml
from scipy.io import savemat

from lira_pl import FewShotDataModule
from lira_pl.errors import LiraError
from lira_pl.sources.benchmark import read_benchmark
from lira_pl.sources.description import BENCHMARKS, Description
from tests.helpers import picture, run

ROOT = Path("data")
TEN = range(1, 11)


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            savemat(folder / name, content)
        else:
            (folder / name).write_text("\n".join(content))


def images(*names):
    return dict.fromkeys(names, ())


def class_folders(parent, *classes):
    return images(*(f"{parent}/{name}/{n}.jpg" for name in classes for n in TEN))


def cars(prefix):
    return {
        "annotations": np.array(
            [(c, f"{prefix}{c}{n}.jpg") for c in (1, 2) for n in TEN],
            [("class", "O"), ("fname", "O")],
        )
    }


SCENES = ["/a/abbey", "/c/church/indoor"]
# By benchmark: its files, its class names, and its train, val and test sizes.
MINIATURES = {
    "caltech101": (
        class_folders("101_ObjectCategories", "BACKGROUND_Google", "Faces", "Faces_easy", "ant"),
        ["face", "ant"],
        [10, 4, 6],
    ),
    "dtd": (class_folders("images", "banded", "woven"), ["banded", "woven"], [10, 4, 6]),
    "eurosat": (class_folders("2750", "Forest", "SeaLake"), ["Forest", "Sea or Lake"], [10, 4, 6]),
    "food101": (class_folders("images", "apple_pie", "pho"), ["apple_pie", "pho"], [10, 4, 6]),
    "stanford_dogs": (
        class_folders("Images", "n01-Chihuahua", "n02-Shih-Tzu"),
        ["Chihuahua", "Shih-Tzu"],
        [6, 6, 8],
    ),
    "cub": (
        class_folders("images", "001.Albatross", "002.Auklet"),
        ["001.Albatross", "002.Auklet"],
        [6, 6, 8],
    ),
    "plantdoc": (
        class_folders(
            "all_images", "Apple leaf", "grape leaf", "Tomato two spotted spider mites leaf"
        ),
        ["Apple leaf", "grape leaf"],
        [4, 4, 12],
    ),
    "fgvc_aircraft": (
        images("images/01.jpg", "images/02.jpg")
        | {
            f"images_variant_{s}.txt": ["01 Falcon 900", "02 707-320"]
            for s in ("train", "val", "test")
        }
        | {"variants.txt": ["707-320", "Falcon 900"]},
        ["707-320", "Falcon 900"],
        [2, 2, 2],
    ),
    "oxford_pets": (
        images(
            *(f"images/{name}_{n}.jpg" for name in ("Bengal", "great_pyrenees") for n in range(11))
        )
        | {
            "annotations/trainval.txt": [
                f"{name}_{n} {c} 1 1"
                for c, name in ((1, "Bengal"), (2, "great_pyrenees"))
                for n in TEN
            ]
        }
        | {"annotations/test.txt": ["Bengal_0 1 1 1"]},
        ["bengal", "great_pyrenees"],
        [16, 4, 1],
    ),
    "ucf101": (
        images(
            *(
                f"UCF-101-midframes/{name}/v{n}.jpg"
                for name in ("Apply_Eye_Makeup", "Yo_Yo")
                for n in range(11)
            )
        )
        | {
            "ucfTrainTestlist/classInd.txt": ["1 ApplyEyeMakeup", "2 YoYo"],
            "ucfTrainTestlist/testlist01.txt": ["YoYo/v0.avi"],
        }
        | {
            "ucfTrainTestlist/trainlist01.txt": [
                f"{name}/v{n}.avi 1" for name in ("ApplyEyeMakeup", "YoYo") for n in TEN
            ]
        },
        ["Apply_Eye_Makeup", "Yo_Yo"],
        [16, 4, 1],
    ),
    "flowers102": (
        images(*(f"jpg/image_{n:05}.jpg" for n in range(1, 21)))
        | {
            "imagelabels.mat": {"labels": np.array([[2, 1] * 10], np.uint8)},
            "cat_to_name.json": ['{"2": "rose", "1": "lotus"}'],
        },
        ["lotus", "rose"],
        [10, 4, 6],
    ),
    "stanford_cars": (
        images(*(f"cars_{s}/{s}{c}{n}.jpg" for s in ("train", "test") for c in (1, 2) for n in TEN))
        | {
            "devkit/cars_meta.mat": {
                "class_names": np.array(["Audi TTS Coupe 2012", "Geo Metro 1993"], object)
            }
        }
        | {
            "devkit/cars_train_annos.mat": cars("train"),
            "cars_test_annos_withlabels.mat": cars("test"),
        },
        ["2012 Audi TTS Coupe", "1993 Geo Metro"],
        [16, 4, 20],
    ),
    "sun397": (
        class_folders("SUN397", "a/abbey", "c/church/indoor")
        | {"ClassName.txt": SCENES, "Testing_01.txt": ["/a/abbey/10.jpg"]}
        | {"Training_01.txt": [f"{scene}/{n}.jpg" for scene in SCENES for n in range(1, 6)]},
        ["abbey", "indoor church"],
        [8, 2, 1],
    ),
    "imagenet": (
        class_folders("images/train", "n02", "n01")
        | images("images/val/n01/a.JPEG", "images/val/n02/b.JPEG")
        | {"classnames.txt": ["n02 great white shark", "n01 tench"]},
        ["tench", "great white shark"],
        [20, 2],
    ),
    "open_images": (
        images(*(f"train/{name}.jpg" for name in ("0a", "0b", "0c", "0d", "0e")))
        | {"class-descriptions.csv": ["/m/1,Cat", "/m/2,Tree", "/m/3,Person"]}
        | {
            "imagelabels.csv": [
                "ImageID,Source,LabelName,Confidence",
                *("0a,v,/m/1,1", "0a,v,/m/2,0"),  # One label, and one that is known to be absent.
                *("0b,v,/m/1,1", "0b,v,/m/2,1"),  # Two labels.
                *("0c,v,/m/3,1", "0d,v,/m/2,1", "0e,v,/m/2,0", "not-downloaded,v,/m/1,1"),
            ]
        },
        ["Cat", "Tree"],
        [2],
    ),
}
MINIATURES |= {
    f"pacs_{domain}": (class_folders(domain, "horse", "dog"), ["dog", "horse"], [10, 4, 6])
    for domain in ("photo", "art_painting", "cartoon", "sketch")
}
# As in ImageNet, two classes have one name. Folder 10 sorts before folder 2 as text.
SYNSETS = {f"n{at:02}": "missile" if at in (1, 10) else f"kind {at}" for at in range(11)}
CLASS_LIST = {"classnames.txt": [f"{synset} {name}" for synset, name in SYNSETS.items()]}
IMAGENET_SHIFTS = {
    "imagenetv2": class_folders("imagenetv2-matched-frequency-format-val", "2", "10"),
    "imagenet_sketch": class_folders("images", "n02", "n10"),
    "imagenet_a": class_folders("imagenet-a", "n02", "n10") | images("imagenet-a/README.txt"),
    "imagenet_r": class_folders("imagenet-r", "n02", "n10") | images("imagenet-r/README.txt"),
}
MINIATURES |= {
    name: (files | CLASS_LIST, [*SYNSETS.values()], [0, 20])
    for name, files in IMAGENET_SHIFTS.items()
}


def test_imagenet_is_tested_on_its_shifts_with_the_absent_classes_masked(vit):
    own = (f"images/{split}/{synset}/1.jpg" for split in ("train", "val") for synset in SYNSETS)
    put(ROOT / "imagenet", images(*own) | CLASS_LIST)
    for name in IMAGENET_SHIFTS:
        put(ROOT / Description.load(BENCHMARKS[name]).folder, MINIATURES[name][0])
    for at, path in enumerate(sorted(ROOT.rglob("*.jpg"))):
        picture("red", at).save(path)
    data = FewShotDataModule("imagenet", test_data=[*IMAGENET_SHIFTS], backbone=vit, shots=1)
    _, *shifts = data.sampler.query_sets["test"]
    assert [queries.name for queries in shifts] == [*IMAGENET_SHIFTS]
    for queries, batches in zip(shifts, data.test_dataloader()[1:], strict=True):
        assert queries.columns == [2, 10]
        assert batches.labels.tolist() == [0] * 10 + [1] * 10


def test_a_domain_of_pacs_is_tested_whole(vit):
    for name in ("pacs_photo", "pacs_sketch"):
        put(ROOT / "PACS", MINIATURES[name][0])
    data = FewShotDataModule("pacs_photo", test_data=["pacs_sketch"], backbone=vit)
    assert [len(queries.rows) for queries in data.sampler.query_sets["test"]] == [6, 20]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_layout_without_a_split_file(name):
    files, class_names, sizes = MINIATURES[name]
    dataset = Description.load(BENCHMARKS[name])
    with pytest.raises(LiraError, match=rf"(?s)Expected:.*{dataset.folder}/.*{dataset.images}/"):
        read_benchmark(BENCHMARKS[name], ROOT)
    put(ROOT / dataset.folder, files)
    found = read_benchmark(BENCHMARKS[name], ROOT)
    assert found.class_names == class_names
    assert [
        len(found.splits[split].labels)
        for split in ("train", "val", "test")
        if split in found.splits
    ] == sizes
    assert all(
        picture.source.exists() for split in found.splits.values() for picture in split.pictures
    )
    assert ("seed0" in found.split_name) == (
        name.startswith("pacs") or ".json" in dataset.split_file_name
    )


SPLIT = json.dumps(
    {
        "train": [["z/1.jpg", 0, "Zed"], ["a/1.jpg", 1, "Ay"]],
        "val": [],
        "test": [["a/2.jpg", 1, "Ay"]],
    }
)


def test_the_split_file_gives_labels_and_names():
    put(ROOT / "eurosat", class_folders("2750", "a", "z") | {"split_zhou_EuroSAT.json": [SPLIT]})
    found = read_benchmark(BENCHMARKS["eurosat"], ROOT)
    assert (found.class_names, found.split_name) == (["Zed", "Ay"], "split_zhou_EuroSAT")
    put(ROOT / "eurosat", {"split_zhou_EuroSAT.json": [SPLIT[:30]]})
    with pytest.raises(LiraError, match="damaged"):
        read_benchmark(BENCHMARKS["eurosat"], ROOT)


def test_a_split_file_for_other_images():
    files = class_folders("all_images", "Apple leaf") | {"split_alexey_plantdoc.json": [SPLIT]}
    put(ROOT / "plantdoc", files)
    with pytest.raises(LiraError, match=r"such as .*1\.jpg.*remove .*split_alexey_plantdoc"):
        read_benchmark(BENCHMARKS["plantdoc"], ROOT)


@pytest.fixture
def describe(tmp_path, monkeypatch):
    """Describe a dataset whose split file is on a local server, and whose images torchvision gets."""
    put(tmp_path / "served", {"split.json": [SPLIT]})
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(
        torchvision.datasets,
        "DTD",
        lambda root, download: put(Path(root, "dtd/dtd"), class_folders("images", "a", "z")),
    )

    def write(checksum, name="split.json"):
        remote = {"url": f"http://127.0.0.1:{server.server_port}/{name}", "checksum": checksum}
        Path("mine.yaml").write_text(
            yaml.safe_dump(yaml.safe_load(BENCHMARKS["dtd"].read_text()) | {"split_file": remote})
        )
        return Path("mine.yaml")

    yield write
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("kind", ["sha256", "git-blob"])
def test_download(describe, kind):
    digests = {
        "sha256": hashlib.sha256(SPLIT.encode()).hexdigest(),
        "git-blob": run("git", "hash-object", "served/split.json").strip(),
    }
    found = read_benchmark(describe(f"{kind}:{digests[kind]}"), ROOT, get_missing=True)
    assert found.class_names == ["Zed", "Ay"]
    assert sorted(path.name for path in (ROOT / "dtd").iterdir()) == ["images", "split.json"]


@pytest.mark.parametrize(
    ("name", "message"), [("split.json", "does not have the checksum"), ("gone.json", "404")]
)
def test_a_bad_download_is_not_kept(describe, name, message):
    with pytest.raises(LiraError, match=message):
        read_benchmark(describe("sha256:00", name), ROOT, get_missing=True)
    assert not (ROOT / "dtd").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rename: {Malard: duck}", "does not exist.*Malard"),
        ("split_file: splt.json", "does not exist.*splt.json"),
        ("template: a {}", "unknown key.*templates"),
    ],
)
def test_a_typo_in_a_users_description_is_refused(line, message):
    put(ROOT / "birds", class_folders("photos", "Mallard", "Wren"))
    Path("birds.yaml").write_text(f"folder: birds\nimages: photos\n{line}")
    with pytest.raises(LiraError, match=message):
        read_benchmark(Path("birds.yaml"), ROOT)
