"""Write a pile from a fixed camera, on which an animal is so small that the frames nearly match.

python -m benchmarks.fixed_camera SCENE.jpg OUT [--frames 400] [--animals 0.2]

OUT gets the class folders `animal` and `empty`, for `benchmarks.labelling`.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIZE = (640, 480)
ANIMAL_WIDTHS = (0.02, 0.05)  # Of the frame's.
COATS = ((60, 40, 25), (150, 110, 70), (205, 195, 180))
LIGHT, NOISE = (0.93, 1.07), 2.0  # A factor, and a deviation in levels.


def draw_animal(frame, generator):
    """A body, a head and four legs."""
    width = generator.uniform(*ANIMAL_WIDTHS) * frame.width
    x, y = generator.uniform((0.05, 0.35), (0.9, 0.9)) * frame.size
    pen, coat = ImageDraw.Draw(frame), COATS[generator.integers(len(COATS))]
    pen.ellipse((x, y, x + 0.8 * width, y + 0.4 * width), coat)
    pen.ellipse((x + 0.7 * width, y - 0.15 * width, x + width, y + 0.15 * width), coat)
    for leg in x + width * np.array([0.12, 0.25, 0.55, 0.68]):
        pen.line((leg, y + 0.3 * width, leg, y + 0.7 * width), coat, max(1, round(width / 14)))


def write_frames(scene, out, frames, animals, seed=0):
    generator, scene = np.random.default_rng(seed), scene.convert("RGB").resize(SIZE)
    for number, has_animal in enumerate(generator.permutation(frames) < animals * frames):
        frame = scene.copy()
        if has_animal:
            draw_animal(frame, generator)
        pixels = generator.normal(np.asarray(frame) * generator.uniform(*LIGHT), NOISE)
        path = out / ("animal" if has_animal else "empty") / f"{number:05}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="A photograph of the empty scene.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--frames", type=int, default=400)
    parser.add_argument("--animals", type=float, default=0.2, help="Their share of the frames.")
    arguments = parser.parse_args()
    with Image.open(arguments.scene) as scene:
        write_frames(scene, arguments.out, arguments.frames, arguments.animals)


if __name__ == "__main__":
    main()
