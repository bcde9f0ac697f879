"""The same as `lira eval`."""

import sys

from lira_pl.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
