"""Exported models: one beside an open_clip script, or one for each of several backbones.

python -m benchmarks.export --model model.onnx --image photo.jpg
python -m benchmarks.export --data RSSCN7

The first times whole processes on one image, so run it on a quiet machine. Its model comes from
`lira adapt` and `lira export` at their defaults. The second takes a folder with train/ and test/.
It gives each file's size, its CPU time an image on one thread, and its classifier's accuracy.
"""

import argparse
import os
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.timing import processor, script
from lira_pl import FewShotClassifier

PAGE = Path(__file__).parents[1] / "docs/export.md"
BACKBONES = (
    "timm:mobilenetv3_small_100.lamb_in1k",
    "timm:resnet18.a1_in1k",
    "dinov2",
    "siglip2+dinov2",
)
# It only encodes the image. A real script would also load a tokenizer and encode the prompts.
OPEN_CLIP = """
import sys, open_clip, torch
from PIL import Image
model, transform = open_clip.create_model_from_pretrained("ViT-B-16-SigLIP2", "webli")
with torch.no_grad():
    model.eval().encode_image(transform(Image.open(sys.argv[1]))[None])
"""


def seconds_an_image(file, side, repeats):
    """CPU time of the model alone, after a run that warms it up. The pixels do not matter."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    image = np.random.default_rng(0).integers(256, size=(1, side, side, 3), dtype=np.uint8)
    times = []
    for _ in range(1 + repeats):
        start = time.process_time()
        session.run(None, {"images": image})
        times.append(time.process_time() - start)
    return min(times[1:])


def compare_backbones(arguments):
    print(f"{processor()}, {arguments.shots} shots, the best of {arguments.repeats} runs")
    for backbone in arguments.backbones:
        classifier = FewShotClassifier(backbone=backbone)
        classifier.fit_dataset(arguments.data, shots=arguments.shots)
        accuracy = classifier.score(arguments.data)
        with TemporaryDirectory() as folder:
            side = classifier.export(file := Path(folder, "model.onnx")).resize["width"]
            megabytes = file.stat().st_size / 1e6
            milliseconds = 1000 * seconds_an_image(file, side, arguments.repeats)
        print(f"{backbone:40}{megabytes:7.1f} MB{milliseconds:8.1f} ms{accuracy:8.1%}", flush=True)


def beside_open_clip(arguments):
    os.environ["HF_HUB_OFFLINE"] = "1"  # The baseline should not wait for the network.
    metadata = {entry.key: entry.value for entry in onnx.load(arguments.model).metadata_props}
    documented = re.search(r"```python\n(# classify\.py\n.*?)```", PAGE.read_text("utf-8"), re.S)[1]
    jobs = {
        "open_clip on SigLIP 2": (OPEN_CLIP, arguments.image),
        f"exported {metadata['backbone']}": (documented, arguments.model, arguments.image),
    }
    print(f"{processor()}, the best of {arguments.repeats} runs")
    times = []
    for name, job in jobs.items():
        seconds, gigabytes = min(script(*job) for _ in range(arguments.repeats))
        times.append(seconds)
        print(f"{name:28}{seconds:6.2f} s{gigabytes:6.2f} GB{times[0] / seconds:6.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--model", type=Path)
    job.add_argument("--data", type=Path)
    parser.add_argument("--image", type=Path)
    parser.add_argument("--backbones", nargs="+", default=BACKBONES)
    parser.add_argument("--shots", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.model and not arguments.image:
        parser.error("--model needs an --image")
    (compare_backbones if arguments.data else beside_open_clip)(arguments)


if __name__ == "__main__":
    main()
