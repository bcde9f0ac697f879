"""The CPU time of Python's `fit` and of the CSV writer, on some rows and on ten times as many.

python -m benchmarks.growth [--classes 2 10 100] [--width 768]
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from lira_pl import FewShotClassifier
from lira_pl.classifier.model import Prediction
from lira_pl.classifier.outputs import write_predictions

ROWS = (2000, 20_000)


def cpu_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def fitting(classes, width, rows):
    generator, labels = np.random.default_rng(0), np.arange(rows) % classes
    text = 1 + 0.3 * generator.standard_normal((classes, width), np.float32)
    features = text[labels] + generator.standard_normal((rows, width), np.float32)
    return partial(FewShotClassifier().fit, features, labels, text_features=text)


def writing(file, rows):
    numbers = enumerate(np.random.default_rng(0).random((rows, 2)).tolist())
    table = [Prediction(f"{at}.jpg", f"class {at % 100}", *two, "accept") for at, two in numbers]
    return partial(write_predictions, file, table)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--classes", nargs="+", type=int, default=[2, 10, 100])
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            f"fit, {n} classes": partial(fitting, n, arguments.width) for n in arguments.classes
        }
        for name, job in (jobs | {"CSV": partial(writing, Path(folder, "out.csv"))}).items():
            few, many = (cpu_seconds(job(rows), arguments.repeats) for rows in ROWS)
            print(f"{name}: {few:.3f} s and {many:.3f} s, which is {many / few:.1f} times as long")


if __name__ == "__main__":
    main()
