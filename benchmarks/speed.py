"""lira-pl beside each baseline, in one run: the tables of docs/speed.md. Run it on a quiet machine.

python -m benchmarks.speed --root DATA --banks BANKS [--parts images prompts ...]

DATA holds EuroSAT and Caltech101, and BANKS holds caltech101-RN50.npz and eurosat-RN50.npz.
OpenVINO is timed too if it is installed.
"""

import argparse
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import open_clip
import torch

from benchmarks import plain
from benchmarks.timing import command, processor, script, timed
from lira_pl.adapters.algebra import centred, unit
from lira_pl.adapters.constants import recipes
from lira_pl.adapters.lira import student_t
from lira_pl.configs import shipped
from lira_pl.datamodules.episodes import EpisodeDataModule
from lira_pl.encoders.encoder import Encoder
from lira_pl.encoders.encoder_adapter import Design, EncoderAdapter
from lira_pl.encoders.fast.transformer import TunedVisionTransformer
from lira_pl.encoders.prompts import class_prompts
from lira_pl.images.picture import Picture
from lira_pl.settings.common import Method
from lira_pl.sources.opening import SourceReader

CPU = torch.device("cpu")
IMAGES = {"RN50": 128, "ViT-B-16": 64}  # Half from each dataset.
DRIFT_LIMIT = 0.01


def show(work, ours, theirs, baseline):
    print(f"{work}: {ours:.3g} s; {baseline}: {theirs:.3g} s; {theirs / ours:.2f}x", flush=True)


def adapter(name):
    return recipes([Method(name=name)])[0].build()


def episodes(bank, shots=None):
    return EpisodeDataModule(SourceReader().open(str(bank)), shots, [1, 2, 3])


