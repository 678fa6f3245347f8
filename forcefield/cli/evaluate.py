"""Measure a model's errors against labelled structures."""

import argparse
import json

from forcefield.analysis.metrics import format_table, measure_errors
from forcefield.cli.arguments import add_json_flag, add_model_and_inputs, add_reader_flags, reader_flags
from forcefield.data.options import ReadOptions
from forcefield.data.reading import read_labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_inputs(parser, "files of labelled structures; each gets a row")
    add_json_flag(parser)
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    options = ReadOptions(**reader_flags(arguments))

    from forcefield.modelfile import load

    potential = load(arguments.model)
    errors = {
        str(path): measure_errors(potential.predict(read_labelled(path, options)))
        for path in arguments.inputs
    }
    print(json.dumps(errors, indent=2) if arguments.json else format_table(errors))
