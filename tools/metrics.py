"""The same as ``mmsafas metrics``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["metrics", *sys.argv[1:]])
