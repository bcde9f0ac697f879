"""Fit the weights of lira_pl/labelling/learning/leads.py, on every guess of some simulated runs.

python -m benchmarks.labelling_weights DATA... --seeds 101 102 103
"""

from itertools import product

import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.labelling import open_piles, parser_of, rounds_of
from lira_pl.labelling.learning.leads import WEIGHTS
from lira_pl.labelling.learning.learner import UNLABELLED

TARGET, FEWEST_ANSWERS = 0.96, 40  # A run goes a little beyond where it would usually stop.
NEAR, FAR_WEIGHT = 0.88, 0.4  # The estimate matters most once the accuracy is near a target.
RIGHT_KEPT = 0.1  # Most guesses are right, and a sample of those is enough.


def guesses_of(pile, rounds, generator):
    """Each guess's signs, whether it is right, and a weight. Every run weighs about the same."""
    found = []
    for now in rounds:
        right = now.assessment.guesses == pile.truth
        chance = torch.where(right, RIGHT_KEPT, 1.0) * (now.assessment.labels == UNLABELLED)
        kept = torch.rand(len(chance), generator=generator) < chance
        signs = torch.stack([now.assessment.signs[name][kept] for name in WEIGHTS], 1)
        accuracy = (now.outcomes == pile.truth).double().mean()
        weight = (1 if accuracy > NEAR else FAR_WEIGHT) / len(right)
        found.append((signs, right[kept], weight / chance[kept]))
        if now.done and now.answers >= FEWEST_ANSWERS:
            break
    signs, right, weights = map(torch.cat, zip(*found, strict=True))
    return signs, right, weights / len(found)


def main():
    arguments = parser_of(__doc__).parse_args()
    piles, generator = open_piles(arguments), torch.Generator().manual_seed(0)
    runs = []
    for pile, case, seed in product(piles, ("even", "skewed", "foreign", "pairs"), arguments.seeds):
        alike = [other for other in piles if other.features.keys() == pile.features.keys()]
        runs.append(guesses_of(*rounds_of(pile, alike, case, seed, TARGET), generator))
    signs, right, weights = map(torch.cat, zip(*runs, strict=True))
    model = LogisticRegression(fit_intercept=False, solver="newton-cholesky")
    model.fit(signs.double(), right, (weights / weights.mean()).numpy())
    print(dict(zip(WEIGHTS, model.coef_[0].round(2).tolist(), strict=True)))


if __name__ == "__main__":
    main()
