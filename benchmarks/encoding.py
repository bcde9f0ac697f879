"""The parts of `benchmarks.speed` that time the encoders and their cache."""

import shutil
import sys
from functools import partial

import numpy as np
import open_clip
import torch
import torch.nn.functional as F

from benchmarks import plain
from benchmarks.peers import installed_peers
from benchmarks.precision import PRECISIONS
from benchmarks.timing import command, script, timed, timed_in_turns
from lira_pl.configs import shipped
from lira_pl.encoders.encoder_adapter import Design, EncoderAdapter
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.image_encoders import ImageTower
from lira_pl.encoders.names import POOLED
from lira_pl.encoders.prompts import class_prompts
from lira_pl.images.picture import Picture
from lira_pl.sources.opening import SourceReader
from lira_pl.storage.cache import FeatureCache

CPU = torch.device("cpu")
# How many images each backbone is timed on. Half are from each dataset.
IMAGES = {"RN50": 128, "ViT-B-16": 64, "siglip2": 64, "dinov2": 128, "siglip2+dinov2": 64}
PEER_IMAGES = 48
DRIFT_LIMIT = 0.01
LOGIT_SCALE = 100  # CLIP's, at which drift is measured for every set.
SHARD_SIZE = 256  # As the encoders write them.


def show(work, ours, theirs, baseline):
    print(f"{work}: {ours:.3g} s; {baseline}: {theirs:.3g} s; {theirs / ours:.2f}x", flush=True)


