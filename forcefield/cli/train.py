"""Train a model on labelled structures."""

import argparse
from pathlib import Path

from forcefield.analysis.metrics import format_table
from forcefield.cli.arguments import add_reader_flags, reader_flags
from forcefield.training import train
from forcefield.training.config import parse_override


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, type=Path, metavar="FILE", help="YAML with at least data.train and output"
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="replace a setting, such as training.minutes=2"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a run that is in the output folder")
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    overrides = dict(map(parse_override, arguments.overrides))
    overrides |= {f"data.{name}": value for name, value in reader_flags(arguments).items()}
    result = train(arguments.config, overrides, overwrite=arguments.overwrite)
    print(format_table(result.errors))
    print(f"\nModel: {result.model_path}")
