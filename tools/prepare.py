"""The same as ``mmsafas prepare``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["prepare", *sys.argv[1:]])
