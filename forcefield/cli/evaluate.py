"""Measure a model's errors against labelled structures."""

import argparse
import json
import logging
from pathlib import Path

from forcefield.analysis.metrics import format_table
from forcefield.cli.arguments import add_json_flag, add_model_and_inputs, add_reader_flags, reader_flags
from forcefield.data.reading import said_once, sources_of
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
    sources, page = [*dict.fromkeys(sources_of(arguments.inputs, reader_flags(arguments)))], arguments.report
    if page:
        refuse_overwriting(page, [*(each.path for each in sources if each.path), arguments.model])
        if page.suffix.lower() not in (".html", ".htm") or page.is_dir() or not page.parent.is_dir():
            raise InputError(f"--report {page} must be a file that ends in .html, in a folder that exists.")

    from forcefield.analysis.breakdown import Breakdown
    from forcefield.data.checking import audited
    from forcefield.model.loading import as_potential, info

    potential = as_potential(arguments.model, device=arguments.device)
    try:
        with said_once():
            report, frames = audited(sources)
            sets = {
                source.name: Breakdown(potential, potential.predict(each, relative_energies=True))
                for source, each in zip(sources, frames, strict=True)
            }
    except FrameError as error:
        raise InputError(f"{error} `forcefield convert --drop` leaves such frames out.") from None
    errors = {name: each.total.errors() for name, each in sets.items()}
    print(json.dumps(errors, indent=2) if arguments.json else format_table(errors))
    if page:
        from forcefield.analysis.report import write_report

        settings = {"model": info(potential)["settings"], "provenance": potential.provenance}
        write_report(page, str(arguments.model), potential, sets, [report], settings)
        logger.info("Wrote %s", page)
