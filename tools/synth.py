"""The same as ``mmsafas synth``."""

import sys

from mmsafas.cli import main

if __name__ == "__main__":
    main(["synth", *sys.argv[1:]])
