"""The same as `forcefield train`."""

import sys

from forcefield.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
