"""The same as ``mmsafas train``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
