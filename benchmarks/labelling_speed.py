"""The CPU time of a labelling round, and the peak memory, on random features of the default widths.

python -m benchmarks.labelling_speed IMAGES [--classes 10] [--labels 200 1000]
"""

import argparse
import resource
import time

import torch

from lira_pl.labelling.learning.counting import SortedRows, estimated_counts
from lira_pl.labelling.learning.estimate import Trials
from lira_pl.labelling.learning.learner import UNLABELLED, Learner

WIDTHS = (
    {"original": 768} | {f"siglip{n}": 768 for n in range(3)} | {f"dino{n}": 384 for n in range(4)}
)
SUGGESTIONS = 30  # The page prepares three rounds.
SITES = 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int)
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--labels", type=int, nargs="+", default=[200, 1000])
    arguments = parser.parse_args()
    torch.manual_seed(0)
    truth = torch.randint(arguments.classes, (arguments.images,))
    features = {
        name: torch.randn(len(truth), width).add_(
            torch.randn(arguments.classes, width)[truth], alpha=0.1
        )
        for name, width in WIDTHS.items()
    }
    text_logits = torch.randn(len(truth), arguments.classes)

    start = time.process_time()
    learner = Learner(features)
    print(f"Once: {time.process_time() - start:.1f} s")
    for count in arguments.labels:
        labels = truth.where(torch.arange(len(truth)) < count, UNLABELLED)
        trials = Trials(torch.randn(count), torch.rand(count) < 0.6, *[torch.arange(count)] * 2)
        start = time.process_time()
        learner.suggest(seen := learner.assess(text_logits, labels, trials), SUGGESTIONS, 0.95)
        print(f"A round with {count} labels: {time.process_time() - start:.2f} s")
        start, sites = time.process_time(), torch.arange(len(truth)) % SITES
        rows = SortedRows.of(seen, labels >= 0, labels.where(labels >= 0, seen.guesses))
        estimated_counts(rows, sites, torch.zeros(SITES, dtype=torch.long))
        print(f"Its counts in {SITES} sites: {time.process_time() - start:.3f} s")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")


if __name__ == "__main__":
    main()
