"""Measure a model's errors against labelled structures."""

import argparse
import json
import logging
from pathlib import Path

from forcefield.analysis.metrics import format_table
from forcefield.cli.arguments import add_json_flag, add_model_and_inputs, add_reader_flags, reader_flags
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_labelled, usable
from forcefield.data.writing import refuse_overwriting
from forcefield.errors import FrameError, InputError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_inputs(parser, "files of labelled structures; each gets a row")
    add_json_flag(parser)
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="an HTML page of plots and tables to write"
    )
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    options, page = ReadOptions(**reader_flags(arguments)), arguments.report
    if page:
        refuse_overwriting(page, [*arguments.inputs, arguments.model])
        if page.suffix.lower() not in (".html", ".htm") or page.is_dir() or not page.parent.is_dir():
            raise InputError(f"--report {page} must be a file that ends in .html, in a folder that exists.")

    from forcefield.analysis.breakdown import Breakdown
    from forcefield.data.audit import Auditor
    from forcefield.device import chosen_device
    from forcefield.modelfile import load_described

    potential, facts = load_described(arguments.model)
    potential.to(chosen_device(arguments.device))
    sets, reports = {}, []
    for path in arguments.inputs:
        auditor = Auditor(str(path))
        frames = map(usable, auditor.watch(iter_labelled(path, options)))
        try:
            sets[str(path)] = Breakdown(potential, potential.predict(frames, relative_energies=True))
        except FrameError as error:
            raise InputError(f"{error} `forcefield convert --drop` leaves such frames out.") from None
        reports.append(auditor.report())
        for finding in reports[-1].findings:
            logger.warning("%s", finding)
    errors = {name: each.total.errors() for name, each in sets.items()}
    print(json.dumps(errors, indent=2) if arguments.json else format_table(errors))
    if page:
        from forcefield.analysis.report import write_report

        settings = {"model": facts["settings"], "provenance": facts.get("provenance")}
        write_report(page, str(arguments.model), potential, sets, reports, settings)
        logger.info("Wrote %s", page)
