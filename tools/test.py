"""The same as ``mmsafas test``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:]])
