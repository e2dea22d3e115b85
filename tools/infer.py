"""The same as ``mmsafas infer``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["infer", *sys.argv[1:]])
