"""Rewrite any readable data in eV and Å: as extended XYZ, or as a store that training streams from."""

import argparse
from pathlib import Path

from forcefield.cli.arguments import add_inputs, add_reader_flags, reader_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser, "files of structures, which are joined in this order")
    parser.add_argument("--output", required=True, type=Path, metavar="FILE", help="ending in .xyz or .store")
    parser.add_argument(
        "--drop", action="store_true", help="leave out the frames in which `check` finds an error"
    )
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from forcefield.data.converting import convert  # the neighbour search imports torch

    convert(arguments.inputs, arguments.output, drop=arguments.drop, **reader_flags(arguments))
