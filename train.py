"""The same as `lira train`."""

import sys

from lira_pl.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
