"""The `forcefield` command: its messages and its exit status. `--help` answers without importing torch."""

import logging
import os
import sys
from collections.abc import Sequence

from tqdm import tqdm

from forcefield.cli.commands import COMMANDS
from forcefield.cli.parsing import parse
from forcefield.errors import InputError, RunError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

logger = logging.getLogger("forcefield")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)  # keeps clear of a progress bar


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    command, arguments = parse(COMMANDS, sys.argv[1:] if argv is None else list(argv))
    handler, level = _Handler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        command.run(**arguments)
        sys.stdout.flush()
    except InputError as error:
        logger.error("%s", command.naming_the_flag(str(error)))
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
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return 0
