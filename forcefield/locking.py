"""Keeping two runs out of one folder."""

from pathlib import Path

import filelock

from forcefield.errors import InputError


def lock(folder: Path) -> filelock.BaseFileLock:
    """Held until it is released or the process ends."""
    held = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        held.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it, or choose another output.") from None
    except OSError as error:
        raise unwritable(folder, error) from error
    return held


def unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"output: {folder} cannot be written: {error.strerror}.")
