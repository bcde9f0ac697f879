"""What a command may change about its own process, and the library never does."""

import atexit
import gc
import glob
import importlib
import logging
import os
import signal
import sys
import warnings
from pathlib import Path
from types import ModuleType

from PIL import Image

from lira_pl.errors import printable_lines
from lira_pl.images.limits import MAX_PIXELS
from lira_pl.settings.common import Settings

_KILLED_BY_SIGNAL = 128  # The shell adds the signal's number to this status.
_OBJECTS_PER_COLLECTION = 50_000  # Python's 700 would slow the libraries that load later.
_RANKS = ("RANK", "LOCAL_RANK", "SLURM_PROCID")  # As torchrun, Lightning and srun set them.


def run_command(command: str, settings: Settings) -> int:
    """Return its exit status."""
    prepare_process()
    module = _import(f"lira_pl.cli.{command.replace('-', '_')}")
    is_first = all(os.environ.get(name, "0") == "0" for name in _RANKS)
    if is_first and (accelerator := getattr(settings, "accelerator", None)):
        from lira_pl.hardware import announce_device

        announce_device(accelerator)
    return module.run(_with_wildcards_expanded(settings)) or 0


def prepare_process() -> None:
    _prepare_console()
    signal.signal(signal.SIGTERM, _terminate)
    atexit.register(_prepare_exit)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report its use.
    if "OMP_WAIT_POLICY" not in os.environ:
        # torch's idle threads spin for so long that two runs on the same cores each take 4 times
        # as long. This is read when torch is imported.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if "" not in sys.path:
        sys.path.append("")  # A console script would not find an adapter in the working directory.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit refuses a 200-megapixel photograph.


def _import(module: str) -> ModuleType:
    """torch and Lightning make millions of lasting objects. Not collecting them saves seconds."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        gc.enable()


def _prepare_exit() -> None:
    """Python's last collections take a third of a second, so they are skipped if they can be.

    An extension that is built with nanobind, as Triton is, lists what was not collected as leaks.
    """
    if any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.unfreeze()
    else:
        gc.freeze()


def _with_wildcards_expanded(settings: Settings) -> Settings:
    """In the lists of paths. The shells of Windows leave that to each program."""
    lists = {
        name: [type(one)(match) for one in value for match in _matches(os.fspath(one))]
        for name, value in settings
        if isinstance(value, list) and value
        if all(isinstance(one, str if name == "data" else Path) for one in value)
    }
    return settings.model_copy(update=lists)


def _matches(pattern: str) -> list[str]:
    """A name that exists or matches nothing stands for itself, and so does any bracket."""
    if not {"*", "?"} & set(pattern) or os.path.lexists(pattern):
        return [pattern]
    return sorted(glob.glob(pattern.replace("[", "[[]"))) or [pattern]  # noqa: PTH207


def _prepare_console() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # Not every console has ± and ✗.
            stream.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter())
    log = logging.getLogger("lira_pl")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    # The decoders remark on odd metadata without naming the file. Real damage is reported by name.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for decoder in ("tifffile", "imagecodecs"):
        logging.getLogger(decoder).setLevel(logging.CRITICAL)


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def _terminate(number: int, frame: object) -> None:
    """Lightning alone would either carry on, or exit as if all had gone well."""
    print("Terminated.", file=sys.stderr)
    sys.exit(_KILLED_BY_SIGNAL + number)
