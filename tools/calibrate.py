"""The same as ``mmsafas calibrate``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["calibrate", *sys.argv[1:]])
