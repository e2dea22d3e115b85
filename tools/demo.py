"""The same as ``mmsafas demo``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["demo", *sys.argv[1:]])
