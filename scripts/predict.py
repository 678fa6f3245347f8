"""The same as `forcefield predict`."""

import sys

from forcefield.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
