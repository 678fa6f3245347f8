"""Train a model on labelled structures."""

import argparse
from pathlib import Path

from forcefield.analysis.metrics import format_table
from forcefield.cli.arguments import add_reader_flags, reader_flags
from forcefield.training import train
from forcefield.training.config import parse_override
from forcefield.training.runtime.launch import rank_and_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, type=Path, metavar="FILE", help="YAML with at least data.train and output"
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="replace a setting, such as training.minutes=2"
    )
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument(
        "--resume", action="store_true", help="continue the run that is in the output folder"
    )
    earlier.add_argument("--overwrite", action="store_true", help="replace that run")
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    overrides = dict(map(parse_override, arguments.overrides))
    overrides |= {f"data.{name}": value for name, value in reader_flags(arguments).items()}
    result = train(arguments.config, overrides, resume=arguments.resume, overwrite=arguments.overwrite)
    if rank_and_size()[0] == 0:
        print(format_table(result.errors))
        print(f"\nModel: {result.model_path}\nReport: {result.report_path}")
