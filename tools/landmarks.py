"""The same as ``mmsafas landmarks``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["landmarks", *sys.argv[1:]])
