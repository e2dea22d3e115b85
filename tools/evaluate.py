"""The same as ``mmsafas evaluate``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
