"""The same as ``mmsafas serve``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
