"""The same as ``mmsafas explain``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["explain", *sys.argv[1:]])
