"""Summarise labelled data, and look for mistakes in them."""

import argparse
import json

from forcefield.cli.arguments import add_inputs, add_json_flag, add_reader_flags, reader_flags
from forcefield.errors import RunError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(
        parser, "files of labelled structures; give training and test data together to find shared frames"
    )
    add_json_flag(parser)
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from forcefield.data.checking import check  # the neighbour search imports torch

    verdict = check(arguments.inputs, by_file=arguments.json, **reader_flags(arguments))
    print(json.dumps(verdict.as_mapping(), indent=2) if arguments.json else verdict)
    if verdict.errors:
        raise RunError("the data did not pass the check.")
