"""The same as ``mmsafas convert``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["convert", *sys.argv[1:]])
