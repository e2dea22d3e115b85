"""The same as ``mmsafas configs``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["configs", *sys.argv[1:]])
