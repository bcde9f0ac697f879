"""How the classifier that a labelling saves compares with the labelling's own sorted pile.

python -m benchmarks.labelling_classifier DATA...
"""

from itertools import product

import pandas as pd
import torch

from benchmarks.labelling import open_piles, parser_of, rounds_of
from lira_pl.adapters.algebra import unit
from lira_pl.adapters.task import take
from lira_pl.classifier.examples import Examples, TrainingData
from lira_pl.classifier.fitting import choose_recipe, fit_classifier
from lira_pl.labelling.learning.learner import UNLABELLED
from lira_pl.settings.classifier import DEFAULT_METHOD

TARGET = 0.95


def compare(pile, seed):
    """On the images that have no label when the labeller says stop."""
    _, rounds = rounds_of(pile, [], "even", seed, TARGET)
    last = next(now for now in rounds if now.done).assessment
    guessed = last.labels == UNLABELLED
    if not guessed.any():
        return {}
    views = {name: values[:, None] for name, values in pile.features.items()}
    groups, names = pile.groups.numpy(), [str(row) for row in range(len(pile.truth))]
    data = TrainingData(
        list(range(len(pile.text))),
        unit(pile.text)[:, None],
        float(pile.text[0].norm()),
        support=Examples(views, last.labels, names, groups, groups).take(~guessed.numpy()),
        unlabelled=(rest := take(pile.features, guessed.nonzero()[:, 0])),
    )
    model = fit_classifier(choose_recipe({"name": DEFAULT_METHOD}, has_unlabelled=True), data).model
    saved = torch.cat(list(model.probabilities(rest))).argmax(1)
    own, truth = last.guesses[guessed], pile.truth[guessed]
    shares = {"differ": saved != own, "labeller": own == truth, "classifier": saved == truth}
    return {name: 100 * float(mask.double().mean()) for name, mask in shares.items()}


def main():
    arguments = parser_of(__doc__).parse_args()
    runs = pd.DataFrame(
        {"pile": pile.name} | compare(pile, seed)
        for pile, seed in product(open_piles(arguments), arguments.seeds)
    )
    piles = runs.groupby("pile", sort=False).mean()
    piles.loc["all"] = piles.mean()
    print(piles.round(1).to_string())


if __name__ == "__main__":
    main()
