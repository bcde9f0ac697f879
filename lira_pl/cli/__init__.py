"""The `lira` command. A command's file is imported only once its settings have passed."""

import gc
import importlib
import sys
from collections.abc import Sequence
from types import ModuleType

from lira_pl.cli.arguments import parse
from lira_pl.cli.process import prepare_process
from lira_pl.errors import LiraError, printable_lines

_INTERRUPTED = 130  # The shell's status for Ctrl-C.
_OBJECTS_PER_COLLECTION = 50_000  # Python's 700 would slow the libraries that load later.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        command, settings = parse(sys.argv[1:] if arguments is None else arguments)
        prepare_process()
        return _import(f"lira_pl.cli.{command.replace('-', '_')}").run(settings) or 0
    except (LiraError, OSError) as error:
        print(f"error: {printable_lines(error)}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning turns Ctrl-C into a silent exit.
        if isinstance(stop, SystemExit) and not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED


def _import(module: str) -> ModuleType:
    """torch and Lightning make millions of lasting objects. Not collecting them saves seconds."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        gc.enable()
