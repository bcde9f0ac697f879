"""What a first stage saves and costs, against the same classifier without it.

python -m benchmarks.first_stage DATA... [--pile 2000] [--cold]

Each DATA is a folder of class folders. A random part of it is the pile, and the rest are the new
images. The other DATA give the foreign images. The speed is computed from the share that is sent
on and the encoders' CPU times. With --cold, `predict` is also timed on the first DATA's new images.
"""

import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import pandas as pd
import torch

from benchmarks.labelling import open_piles, parser_of, rounds_of
from lira_pl.adapters.algebra import unit
from lira_pl.classifier import DEFAULT_BACKBONE
from lira_pl.classifier.batches import BatchSample, check_batch
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.decisions.decide import ACCEPT, UNKNOWN, decide
from lira_pl.classifier.fitting import choose_recipe, fit_classifier
from lira_pl.classifier.inputs import predict_items, predictions
from lira_pl.classifier.training_data import TrainingData
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.labelling.teaching import Lesson
from lira_pl.sources.items import Items
from lira_pl.sources.opening import SourceReader

TARGET, PILE_SHARE, SHOTS = 0.95, 0.6, 8
FOREIGN_STEP, TIMED_IMAGES = 20, 48
CPU = torch.device("cpu")


def split(whole, seed, size=None):
    """The rows of the pile and of the new images. Related images stay together."""
    draws = torch.rand(int(whole.groups.max()) + 1, generator=torch.manual_seed(seed))[whole.groups]
    in_pile = draws < (draws.sort().values[size] if size else PILE_SHARE)
    return in_pile.nonzero()[:, 0], (~in_pile).nonzero()[:, 0]


def by_label(pile, data, seed):
    """What `lira label` saves when it says stop. It has no sets."""
    last = next(now for now in rounds_of(pile, [], "even", seed, TARGET)[1] if now.done)
    seen = last.assessment
    lesson = Lesson(data, pile.features, seen, seen.labels, last.outcomes, pile.groups.numpy())
    return lesson.classifier(Acceptance(TARGET, seen.threshold(TARGET)))


def by_adapt(pile, data, seed):
    """What `lira adapt --unlabelled` saves, with a few of the pile's images as the support set."""
    order = torch.randperm(len(pile.truth), generator=torch.manual_seed(seed))
    rows = torch.cat([order[pile.truth[order] == label][:SHOTS] for label in data.classes])
    views = {name: values[rows, None] for name, values in pile.features.items()}
    support = Items([*map(str, rows.tolist())], pile.truth[rows].numpy(), view_features=views)
    recipe = choose_recipe({"name": "lira-plus"}, has_unlabelled=True)
    result = fit_classifier(recipe, replace(data, support=support, unlabelled=pile.features))
    return replace(result.model, set_evidence=result.set_evidence()).with_sets(TARGET)


def answers(model, features):
    logits, novelty = model.scores(features)
    confidence, classes = logits.softmax(1).max(1)
    return logits, classes, decide(confidence, novelty, model.acceptance.threshold)


def figures(model, new, foreign):
    logits, classes, decisions = answers(model, new.features)
    is_right = classes == new.truth
    shares = {
        "right": is_right,
        "accepted": decisions == ACCEPT,
        "accepted right": is_right[decisions == ACCEPT],
        "unknown": decisions == UNKNOWN,
        "foreign unknown": answers(model, foreign)[2] == UNKNOWN,
    }
    if model.set_rule:
        shares["in set"] = model.set_rule(logits).gather(1, new.truth[:, None])
    return {name: 100 * float(mask.double().mean()) for name, mask in shares.items()}


def compare(whole, piles, teach, seed, cheapest, cost, size=None):
    """In per cent. A name that ends in Δ is the staged classifier's figure less the full one's."""
    pile, new = map(whole.take, split(whole, seed, size))
    others = [other.features for other in piles if other is not whole] or [new.features]
    foreign = {n: torch.cat([one[n][::FOREIGN_STEP] for one in others]) for n in whole.features}
    text, scale = unit(pile.text)[:, None], float(pile.text[0].norm())
    model = teach(pile, TrainingData(list(range(len(text))), text, scale, cheapest=cheapest), seed)
    full = replace(model, stage=None)
    ours, theirs = figures(model, new, foreign), figures(full, new, foreign)
    sent_on = float(model.sends_on(new.features).double().mean())
    changed = answers(model, new.features)[1] != answers(full, new.features)[1]
    return model, {
        "speed": 1 / (cost + (1 - cost) * sent_on),
        "sent on": 100 * sent_on,
        "changed": 100 * float(changed.double().mean()),
        "it expects": 100 * model.stage.changed if model.stage else 0,
        "accepted right": ours["accepted right"],
        **{f"{name} Δ": ours[name] - theirs[name] for name in ours},
        "alarm": 100 * (not check_batch(model, BatchSample(new.features)).familiar),
    }


def cpu_seconds(reader, work):
    """With an empty feature cache. The backbone's records are there, as after any first run."""
    with tempfile.TemporaryDirectory() as cache:
        extractor = FeatureExtractor(reader.extractor.backbone.name, Path(cache), CPU, "auto")
        extractor.sets  # noqa: B018
        return work(extractor)


def cheap_share(extractor, pictures):
    """Of the whole backbone's CPU time."""
    extractor.images(pictures[:4])
    times = []
    for at, sets in enumerate([extractor.cheapest.sets, None]):
        start = time.process_time()
        extractor.images(pictures[4 + at :: 2][:TIMED_IMAGES], sets=sets)
        times.append(time.process_time() - start)
    return times[0] / times[1]


def time_predict(reader, model, items):
    def run(extractor, model):
        start = time.process_time()
        list(predictions(predict_items(model, lambda: extractor, items)))
        return time.process_time() - start

    model = replace(model, origin=reader.origin(items.pictures[0].rules))
    staged = cpu_seconds(reader, lambda extractor: run(extractor, model))
    full = cpu_seconds(reader, lambda extractor: run(extractor, replace(model, stage=None)))
    print(f"{len(items)} images, cold: {staged:.1f} s of CPU time, against {full:.1f} s")


def main():
    parser = parser_of(__doc__)
    parser.add_argument("--pile", type=int, help="Its number of images.")
    parser.add_argument("--cold", action="store_true")
    arguments = parser.parse_args()
    piles, reader = (
        open_piles(arguments),
        SourceReader(default_backbone=DEFAULT_BACKBONE, precision="auto"),
    )
    images, cheapest = reader.read_images(arguments.data[0]), reader.extractor.cheapest
    cost = cpu_seconds(reader, lambda extractor: cheap_share(extractor, images.pictures))
    print(f"The cheapest encoder takes {cost:.0%} of the time, and {cheapest.share:.0%} by count.")
    for teach in (by_adapt, by_label):
        rows = []
        for pile, seed in product(piles, arguments.seeds):
            model, row = compare(pile, piles, teach, seed, cheapest, cost, arguments.pile)
            rows.append({"pile": pile.name} | row)
            if arguments.cold and teach is by_label and len(rows) == 1:
                time_predict(
                    reader, model, images.take(split(pile, seed, arguments.pile)[1].numpy())
                )
        table = pd.DataFrame(rows).groupby("pile", sort=False).mean()
        table.loc["all"] = table.mean()
        print(f"{teach.__name__}\n{table.round(2).to_string()}")


if __name__ == "__main__":
    main()
