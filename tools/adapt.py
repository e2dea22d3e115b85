"""The same as ``mmsafas adapt``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["adapt", *sys.argv[1:]])
