"""What a command may change about its own process, and the library never does."""

import atexit
import gc
import logging
import os
import signal
import sys
import warnings

from PIL import Image

from lira_pl.errors import printable_lines
from lira_pl.images.limits import MAX_PIXELS

_KILLED_BY_SIGNAL = 128  # The shell adds the signal's number to this status.


def prepare_process() -> None:
    _prepare_console()
    signal.signal(signal.SIGTERM, _terminate)
    atexit.register(gc.freeze)  # Python's last collections would take a third of a second.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report its use.
    if "OMP_WAIT_POLICY" not in os.environ:
        # torch's idle threads spin for so long that two runs on the same cores each take 4 times
        # as long. This is read when torch is imported.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if "" not in sys.path:
        sys.path.append("")  # A console script would not find an adapter in the working directory.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit refuses a 200-megapixel photograph.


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
