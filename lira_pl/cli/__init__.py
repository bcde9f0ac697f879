"""The `lira` command. A command's file is imported only once its settings have passed."""

import sys
from collections.abc import Sequence

from lira_pl.cli.arguments import parse
from lira_pl.cli.process import run_command
from lira_pl.errors import LiraError, printable_lines

_INTERRUPTED = 130  # The shell's status for Ctrl-C.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        return run_command(*parse(sys.argv[1:] if arguments is None else arguments))
    except (LiraError, OSError) as error:
        print(f"error: {printable_lines(error)}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning turns Ctrl-C into a silent exit.
        if isinstance(stop, SystemExit) and not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
