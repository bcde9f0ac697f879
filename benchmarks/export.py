"""The exported default model on one image, as a whole process, beside an open_clip script.

python -m benchmarks.export --model model.onnx --image photo.jpg

The model comes from `lira adapt` and `lira export` at their defaults. Run it on a quiet machine.
"""

import argparse
import os
import re
from pathlib import Path

import onnx

from benchmarks.timing import processor, script

PAGE = Path(__file__).parents[1] / "docs/export.md"
# It only encodes the image. A real script would also load a tokenizer and encode the prompts.
OPEN_CLIP = """
import sys, open_clip, torch
from PIL import Image
model, transform = open_clip.create_model_from_pretrained("ViT-B-16-SigLIP2", "webli")
with torch.no_grad():
    model.eval().encode_image(transform(Image.open(sys.argv[1]))[None])
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--image", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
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


if __name__ == "__main__":
    main()