def images(arguments, scratch):
    """Loading a model is left out on both sides. `start` has it."""
    sets = [
        SourceReader(root=arguments.root).read_images(name) for name in ("eurosat", "caltech101")
    ]
    for backbone, count in IMAGES.items():
        tests = [one.splits["test"].pictures for one in sets]
        paths = [
            p.source for test in tests for p in test[:: len(test) // (count // 2)][: count // 2]
        ]
        model, transform = open_clip.create_model_from_pretrained(f"{backbone}-quickgelu", "openai")
        model.eval()
        plain.eager_images(model.encode_image, transform, paths[:2])
        theirs, exact = timed(lambda: plain.eager_images(model.encode_image, transform, paths))  # noqa: B023
        for precision in ("float32", "bfloat16"):
            encoder = Encoder(backbone, scratch, CPU, precision)
            encoder.images(sets[0].splits["train"].pictures[:8])
            ours, encoded = timed(lambda: encoder.images([*map(Picture.at, paths)]))  # noqa: B023
            show(f"{backbone} {precision}, {count / ours:.1f} images/s", ours, theirs, "open_clip")
            changes = (unit(encoded.features[:, 0]) - unit(exact)).split(count // 2)
            for one, change in zip(sets, changes, strict=True):
                text = unit(encoder.text(class_prompts(one.class_names, one.templates))[:, 0])
                drift = float(centred(100 * change @ text.T).square().mean().sqrt())
                print(f"  RMS drift of the logits on {one.name}: {drift:.1e}")
                if precision == "float32" and not drift < DRIFT_LIMIT:
                    sys.exit("The default path has drifted.")
        if find_spec("openvino"):
            seconds = openvino_seconds(model, transform, paths)
            show(
                f"{backbone} OpenVINO float32, {count / seconds:.1f} images/s",
                seconds,
                theirs,
                "open_clip",
            )


def openvino_seconds(model, transform, paths):
    import openvino

    converted = openvino.convert_model(model.visual, example_input=torch.zeros(2, 3, 224, 224))
    compiled = openvino.compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def encode(pixels):  # Small batches are its fastest too.
        return torch.cat([torch.from_numpy(compiled(part.numpy())[0]) for part in pixels.split(4)])

    plain.eager_images(encode, transform, paths[:8])
    return timed(lambda: plain.eager_images(encode, transform, paths))[0]


def prompts(arguments, scratch):
    """Every prompt costs open_clip the same 77 tokens, so it is timed on a tenth of them."""
    texts = class_prompts(open_clip.IMAGENET_CLASSNAMES, shipped("datasets/imagenet")["templates"])
    encoder = Encoder("RN50", scratch, CPU)
    model, tokenizer = encoder.towers.model, open_clip.get_tokenizer("RN50")
    tenth = [prompt for row in texts[::10] for prompt in row]
    theirs, exact = timed(lambda: plain.eager_text(model, tokenizer, tenth))
    ours, features = timed(lambda: encoder.text(texts))
    torch.testing.assert_close(features[::10].flatten(0, 1), exact, atol=1e-3, rtol=1e-3)
    show("7,000 prompts", ours, 10 * theirs, "encode_text")


def stream(arguments, scratch):
    """The Student-t stream alone, and then a whole `eval.py` beside 18 episodes of the formula."""
    bank = arguments.banks / "caltech101-RN50.npz"
    data, lira = episodes(bank), adapter("lira")
    lira.fit(data.task(4, 1))
    head = lira.head
    z = head.whiten(unit(data.labelled("test")[0]["original"]))
    parameters = head.location[:-1], head.scale_squared[:-1], head.nu[:-1]
    single = [values.float() for values in parameters]
    theirs, expected = timed(lambda: plain.broadcast_student_t(z, *single), 3)
    ours, densities = timed(lambda: student_t.log_density(z, *parameters), 10)
    torch.testing.assert_close(densities.float(), expected, atol=0.01, rtol=1e-5)
    show("Student-t, {} × {} × {}".format(*expected.shape, z.shape[1]), ours, theirs, "broadcast")
    seconds, _ = command(
        "eval", "--data", bank, "--methods", "lira", "--wandb", "offline", "--out", scratch
    )
    show("eval on the Caltech101 bank, whole process", seconds, 18 * theirs, "18 broadcasts")


def fits(arguments, scratch):
    for name in ("eurosat", "caltech101"):
        data = episodes(arguments.banks / f"{name}-RN50.npz", [16])
        ours, _ = timed(lambda: adapter("clap").fit(data.task(16, 1)), 3)  # noqa: B023
        theirs, _ = timed(lambda: plain.plain_clap(data.task(16, 1)), 2)  # noqa: B023
        show(f"clap fit, {name}, 16 shots", ours, theirs, "autograd")
    ours, _ = timed(lambda: adapter("lira-plus").fit(data.task(16, 1)), 3)
    theirs, _ = timed(lambda: adapter("bayes-adapter").fit(data.task(16, 1)))
    show("lira-plus fit, caltech101, 16 shots", ours, theirs, "bayes-adapter")


def training(arguments, scratch):
    """The forward and backward passes of `train-encoder`, at its micro-batch on a CPU."""
    backbone = Encoder("ViT-B-16", scratch, CPU).backbone
    visual, pixels = backbone.load().visual, torch.randn(32, 3, 224, 224)
    adapter = EncoderAdapter(Design("bottleneck", 64, 768, 12, backbone.name, "")).eval()
    tower = TunedVisionTransformer(visual, fused=False)

    def step():
        for batch in pixels.split(4):
            tower(batch, adapter.layers).square().sum().backward()

    times, gradients = [], []
    for work in (step, lambda: plain.plain_adapter_step(visual, adapter, pixels)):
        adapter.zero_grad()
        times.append(timed(work, 2)[0])
        gradients.append(torch.cat([one.grad.flatten() for one in adapter.parameters()]))
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[1].norm()
    show(f"Training the bottleneck, {32 / times[0]:.1f} images/s", *times, "open_clip")


def everything(arguments, scratch):
    methods = [name for name, entry in shipped("methods").items() if "adapted" not in str(entry)]
    bank = arguments.banks / "eurosat-RN50.npz"
    seconds, _ = command(
        "eval", "--data", bank, "--methods", *methods, "--wandb", "offline", "--out", scratch
    )
    print(f"{len(methods)} methods on the EuroSAT bank, 6 shots × 3 seeds: {seconds:.0f} s")


def large(arguments, scratch):
    """ImageNet's size, on random features."""
    generator = np.random.default_rng(0)
    centres = generator.standard_normal((1000, 1024), np.float32)
    for queries, methods in ((50_000, ["lira", "lira-plus"]), (500_000, ["lira"])):
        arrays = {"text_features": centres + 5, "class_names": np.arange(1000).astype(str)}
        for split, count in (("train", 16_000), ("test", queries)):
            labels = arrays[f"{split}_labels"] = np.arange(count) % 1000
            features = generator.standard_normal((count, 1024), np.float32)
            features.reshape(-1, 1000, 1024)[:] += centres / 6
            arrays[f"{split}_features"] = features
        np.savez(bank := scratch / "large.npz", **arrays)
        del arrays, features, labels
        for method in methods:
            options = [
                "--shots",
                16,
                "--seeds",
                1,
                "--wandb",
                "disabled",
                "--out",
                scratch / method,
            ]
            seconds, memory = command("eval", "--data", bank, "--methods", method, *options)
            row = (scratch / method / "results.csv").read_text().splitlines()[-1].split(",")
            print(
                f"{method}, 1,000 classes, {queries:,} queries: {seconds:.0f} s, {memory:.2f} GB;"
                f" fit {float(row[18]):.1f} s, scoring {float(row[19]):.1f} s",
                flush=True,
            )


def start(arguments, scratch):
    """Small jobs, where start-up is everything."""
    options = ["--wandb", "offline", "--cache", scratch / "cache", "--out"]
    for state in ("empty", "full"):
        seconds, _ = command("eval", *options, scratch / state)
        print(f"eval.py with no arguments, cache {state}: {seconds:.0f} s")
    model, image = scratch / "model.safetensors", next(arguments.root.glob("caltech-101/*/ant/*"))
    command("adapt", "--data", "digits", "--shots", 4, "--cache", scratch / "cache", "--out", model)
    options = "--cache", scratch / "cache", "--out", scratch / "one.csv"
    ours, _ = timed(lambda: command("predict", model, image, *options), 3)
    code = (
        "import open_clip, PIL.Image, sys, torch; torch.set_grad_enabled(False); "
        "model, transform = open_clip.create_model_from_pretrained('RN50-quickgelu', 'openai'); "
        "model.eval().encode_image(transform(PIL.Image.open(sys.argv[1]))[None])"
    )
    theirs, _ = timed(lambda: script(code, image), 3)
    show("predict on one image, whole process", ours, theirs, "an open_clip script")


PARTS = {
    part.__name__: part
    for part in (images, prompts, stream, fits, training, everything, large, start)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--banks", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    print(
        f"{processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}", flush=True
    )
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](arguments, Path(scratch))


if __name__ == "__main__":
    main()