def sample(root, count):
    """EuroSAT and Caltech101, each with half of `count` test images from all its classes."""
    for name in ("eurosat", "caltech101"):
        images = SourceReader(root=root).read_images(name)
        test = images.splits["test"].pictures
        yield images, [picture.source for picture in test[:: 2 * len(test) // count][: count // 2]]


def encode_files(extractor, paths):
    """With nothing in the cache. Filling it is part of the work."""
    shutil.rmtree(extractor.cache_folder / "images", ignore_errors=True)
    sets, _ = extractor.images([Picture.at(path) for path in paths])
    return torch.cat([views[:, 0] for views in sets.values()], 1)


def in_each_precision(preset, cache, paths):
    """The extractors, and the job of encoding the files with each, both by precision."""
    extractors = {one: FeatureExtractor(preset, cache, CPU, one) for one in PRECISIONS}
    return extractors, {one: partial(encode_files, extractors[one], paths) for one in PRECISIONS}


def drift(features, exact, directions):
    """The RMS change of the class-centred logits."""
    change = LOGIT_SCALE * (F.normalize(features) - F.normalize(exact)) @ F.normalize(directions).T
    return float((change - change.mean(1, keepdim=True)).square().mean().sqrt())


def worst_drift(extractor, features, exact):
    """Over all sets, with each of the other images standing for a class."""
    widths = [one.width for one in extractor.sets.values()]
    pairs = zip(features.split(widths, 1), exact.split(widths, 1), strict=True)
    return max(drift(ours, theirs, theirs) for ours, theirs in pairs)


def files_to_features(preset, arguments, scratch):
    """The shortest round leaves loading a model out on both sides. `start` has it."""
    count, towers = IMAGES[preset], [plain.EagerTower(name) for name in preset.split("+")]

    def eager(paths):
        return torch.cat([plain.eager_images(one, one.transform, paths) for one in towers], 1)

    datasets = list(sample(arguments.root, count))
    paths = [path for _, some in datasets for path in some]
    extractors, jobs = in_each_precision(preset, scratch, paths)
    results = timed_in_turns(jobs | {"eager": partial(eager, paths)})
    theirs, exact = results["eager"]
    for precision, extractor in extractors.items():
        ours, features = results[precision]
        show(f"{preset} {precision}, {count / ours:.1f} images/s", ours, theirs, "eager float32")
        drifts = {"images, in the worst set": worst_drift(extractor, features, exact)}
        if extractor.has_text:
            width = extractor.sets["original"].width
            halves = zip(*(x[:, :width].chunk(2) for x in (features, exact)), datasets, strict=True)
            for found, expected, (images, _) in halves:
                text = extractor.text(class_prompts(images.class_names, images.templates[:1]))
                drifts[f"{images.name}'s prompts"] = drift(found, expected, text[:, 0])
        for against, value in drifts.items():
            print(f"  RMS drift of the logits against {against}: {value:.1e}")
        if precision == "float32" and not max(drifts.values()) < DRIFT_LIMIT:
            sys.exit("The float32 path has drifted.")


def beside_peers(preset, arguments, scratch):
    paths = [path for _, some in sample(arguments.root, PEER_IMAGES) for path in some]
    extractors, ours = in_each_precision(preset, scratch, paths)
    peers = {
        (peer, precision): partial(encode, paths)
        for peer, precision, encode in installed_peers(plain.EagerTower(preset), scratch)
    }
    results = timed_in_turns(ours | peers)
    for peer, precision in peers:
        theirs, features = results[peer, precision]
        show(f"{preset} {precision}, {len(paths)} images", results[precision][0], theirs, peer)
        worst = worst_drift(extractors["float32"], features, results["float32"][1])
        print(f"  Its drift, in the worst set: {worst:.1e}")


def prompts(arguments, scratch):
    """Every prompt costs open_clip the same 77 tokens, so it is timed on a twentieth of them."""
    texts = class_prompts(open_clip.IMAGENET_CLASSNAMES, shipped("datasets/imagenet")["templates"])
    extractor = FeatureExtractor("RN50", scratch, CPU)
    model, tokenizer = extractor.backbone.checkpoints[0].load(), open_clip.get_tokenizer("RN50")
    some = [prompt for row in texts[::20] for prompt in row]
    extractor.text([["a first prompt loads the tower"]])
    theirs, exact = timed(lambda: plain.eager_text(model, tokenizer, some))
    ours, features = timed(lambda: extractor.text(texts))
    torch.testing.assert_close(features[::20].flatten(0, 1), exact, atol=1e-3, rtol=1e-3)
    show("7,000 prompts", ours, 20 * theirs, "encode_text")


def training(arguments, scratch):
    """The forward and backward passes of `train-encoder`, at its micro-batch on a CPU."""
    (checkpoint,) = FeatureExtractor("ViT-B-16", scratch, CPU).backbone.checkpoints
    visual, pixels = checkpoint.load().visual, torch.randn(32, 3, 224, 224)
    adapter = EncoderAdapter(Design("bottleneck", 64, 768, 12, checkpoint.name, "")).eval()
    tower = ImageTower(checkpoint, scratch, CPU).build()

    def step():
        for batch in pixels.split(4):
            tower(batch, adapter.layers)[POOLED].square().sum().backward()

    times, gradients = [], []
    for work in (step, lambda: plain.plain_adapter_step(visual, adapter, pixels)):
        adapter.zero_grad()
        times.append(timed(work, 2)[0])
        gradients.append(torch.cat([one.grad.flatten() for one in adapter.parameters()]))
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[1].norm()
    show(f"Training the bottleneck, {32 / times[0]:.1f} images/s", *times, "open_clip")


def predict_one(preset, arguments, scratch):
    """Each run gets an image that is not in the cache. The script runs the first model alone."""
    model, cache = scratch / "model.safetensors", ("--cache", scratch / "cache")
    command("adapt", "--data", "digits", "--shots", 2, "--backbone", preset, *cache, "--out", model)
    images = sorted(arguments.root.glob("caltech-101/*/ant/*"))[:3]
    ours = min(command("predict", model, x, *cache, "--out", scratch / "a.csv")[0] for x in images)
    name = ("RN50-quickgelu", "openai") if preset == "RN50" else ("ViT-B-16-SigLIP2", "webli")
    code = (
        "import open_clip, PIL.Image, sys, torch; torch.set_grad_enabled(False); "
        f"model, transform = open_clip.create_model_from_pretrained{name}; "
        "model.eval().encode_image(transform(PIL.Image.open(sys.argv[1]))[None])"
    )
    theirs = min(script(code, image)[0] for image in images[:2])
    show(f"predict on one image, {preset}, whole process", ours, theirs, "an open_clip script")


def full_cache(arguments, scratch):
    """A process that looks one image up. It reads one shard, so the others' vectors are short."""
    image = next(arguments.root.glob("caltech-101/*/ant/*"))
    code = (
        "import sys; from pathlib import Path; from lira_pl.images.picture import Picture; "
        "from lira_pl.encoders.extractor import FeatureExtractor; "
        "FeatureExtractor('dinov2', sys.argv[1]).images([Picture.at(Path(sys.argv[2]))])"
    )
    folders = scratch / "empty", scratch / "full"
    for folder in folders:
        script(code, folder, image)
    cache, generator = FeatureCache(next(scratch.glob("full/images/*"))), np.random.default_rng(0)
    for _ in range(0, 1_000_000, SHARD_SIZE):
        cache.write({generator.bytes(16).hex(): np.zeros(1, np.float32) for _ in range(SHARD_SIZE)})
    # The two take turns, so that a slow minute of the machine slows both.
    empty, full = np.min([[script(code, one, image) for one in folders] for _ in range(5)], 0)
    seconds, megabytes = full[0] - empty[0], 1000 * (full[1] - empty[1])
    print(f"Start-up with a million cached features: {seconds:+.2f} s and {megabytes:+.0f} MB")


PARTS = {
    **{f"images-{preset}": partial(files_to_features, preset) for preset in IMAGES},
    **{f"peers-{preset}": partial(beside_peers, preset) for preset in IMAGES if "+" not in preset},
    **{f"predict-{preset}": partial(predict_one, preset) for preset in ("RN50", "siglip2+dinov2")},
    "prompts": prompts,
    "training": training,
    "full-cache": full_cache,
}
