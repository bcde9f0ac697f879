"""Row orders, hashes, cache keys and outputs, as release 0.2.0 gave them.

The order of the rows seeds the episodes, and the hashes let a run resume, so none may move.
Features are left out, since the tiny backbone's random weights depend on open_clip's version.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lira_pl import FewShotDataModule
from lira_pl.sources.description import BENCHMARKS, Description
from lira_pl.storage.hashing import fingerprint, plain
from tests.helpers import rows
from tests.sources.test_benchmarks import MINIATURES, put

STORED = Path(__file__).parents[1] / "stored"
PINNED = STORED / "v2" / "pinned.json"
CLASSES = ["Zebra", "ant", "ant eater", "ant-b"]  # Texts and paths sort these differently.


@pytest.fixture
def pinned(request):
    def check(found):
        assert plain(found) == json.loads(PINNED.read_text("utf-8"))[request.node.name]

    return check


@pytest.fixture
def photos():
    """Noise, so that no two images are related, as BMP, whose bytes no library changes."""
    random, lines = np.random.RandomState(0), []
    for split, count in (("train", 6), ("val", 2), ("test", 2)):
        for name in CLASSES:
            for number in range(count):
                path = Path("photos", split, name, "more" * (number == 3), f"{7 * number}.bmp")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(random.randint(256, size=(24, 24, 3), dtype=np.uint8)).save(path)
                lines.append(f"{path.as_posix()},{name},{split},{split}{name}{number // 2}")
    lines = random.permutation(lines).tolist()
    Path("grouped.csv").write_text("\n".join(["path,label,split,group", *lines]))
    for file, cells in (("split.csv", 3), ("whole.csv", 2)):
        cut = (",".join(line.split(",")[:cells]) for line in ["path,label,split", *lines])
        Path(file).write_text("\n".join(cut))
    Path("own.yaml").write_text("folder: photos\nimages: train\nrename: {ant-b: bee}")
    shutil.copytree("photos", "no_test", ignore=shutil.ignore_patterns("test"))
    for split in ("train", "test"):
        for name in CLASSES:
            own_images = shutil.ignore_patterns("more")
            shutil.copytree(
                Path("photos", split, name), Path("by_class", name, split), ignore=own_images
            )


def identity(data):
    return data.sampler.identity | {"weights": None, "backbone": None}


def cache_keys():
    shards = (shard for shard in Path("cache").rglob("*.npz") if "image" in shard.parts[1])
    return sorted({key for shard in shards for key in np.load(shard)["keys"].astype(str)})


@pytest.mark.parametrize(
    "data",
    ["photos", "photos/train", "no_test", "by_class", "split.csv", "whole.csv", "grouped.csv", "own.yaml"],
)  # fmt: skip
@pytest.mark.usefixtures("photos")
def test_a_dataset(lira, vit, pinned, data):
    lira("embed --root . --out bank.npz --data", data, "--backbone", vit)
    with np.load("bank.npz") as bank:
        texts = [key for key in bank if key.endswith(("paths", "labels", "groups", "class_names"))]
        columns = fingerprint({key: bank[key].tolist() for key in texts})
    whole = FewShotDataModule(data, root=".", backbone=str(vit), shots=1)
    limited = FewShotDataModule(
        data, root=".", backbone=str(vit), shots=1, max_per_class=2, max_test=3
    )
    pinned({"bank": columns, "whole": identity(whole), "limited": identity(limited)})


@pytest.mark.usefixtures("photos", "no_report")
def test_an_episode_encodes_the_same_images_and_no_others(lira, vit, pinned):
    lira(
        "eval --data whole.csv --methods lira --shots 2 --seeds 5 --views 1 --max-test 5 --cache cache --save-predictions --backbone",
        vit,
    )
    tested = [[*row.values()] for row in rows("runs/eval/predictions.csv")]
    paths = [cell for row in tested for cell in row if cell.endswith(".bmp")]
    pinned({"keys": cache_keys(), "tested": paths})


@pytest.mark.usefixtures("photos")
def test_a_classifier(lira, vit, pinned):
    printed = lira("adapt --data photos --shots 2 --method gda --cache cache --backbone", vit)
    keys = cache_keys()
    lira("predict model.safetensors photos/test split.csv photos/val/ant/0.bmp --backbone", vit)
    predictions = rows("predictions.csv")
    pinned(
        {
            "classes": next(line for line in printed.splitlines() if line.startswith("Classes")),
            "keys": fingerprint(keys),
            "header": [*predictions[0]],
            "paths": fingerprint([row["path"] for row in predictions]),
        }
    )


@pytest.mark.parametrize("release", ["v1", "v2"])
@pytest.mark.usefixtures("no_report")
def test_a_bank(lira, pinned, release):
    bank = STORED / release / "bank.npz"
    lira("eval --methods zero-shot tip --shots 1 2 --seeds 3 --max-test 7 --data", bank)
    results = [
        [row[name] for name in ("config_hash", "split", "n_support", "n_test", "accuracy")]
        for row in rows("runs/eval/results.csv")
    ]
    pinned({"results": results, "episode": FewShotDataModule(bank, shots=2).episode})


@pytest.mark.parametrize(
    "name", re.findall(r"test_a_benchmark\[(\w+)\]", PINNED.read_text("utf-8"))
)
def test_a_benchmark(vit, pinned, name):
    files = {
        file: [file] if content == () else content for file, content in MINIATURES[name][0].items()
    }
    put(Path("data", Description.load(BENCHMARKS[name]).folder), files)
    data = FewShotDataModule(name, backbone=str(vit), shots=1)
    pinned(fingerprint(identity(data)))
