"""Keeping two runs out of one folder."""

from pathlib import Path

import filelock

from forcefield.errors import InputError
from forcefield.storage.files import acquired_lock


def lock(folder: Path) -> filelock.BaseFileLock:
    """Held until it is released or the process ends."""
    try:
        return acquired_lock(folder).lock
    except filelock.Timeout as error:
        message = f"Another run is using {folder}. Wait for it, or choose another output."
        if Path(error.lock_file).suffix == ".marker":
            message += f" If that run was killed, delete {error.lock_file}."
        raise InputError(message) from None
    except OSError as error:
        raise unwritable(folder, error) from error


def unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"output: {folder} cannot be written: {error.strerror}.")
