"""Whether the intervals of the counts hold the truth, and how wide they are.

python -m benchmarks.counts DATA... [--cases even skewed ...] [--sample 0.4]

`held` is the share of the intervals that hold the truth, leaving out the classes that a site
neither has nor is said to have. `width` is relative to Wilson's intervals, corrected for a finite
pile, from a random sample with as many labels. With --sample, only that share of each pile is
labelled. The others are counted from the sample alone, and then by the classifier that it teaches.
"""

from itertools import product

import pandas as pd
import torch
from sklearn.cluster import KMeans

from benchmarks.labelling import CASES, open_piles, parser_of, staged
from benchmarks.labelling_runs import label
from lira_pl.adapters.algebra import unit
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.training_data import TrainingData
from lira_pl.labelling.learning.counting import SortedRows, estimated_counts
from lira_pl.labelling.learning.learner import Learner
from lira_pl.labelling.teaching import Lesson

TARGET, Z = 0.95, 1.96
MIXES, CLUSTERS, TINY = 5, 8, 10  # Sites.


def sites_of(pile, seed):
    """Awkward ones: with their own class shares, with their own look, and of a few images."""
    generator, images = torch.manual_seed(seed), len(pile.truth)
    shares = torch.rand(len(pile.text) + 1, MIXES, generator=generator) ** 4 + 1e-3
    looks = KMeans(CLUSTERS, max_iter=10, random_state=seed)
    return {
        "whole": torch.zeros_like(pile.truth),
        "mixes": torch.multinomial(shares[pile.truth], 1, generator=generator)[:, 0],
        "clusters": torch.from_numpy(looks.fit_predict(unit(pile.features["original"]))).long(),
        "tiny": torch.multinomial(0.6 ** torch.arange(TINY), images, True, generator=generator),
    }


def judged(rows, parts, truth, labels):
    """`parts` and `truth` may go on past the rows, with the images that are not sampled."""
    sites, (sampled, kinds) = int(parts.max()) + 1, rows.errors.shape
    unsampled = parts[sampled:].bincount(minlength=sites)
    counts, low, high = estimated_counts(rows, parts[:sampled], unsampled)
    true = torch.zeros(sites, kinds + 1).index_put_((parts, truth), torch.tensor(1.0), True)
    sizes, true = true.sum(1, keepdim=True).clamp(min=1), true[:, :kinds]
    drawn, share = labels * sizes / len(truth), true / sizes
    spread = Z**2 * (1 - labels / len(truth)) / drawn
    wilson = 2 * sizes * (spread * share * (1 - share) + spread**2 / 4).sqrt() / (1 + spread)
    held = ((low <= true) & (true <= high))[true + counts > 0]
    return {"held": float(held.double().mean()), "width": float((high - low).sum() / wilson.sum())}


def taught_probabilities(sample, last, further):
    classes = list(range(len(sample.text)))
    data = TrainingData(classes, unit(sample.text)[:, None], float(sample.text[0].norm()))
    seen, groups = last.assessment, sample.groups.numpy()
    lesson = Lesson(data, sample.features, seen, seen.labels, last.outcomes, groups)
    return torch.cat([*lesson.classifier(Acceptance(TARGET, TARGET)).probabilities(further)])


def measure(whole, piles, case, seed, share):
    generator = torch.manual_seed(seed)
    whole, person = staged(whole, piles, case, generator)
    pile, size = whole, round(share * len(whole.truth))
    if share < 1:
        order = torch.randperm(len(whole.truth), generator=generator)
        whole, pile = whole.take(order), whole.take(order[:size])
        if person.skipped is not None:
            person = type(person)(skipped=person.skipped[order])
    moments, beyond = {}, len(whole.truth) - size
    learner = Learner(pile.features, pile.groups, seed=seed, beyond=beyond)
    for now in label(pile, learner, person, TARGET, generator):
        if not now.assessment.trials_needed:
            moments.setdefault("first tested", now)
        if now.done or now.answers >= size:
            moments["stop"] = now
            break
    sites = sites_of(whole, seed)
    for moment, now in moments.items():
        seen = now.assessment
        ways = {moment: (rows := SortedRows.of(seen, seen.labels >= 0, now.outcomes, beyond))}
        if beyond and moment == "stop" and seen.askable.any() and case != "foreign":
            chances = taught_probabilities(pile, now, whole.take(slice(size, None)).features)
            ways["classified"] = rows.with_further(chances, seen.calibration)
        for (when, rows), (kind, parts) in product(ways.items(), sites.items()):
            yield {"when": when, "sites": kind} | judged(rows, parts, whole.truth, seen.taught)


def report(runs):
    for by, some in ((["when", "case"], runs), (["case", "pile"], runs[runs.when == "stop"])):
        table = some.pivot_table(["held", "width"], by, "sites", sort=False)
        print(table.round(3).to_string(), end="\n\n")


def main():
    parser = parser_of(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["even", "skewed"])
    parser.add_argument("--sample", type=float, default=1.0)
    arguments = parser.parse_args()
    piles = open_piles(arguments)
    runs = (
        {"case": case, "pile": pile.name} | figures
        for case, pile, seed in product(arguments.cases, piles, arguments.seeds)
        for figures in measure(pile, piles, case, seed, arguments.sample)
    )
    report(pd.DataFrame(runs))


if __name__ == "__main__":
    main()
