"""Measure a model's errors against labelled structures."""

import argparse
import json
import logging

from forcefield.analysis.metrics import format_table, measure_errors
from forcefield.cli.arguments import add_json_flag, add_model_and_inputs, add_reader_flags, reader_flags
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_labelled, usable
from forcefield.errors import FrameError, InputError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_inputs(parser, "files of labelled structures; each gets a row")
    add_json_flag(parser)
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    options = ReadOptions(**reader_flags(arguments))

    from forcefield.data.audit import Auditor
    from forcefield.modelfile import load

    potential = load(arguments.model)
    errors = {}
    for path in arguments.inputs:
        auditor = Auditor(str(path))
        frames = map(usable, auditor.watch(iter_labelled(path, options)))
        try:
            errors[str(path)] = measure_errors(potential.predict(frames))
        except FrameError as error:
            raise InputError(f"{error} `forcefield convert --drop` leaves such frames out.") from None
        for finding in auditor.report().findings:
            logger.warning("%s", finding)
    print(json.dumps(errors, indent=2) if arguments.json else format_table(errors))
