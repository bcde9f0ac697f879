"""Labelling by people with other habits, through the work folder's own record.

python -m benchmarks.labelling_habits DATA... [--habits "no names" ...] [--cases even skewed]

Those who search do so once for each class's name, one class a round. They pass the hits on as
though they had been suggested, and some had been. Suggested images are answered rightly.
"""

from itertools import count, product
from types import SimpleNamespace

import pandas as pd
import torch

from benchmarks.labelling import measure, open_piles, parser_of, staged, summary
from benchmarks.labelling_runs import ROUND, Round
from lira_pl.labelling.evidence import Evidence
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.record import WorkRecord
from lira_pl.labelling.learning.learner import Learner
from lira_pl.labelling.snapshot import Snapshot

HABITS = {
    "plain": "lists the classes, and answers what is suggested",
    "no names": "names each class on meeting it",
    "true hits": "labels the hits that are of the class, and leaves the others",
    "agreeing hits": "labels only the hits whose guess is right",
    "all hits": "gives every hit the class, without a look",
}
HITS, OFFERED = 30, 60
TARGET = 0.95


class Sitting:
    """What a `Labeller` does, on a pile of known features. A class's name is its true number."""

    def __init__(self, known, seed, has_names=True):
        self.known, self.record, logits = known, WorkRecord(), known.text_logits
        rows = [*map(str, range(len(known.truth)))]
        self.pile = SimpleNamespace(
            pictures=rows,
            digests=rows,
            groups=known.groups.tolist(),
            text_logits=lambda classes: logits[:, [*map(int, classes)]],
        )
        self.learner = Learner(known.features, known.groups, seed=seed)
        if has_names:
            self.record.apply(changes.new_classes(map(str, range(len(known.text))), "brought"))

    def snapshot(self):
        return Snapshot(self.pile, self.learner, Evidence.of(self.record, self.pile), TARGET)

    def suggest(self, snapshot, number):
        rows = snapshot.suggest(number)
        if snapshot.has_guesses:
            offers = {str(row): snapshot.forecast(row) for row in rows}
            self.record.apply({"event": "offers", "offers": offers, "labels": 0})
        return rows

    def search(self, label):
        rows = self.known.text_logits[:, label].topk(HITS).indices
        self.record.apply({"event": "hits", "images": [*map(str, rows.tolist())]})
        return rows

    def label(self, rows, labels):
        """One at a time, as on the page, where an answer may predate its round's classes."""
        for row, label in zip(rows, labels, strict=True):
            given = changes.Given(str(row), "", str(int(label)))
            self.record.apply(changes.answers(self.record, [given], "offered"))


def rounds(known, habit, seed):
    """Answers to hits are not counted among the `answers`."""
    sitting, truth, answers = Sitting(known, seed, habit != "no names"), known.truth, 0
    for turn in count():
        snapshot = sitting.snapshot()
        outcomes = torch.tensor([*map(int, snapshot.evidence.classes), -1])[snapshot.outcomes]
        is_done = snapshot.assessment.is_settled(TARGET) and not snapshot.doubted
        yield Round(answers, outcomes, is_done, snapshot.assessment)
        if habit.endswith("hits") and turn < len(known.text):
            sitting.suggest(snapshot, OFFERED)
            hits = sitting.search(turn)
            kept = {"true hits": truth == turn, "agreeing hits": truth == outcomes}.get(habit)
            hits = hits if kept is None else hits[kept[hits]]
            sitting.label(hits.tolist(), [turn] * len(hits) if kept is None else truth[hits])
            snapshot = sitting.snapshot()
        rows = sitting.suggest(snapshot, ROUND)
        sitting.label(rows, truth[rows])
        answers += len(rows)


def figures(known, habit, seed):
    """`unmet` is the share of the pile in its largest class that has no label at the stop."""
    found = {}

    def watched():
        for now in rounds(known, habit, seed):
            if now.done:
                sizes = known.truth.bincount()
                sizes[known.truth[now.assessment.labels >= 0]] = 0
                found.setdefault("unmet", float(sizes.max()) / len(known.truth))
            yield now

    return measure(known, watched(), TARGET) | found


def table(piles, habits, cases, seeds):
    return pd.DataFrame(
        {"case": case, "habit": habit, "pile": pile.name, "seed": seed}
        | figures(staged(pile, piles, case, torch.manual_seed(seed))[0], habit, seed)
        for case, habit, pile, seed in product(cases, habits, piles, seeds)
    )


def show(runs, by):
    groups = runs.groupby(by, sort=False)
    print(summary(groups).assign(unmet=groups["unmet"].max()).round(3).to_string(), end="\n\n")


def main():
    parser = parser_of(__doc__)
    about = "\n".join(f"{name}: {text}" for name, text in HABITS.items())
    parser.add_argument("--habits", nargs="+", choices=HABITS, default=HABITS, help=about)
    parser.add_argument("--cases", nargs="+", choices=("even", "skewed", "small"), default=["even"])
    arguments = parser.parse_args()
    runs = table(open_piles(arguments), arguments.habits, arguments.cases, arguments.seeds)
    show(runs, ["case", "habit", "pile"])
    show(runs, ["case", "habit"])


if __name__ == "__main__":
    main()
