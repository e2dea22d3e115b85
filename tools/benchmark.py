"""The same as ``mmsafas benchmark``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["benchmark", *sys.argv[1:]])
