"""The same as ``mmsafas stock``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["stock", *sys.argv[1:]])
