"""Active learning with GFN2-xTB as the reference. Needs tblite: pip install ".[xtb]"."""

import argparse
import logging
from pathlib import Path

import ase.io
from tblite.ase import TBLite

import forcefield


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("structures", type=Path, help="a file of neutral, closed-shell starting structures")
    parser.add_argument(
        "--output", type=Path, default=Path("runs/learn"), metavar="DIR", help="the loop's folder"
    )
    parser.add_argument("--temperature", type=float, default=500, metavar="K", help="of the dynamics to come")
    parser.add_argument("--max-labels", type=int, default=200, metavar="N", help="calls of xTB")
    parser.add_argument("--minutes", type=float, default=10, help="for exploring and training")
    options = vars(parser.parse_args())

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    structures = ase.io.read(options.pop("structures"), ":")
    outcome = forcefield.learn(structures, TBLite(method="GFN2-xTB", verbosity=0), **options)
    print(f"Model: {outcome.model_path}\nLabels: {outcome.labels} in {outcome.labels_path}")


if __name__ == "__main__":
    main()
