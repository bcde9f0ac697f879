"""How the classifier that a labelling saves does on its own pile, and on new images of that kind.

python -m benchmarks.labelling_classifier DATA...

A random part of each set is the pile, and the rest are the new images.
"""

from itertools import product

import pandas as pd
import torch

from benchmarks.labelling import open_piles, parser_of, rounds_of
from lira_pl.adapters.algebra import unit
from lira_pl.classifier.batches import BatchSample, check_batch
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.training_data import TrainingData
from lira_pl.labelling.teaching import Lesson

TARGET, PILE_SHARE = 0.95, 0.6


def judged(model, pile):
    """Each image's class, and whether it is accepted and whether unknown."""
    rows = list(model.judge(pile.features, [""] * len(pile.truth)))
    columns = [(row.predicted, row.decision == "accept", row.decision == "unknown") for row in rows]
    return map(torch.tensor, zip(*columns, strict=True))


def compare(whole, seed):
    """In per cent, when the labeller says stop."""
    groups = torch.rand(int(whole.groups.max()) + 1, generator=torch.manual_seed(seed))
    in_pile = groups[whole.groups] < PILE_SHARE
    pile, new = (whole.take(mask.nonzero()[:, 0]) for mask in (in_pile, ~in_pile))
    last = next(now for now in rounds_of(pile, [], "even", seed, TARGET)[1] if now.done)
    seen, classes = last.assessment, list(range(len(pile.text)))
    data = TrainingData(classes, unit(pile.text)[:, None], float(pile.text[0].norm()))
    acceptance = Acceptance(TARGET, seen.threshold(TARGET))
    model = Lesson(
        data, pile.features, seen, seen.labels, last.outcomes, pile.groups.numpy()
    ).classifier(acceptance)

    again, accepted_again, unknown = judged(model, pile)
    accepted = seen.probabilities.amax(1) >= acceptance.threshold
    predicted, new_accepted, new_unknown = judged(model, new)
    shares = {
        "same class": (again == last.outcomes) & ~unknown,
        "same decision": (accepted == accepted_again)[seen.askable],
        "pile right": last.outcomes == pile.truth,
        "pile unsure": seen.askable & ~accepted,
        "new right": predicted == new.truth,
        "new unknown": new_unknown,
        "new accepted": new_accepted,
        "new alarm": torch.tensor(not check_batch(model, BatchSample(new.features)).familiar),
        "of those right": (predicted == new.truth)[new_accepted],
    }
    figures = {name: 100 * float(mask.double().mean()) for name, mask in shares.items()}
    return figures | {"promise kept": 100 * (not figures["of those right"] < 100 * TARGET)}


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
