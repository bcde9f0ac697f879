"""What holds for the package as a whole."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import run

PROCESS_STATE = """
import logging, os, random, signal, sys, warnings
import lightning, numpy, open_clip, sklearn.base, scipy.optimize, torch
from PIL import Image

def state():
    Image.init()
    return {
        "environment": dict(os.environ),
        "path": list(sys.path),
        "warnings": [one for one in warnings.filters if one[0] == "ignore" and one[2] is not DeprecationWarning],
        "pixels": Image.MAX_IMAGE_PIXELS,
        "plugins": sorted(Image.OPEN),
        "signals": signal.getsignal(signal.SIGTERM),
        "loggers": [logging.getLogger(name).level for name in ("", "lightning.pytorch", "open_clip")],
        "generators": [random.getstate(), torch.get_rng_state().tolist()],
        "threads": torch.get_num_threads(),
    }

before = state()
import lira_pl
for name in lira_pl.__all__:
    getattr(lira_pl, name)
classifier = lira_pl.FewShotClassifier(backbone=sys.argv[1]).fit_dataset("shapes")
classifier.predict("shapes/test")
lira_pl.FewShotDataModule("shapes", backbone=sys.argv[1], shots=2).setup("test")
after = state()
assert not (changed := {k: (before[k], v) for k, v in after.items() if before[k] != v}), changed
"""

UNDER_A_CAP = """
import resource, sys
from lira_pl.cli import main
import lira_pl.cli.eval
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, used + 2**30))
seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
resource.setrlimit(resource.RLIMIT_CPU, (seconds + 30, seconds + 30))
for words in sys.argv[1:]:
    print("status", main(["eval", "--wandb", "disabled", *words.split()]), flush=True)
"""


def test_using_the_library_changes_no_process_state(shapes, vit):
    run(sys.executable, "-c", PROCESS_STATE, vit)


def with_zeros(bank, name, key, rows=2**19):
    """The bank with 2 GB of zeros, which take under 10 MB."""
    with np.load(bank) as arrays:
        np.savez(name, **{other: arrays[other] for other in arrays if other != key})
    with (
        zipfile.ZipFile(name, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(f"{key}.npy", "w", force_zip64=True) as entry,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 1024)}
        np.lib.format.write_array_header_1_0(entry, header)
        for _ in range(rows // 1024):
            entry.write(bytes(4 * 2**20))
    return name


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
def test_huge_requests_are_refused_quickly_and_in_little_memory(bank):
    aliases = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    Path("aliases.yaml").write_text("\n".join(["a0: &a0 [1]", *aliases, "shots: *a11"]))
    axes = {name: list(range(1, 61)) for name in ("kappa0", "alpha0", "beta0", "alpha")}
    Path("sweep.yaml").write_text(f"data: toy.npz\nmethods: [{{name: lira, sweep: {axes}}}]")
    with_zeros(bank, "unused.npz", "notes")
    Path("used.npz").write_bytes(
        Path("unused.npz").read_bytes().replace(b"notes.npy", b"split.npy")
    )
    requests = {
        "--config aliases.yaml": "1,000,000 values",
        "--data toy.npz --views 1000000000": "equal to 1000",
        "--config sweep.yaml": "12,960,000 points",
        "--data used.npz": "unpacks to",
        "--data unused.npz --methods zero-shot --shots 1 --seeds 1": "status 0",
    }
    printed = run(sys.executable, "-c", UNDER_A_CAP, *requests)
    assert all(message in printed for message in requests.values()), printed
