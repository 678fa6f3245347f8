"""Compiled kernels on disk.

An entry is machine code that will be run, so it is used only if it lies in a folder that nobody else
can write to, and if its checksum shows that it is whole and belongs to its key.
"""

import hashlib
import os
import stat
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import platformdirs

from ops.kernels.compiling import compiling

FOLDER_VARIABLE = "OPS_CACHE_DIR"
_DIGEST_BYTES = 32


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, made by `build` if they are absent or damaged."""
    name = hashlib.sha256(key.encode()).hexdigest()
    try:
        path = _private_folder() / f"{name}.kernel"
        stored = _read(path)
    except OSError as error:
        _warn(error)
        with compiling():
            return build()
    if stored is not None:
        return stored
    with compiling():
        code = build()
        try:
            _write(path, code)
        except OSError as error:
            _warn(error)
    return code


def _private_folder() -> Path:
    folder = Path(
        os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_path("forcefield-kit") / "kernels"
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(folder.stat()):
        raise PermissionError(f"other users can write to {folder}")
    return folder


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):  # Windows guards the user's cache folder by access lists
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(_DIGEST_BYTES), file.read()
    except FileNotFoundError:
        return None
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    descriptor, scratch = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_checksum(path, code) + code)
        Path(scratch).replace(path)
    finally:
        Path(scratch).unlink(missing_ok=True)


def _warn(error: OSError) -> None:
    # Python shows a warning once per text, so the text leaves out the entry's name.
    warnings.warn(
        f"kernels are compiled anew in each process, as their cache is unusable ({error.strerror or error}). "
        f"Set {FOLDER_VARIABLE} to a folder that only you can write to.",
        RuntimeWarning,
        stacklevel=1,
    )
