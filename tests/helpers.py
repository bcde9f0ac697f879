import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from lira_pl.adapters import Task, TowerAdapter, list_adapters
from lira_pl.adapters.recipes import method_recipes
from lira_pl.adapters.registry import adapter_class
from lira_pl.encoders.encoder_adapter import Design, EncoderAdapter
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.images.picture import Picture
from lira_pl.settings.common import Locating, Method
from lira_pl.sources.names import SPLITS
from lira_pl.sources.reading import read_dataset

REPOSITORY = Path(__file__).parents[1]
COLOURS = {"blue": (20, 40, 220), "green": (20, 180, 40), "red": (220, 30, 30)}
LIRA = [sys.executable, "-m", "lira_pl"]
# The others need a backbone, and are tested in adapters/test_through_towers.py.
FEATURE_METHODS = [m for m in list_adapters() if not issubclass(adapter_class(m), TowerAdapter)]


def picture(colour, index):
    """A block on white, off centre, so that turning the picture moves it."""
    image = Image.new("RGB", (60, 44), "white")
    left, top = 6 + index % 7, 2 + index // 7 % 9
    ImageDraw.Draw(image).rectangle((left, top, left + 28 + index // 63, top + 24), fill=colour)
    return image


PICTURES = [Picture(f"{i}", picture(colour, i)) for i in range(3) for colour in COLOURS.values()]
CPU = torch.device("cpu")


def encoder_adapter(vit, kind, trained):
    adapter = EncoderAdapter(
        Design(kind, 4, 32, 2, str(vit), FeatureExtractor(str(vit)).fingerprint)
    ).eval()
    for parameter in adapter.parameters() if trained else ():
        torch.nn.init.normal_(
            parameter, std=0.3, generator=torch.Generator().manual_seed(parameter.numel())
        )
    return adapter.requires_grad_(False)


def write_shapes(root, train=4, test=3, val=0, colours=COLOURS):
    for name, colour in colours.items():
        for index, split in enumerate(["train"] * train + ["test"] * test + ["val"] * val):
            (root / split / name).mkdir(parents=True, exist_ok=True)
            picture(colour, index).save(root / split / name / f"{name}{index}.png")
    return root


class World:
    """Gaussian classes that look a little like CLIP's: a large shared mean, and text to one side."""

    def __init__(self, classes=4, width=48, noise=1.0, seed=0):
        self.generator, self.noise = torch.Generator().manual_seed(seed), noise
        self.shared = 2 * self._normal(width)
        self.centres = 0.5 * self._normal(classes, width)
        gap = 6 * self._normal(width)
        self.text = gap + self.centres + 0.3 * self._normal(classes, width)

    def _normal(self, *shape):
        return torch.randn(*shape, generator=self.generator)

    def draw(self, counts, views=None):
        counts = torch.as_tensor(counts).expand(len(self.centres))
        labels = torch.arange(len(counts)).repeat_interleave(counts)
        features = (
            self.shared
            + self.centres[labels]
            + self.noise * self._normal(len(labels), len(self.shared))
        )
        if views:
            features = features[:, None] + 0.2 * self._normal(len(labels), views, len(self.shared))
        return features, labels

    def task(self, counts, views=1, validation=0):
        features, labels = self.draw(counts, views)
        held_out = None
        if validation:
            queries, truth = self.draw(validation)
            held_out = both_sets(queries), truth
        return Task(
            both_sets(features),
            labels,
            self.text[:, None],
            100.0,
            torch.Generator().manual_seed(1),
            held_out,
        )


def both_sets(features):
    return {"original": features, "adapted": features.flip(-1)}


def fitted(method, task):
    (recipe,) = method_recipes(**dict(Method.model_validate(method)))
    adapter = recipe.build()
    task.generator.manual_seed(1)
    adapter.fit(task)
    return adapter


def write_bank(path, classes=4, train=8, test=25, adapted=False, seed=0, **changes):
    world = World(classes, seed=seed)
    arrays = {
        "text_features": world.text,
        "class_names": [f"kind_{seed}_{c}" for c in range(classes)],
    }
    for split, count in (("train", train), ("val", test), ("test", test)):
        arrays[f"{split}_features"], arrays[f"{split}_labels"] = world.draw(count)
        if adapted:
            arrays[f"{split}_adapted"] = arrays[f"{split}_features"].flip(-1)
    arrays = {k: np.asarray(v) for k, v in (arrays | changes).items() if v is not None}
    np.savez(path, **arrays)
    return path


def read(data, splits=SPLITS, **options):
    return read_dataset(data, Locating(**options), splits)


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def without_times(path):
    return [{k: v for k, v in row.items() if not k.endswith("seconds")} for row in rows(path)]


def run(*command, **options):
    done = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, timeout=600, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def wandb_runs(folder):
    """Read offline runs back from their logs: each one's name, config, history and folder."""
    from wandb.proto.wandb_internal_pb2 import Record

    for log in sorted(Path(folder).rglob("offline-run-*/*.wandb")):
        found = {
            "folder": log.parent,
            "history": [],
            "config": {},
            "axes": {},
            "raw": log.read_bytes(),
        }
        for record in map(Record.FromString, _leveldb_records(found["raw"])):
            if record.HasField("run"):
                found |= {
                    "name": record.run.display_name,
                    "group": record.run.run_group,
                    "host": record.run.host,
                }
                found["config"] |= {
                    item.key: json.loads(item.value_json) for item in record.run.config.update
                }
            elif record.HasField("history"):
                items = record.history.item
                found["history"].append(
                    {
                        item.key or ".".join(item.nested_key): json.loads(item.value_json)
                        for item in items
                    }
                )
            elif record.HasField("metric"):
                found["axes"][record.metric.name or record.metric.glob_name] = (
                    record.metric.step_metric
                )
        yield found


def _leveldb_records(content):
    block, position, record = 32768, 7, b""
    while position + 7 <= len(content):
        if (left := block - position % block) < 7:
            position += left
            continue
        size, kind = (
            int.from_bytes(content[position + 4 : position + 6], "little"),
            content[position + 6],
        )
        record += content[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield record
            record = b""
