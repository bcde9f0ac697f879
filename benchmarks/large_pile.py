"""From an empty cache to the first question, and then to a pile that is sorted to 95%.

python -m benchmarks.large_pile CLASS_FOLDERS [--classes NAME...] [--template T] [--images N...]

The person answers at once, from the folders' names. With --images, only the first question is
timed, on piles of those sizes.
"""

import argparse
import random
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import script

ROUND, YARDSTICK = 10, 500
_FIRST_QUESTION = """
import sys
from lira_pl import Labeller
pile, scratch, template, *classes = sys.argv[1:]
options = dict(out=f"{scratch}/work", cache=f"{scratch}/cache", template=template)
with Labeller(pile, classes, **options) as labeller:
    labeller.suggest()
"""
_ENCODE = """
import sys
from pathlib import Path
from lira_pl.sources.opening import SourceReader
reader = SourceReader(backbone="siglip2+dinov2", precision="auto", cache=Path(sys.argv[2], "cache"))
reader.read_pile([Path(sys.argv[1])]).encoded(reader.extractor)
"""


def write_pile(folder, files, images):
    """A file that is used again gets other bytes after its end, so it is encoded again."""
    folder.mkdir()
    for number, file in enumerate(islice(cycle(files), images)):
        (folder / f"{number}{file.suffix}").write_bytes(file.read_bytes() + b"%d" % number)
    return folder


def first_questions(files, sizes, template, classes):
    for images in (YARDSTICK, *sizes):
        with TemporaryDirectory() as scratch:
            pile = write_pile(Path(scratch, "pile"), files, images)
            if images == YARDSTICK:
                work, (seconds, peak) = "Encoding", script(_ENCODE, pile, scratch)
            else:
                work = "The first question of"
                seconds, peak = script(_FIRST_QUESTION, pile, scratch, template, *classes)
        print(f"{work} {images} images: {seconds:.1f} s, {peak:.1f} GB", flush=True)


def sort(files, names, template):
    start = time.perf_counter()
    from lira_pl import Labeller

    def report(what):
        print(f"{what}: {time.perf_counter() - start:.0f} s, {time.process_time():.0f} CPU s")

    with TemporaryDirectory() as scratch:
        options = {"out": f"{scratch}/work", "cache": f"{scratch}/cache", "template": template}
        with Labeller(files, list(names.values()), **options) as labeller:
            labeller.suggest(ROUND)
            report("The first question")
            while not labeller.status().done:
                labeller.label({one: names[one.parent.name] for one in labeller.suggest(ROUND)})
            report("The last answer")
            labeller.finish()
            report("Finished")
            results = labeller.results()
            print(labeller.status())
    right = [one.predicted == names[Path(one.path).parent.name] for one in results]
    accepted = [ok for ok, one in zip(right, results, strict=True) if one.decision == "accept"]
    print(f"In truth {sum(right) / len(right):.1%} are right.", end=" ")
    print(
        f"{len(accepted) / len(right):.1%} are accepted: {sum(accepted) / len(accepted):.1%} right."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--classes", nargs="+", help="for the folders, in alphabetical order")
    parser.add_argument("--template", default="a photo of a {}.")
    parser.add_argument("--images", type=int, nargs="+")
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob("*/*"))
    folders = sorted({file.parent.name for file in files})
    names = dict(zip(folders, arguments.classes or folders, strict=True))
    if arguments.images:
        random.Random(0).shuffle(files)
        first_questions(files, arguments.images, arguments.template, names.values())
    else:
        sort(files, names, arguments.template)


if __name__ == "__main__":
    main()
