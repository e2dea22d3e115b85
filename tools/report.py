"""The same as ``mmsafas report``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["report", *sys.argv[1:]])
