"""The `forcefield` command. Each subcommand parses, calls the library and prints.

Subcommands import torch only once their arguments have been checked.
"""

import argparse
import logging
import os
import sys
from collections.abc import Sequence

from forcefield.cli import assess, check, convert, evaluate, info, ipi, lammps, predict, select, train
from forcefield.cli.messages import messages_on_stderr
from forcefield.errors import InputError, RunError, suggest
from forcefield.version import __version__

COMMANDS = {
    "train": train,
    "predict": predict,
    "evaluate": evaluate,
    "info": info,
    "check": check,
    "convert": convert,
    "assess": assess,
    "select": select,
    "lammps": lammps,
    "ipi": ipi,
}
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    name, arguments = _parse(sys.argv[1:] if argv is None else list(argv))
    with messages_on_stderr():
        try:
            COMMANDS[name].run(arguments)
            sys.stdout.flush()
        except InputError as error:
            logger.error("%s", error)
            return BAD_INPUT
        except BrokenPipeError:  # the reader of our output, such as `head`, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return FAILED
        except (RunError, OSError) as error:
            logger.error("%s", error)
            return FAILED
        except KeyboardInterrupt:
            logger.error("interrupted")
            return INTERRUPTED
    return 0


def _parse(argv: list[str]) -> tuple[str, argparse.Namespace]:
    parser = argparse.ArgumentParser(
        prog="forcefield", description="Train molecular force fields, and predict with them."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        )
    if not argv or argv[0] not in COMMANDS:
        parser.parse_args(argv[:1])  # prints the help, the version or the mistake, and exits

    # Only a command's own parser can take options between its positional arguments.
    command = commands.choices[argv[0]]
    arguments, unknown = command.parse_known_intermixed_args(argv[1:])
    if unknown:
        flags = [
            word.strip("[]") for word in command.format_usage().split() if word.strip("[(").startswith("--")
        ]
        command.error(f"unknown argument '{unknown[0]}'. {suggest(unknown[0], flags)}")
    return argv[0], arguments
