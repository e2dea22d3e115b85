"""The same as ``mmsafas export``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
