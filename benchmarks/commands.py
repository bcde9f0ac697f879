"""Every command and the Python API as whole processes, on a job and on one ten times its size.

python -m benchmarks.commands --photos FOLDER --bank BANK [--only eval train ...]

FOLDER holds at least 100 class folders of 30 photographs, and BANK is of about 100 classes.
Run it on a quiet machine.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import command, processor, script

SIZES = {"usual": (1, 1), "images": (1, 10), "classes": (10, 1)}  # Times the classes and images.
FIT_AND_PREDICT_IMAGES = """
import sys; from pathlib import Path; from lira_pl import FewShotClassifier
train, test = (sorted(Path(sys.argv[1], split).glob("*/*")) for split in ("train", "test"))
classifier = FewShotClassifier(cache=sys.argv[2], backbone=sys.argv[3])
classifier.fit(train, [path.parent.name for path in train])
classifier.predict(test)
"""
FIT_AND_PREDICT_FEATURES = """
import sys; import numpy as np; from lira_pl import FewShotClassifier
bank = np.load(sys.argv[1])
classifier = FewShotClassifier()
classifier.fit(bank["train_features"], bank["train_labels"], text_features=bank["text_features"])
classifier.predict(bank["test_features"])
"""


def link_photos(source, folder, classes):
    """16 training and 14 test images a class."""
    for kind in sorted(source.iterdir())[:classes]:
        for index, image in enumerate(sorted(kind.iterdir())[:30]):
            link = folder / ("train" if index < 16 else "test") / kind.name / image.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(image.absolute())


def enlarge_bank(source, file, more_classes, more_images):
    """Further classes have their channels shuffled, and further images have noise added."""
    bank, generator = np.load(source), np.random.default_rng(0)
    classes, width = bank["text_features"].shape
    orders = [np.arange(width), *(generator.permutation(width) for _ in range(more_classes - 1))]

    def with_more_classes(features):
        mean = features.mean(0, np.float32)
        return np.concatenate([mean + (features - mean)[:, order] for order in orders])

    arrays = {
        "text_features": with_more_classes(bank["text_features"]),
        "class_names": np.arange(classes * more_classes).astype(str),
    }
    for split in ("train", "test"):
        features = np.tile(with_more_classes(bank[f"{split}_features"]), (more_images, 1))
        noise = generator.standard_normal(features.shape, np.float32) * features.std(0) / 2
        labels = [bank[f"{split}_labels"] + classes * copy for copy in range(more_classes)]
        arrays[f"{split}_features"] = features + noise
        arrays[f"{split}_labels"] = np.tile(np.concatenate(labels), more_images)
    np.savez(file, **arrays)


def on_images(photos, scratch, backbone):
    """Each job that encodes. Cold has an empty feature cache, and warm has all the images in it."""

    def lira(name, *words):
        return partial(command, name, *words, "--backbone", backbone, "--cache", scratch / name)

    for state in ("cold", "warm"):
        out = scratch / state
        yield f"embed, {state}", lira("embed", "--data", photos, "--out", out / "bank.npz")
        yield f"eval, {state}", lira("eval", "--data", photos, "--out", out / "eval")
        yield f"adapt, {state}", lira("adapt", "--data", photos, "--out", out / "m.safetensors")
    words = out / "m.safetensors", photos, "--out", out / "labels.csv"
    python = partial(script, FIT_AND_PREDICT_IMAGES, photos, scratch / "python", backbone)
    for state in ("cold", "warm"):
        yield (
            f"predict, {state}",
            partial(command, "predict", *words, "--cache", scratch / "predict"),
        )
        yield f"python, {state}", python
    steps = "--batch-size", 16, "--out", out / "adapter.safetensors"
    images = "--max-images", 16 * len(list(photos.glob("train/*"))) // 5
    yield "train-encoder", partial(command, "train-encoder", "--data", photos, *images, *steps)


def on_features(bank, scratch):
    """Each job that can start from a bank, with its default settings."""
    model = scratch / "model.safetensors"
    for name, words in (
        ("eval", ["--data", bank, "--out", scratch / "eval"]),
        ("eval, finished", ["--data", bank, "--out", scratch / "eval"]),
        ("train", ["--data", bank, "--out", scratch / "train"]),
        ("report", [scratch / "eval", scratch / "train", "--out", scratch / "report"]),
        ("calibrate", ["--data", bank, "--episodes", 1, "--out", scratch / "fusion.yaml"]),
        ("overlap", ["--data", bank, "--out", scratch / "overlap"]),
        ("adapt", ["--data", bank, "--out", model]),
        ("predict", [model, bank, "--out", scratch / "labels.csv"]),
    ):
        yield name, partial(command, name.partition(",")[0], *words)
    yield "python", partial(script, FIT_AND_PREDICT_FEATURES, bank)


def run(title, jobs, only):
    print(title, flush=True)
    for name, job in jobs:
        if not only or name.partition(",")[0] in only:
            print("  {}: {:.1f} s, {:.1f} GB".format(name, *job()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--bank", type=Path)
    parser.add_argument("--only", nargs="+", help="Commands, or python.")
    parser.add_argument("--backbone", default="RN50", help="For the photographs.")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    sizes = [SIZES[name] for name in arguments.sizes]
    os.environ.update(CUDA_VISIBLE_DEVICES="", WANDB_MODE="offline")
    print(f"{processor()}, {os.cpu_count()} cores")
    for classes, images in sizes if arguments.bank else ():
        with tempfile.TemporaryDirectory() as scratch:
            enlarge_bank(arguments.bank, bank := Path(scratch, "bank.npz"), classes, images)
            title = f"A bank, with {classes}x its classes and {images}x its images a class"
            run(title, on_features(bank, Path(scratch)), arguments.only)
    for classes in sorted({10 * more for more, _ in sizes}) if arguments.photos else ():
        with tempfile.TemporaryDirectory() as scratch:
            link_photos(arguments.photos, photos := Path(scratch, "photos"), classes)
            run(
                f"{30 * classes} photographs",
                on_images(photos, Path(scratch), arguments.backbone),
                arguments.only,
            )


if __name__ == "__main__":
    main()
