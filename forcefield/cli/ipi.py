"""Give a running i-PI its energies, forces and stress, through a Unix socket."""

import argparse
import logging

from forcefield.cli.arguments import add_bridge_arguments, add_inputs, add_reader_flags, input_frames

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bridge_arguments(parser)
    add_inputs(
        parser,
        "a file whose first frame gives the elements in i-PI's order, the periodicity and the charge",
        1,
    )
    parser.add_argument("--address", required=True, metavar="NAME", help="as in i-PI's <address>")
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    frame = next(input_frames(arguments))
    if not frame.pbc.any():
        logger.info("%s is not periodic, so i-PI's cell is ignored and it gets no stress.", frame.origin)

    from forcefield.integrations.ipi import serve

    calls = serve(
        arguments.model, frame.to_atoms(), arguments.address, dtype=arguments.dtype, device=arguments.device
    )
    logger.info("i-PI has ended, after %d calls.", calls)
