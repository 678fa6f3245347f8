"""Writing a file so that it appears whole or not at all, and leaves nothing else behind."""

import errno
import glob
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from forcefield.errors import InputError

_TAG_LENGTH = 12
_NO_FLOCK = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path of the same name. It takes the place of `path` only if the block succeeds.

    A symbolic link is written through, and a file keeps its mode.
    """
    target = real_path(path)
    if path.exists() and not path.is_file():  # a pipe or a device must stay one
        yield path
        return
    remove_scratch_of(path)
    folder = target.with_name(f".{uuid.uuid4().hex[:_TAG_LENGTH]}.{target.name}")
    scratch = folder / "new" / path.name
    with cleaning_up_on_sigterm():
        try:
            folder.mkdir(mode=0o700)
            with acquired_lock(folder):
                scratch.parent.mkdir()
                yield scratch
                _sync(scratch, os.O_RDWR)
                with suppress(OSError):  # there may be no earlier file, or no modes on this file system
                    shutil.copymode(target, scratch)
                scratch.replace(target)
                with suppress(OSError):  # makes the renaming outlast a power cut, where the system can
                    _sync(target.parent, os.O_RDONLY)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`replacing` for a file that the user has named. Its folder is made, and a failure names the file."""
    if real_path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    try:
        real_path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            yield scratch
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")  # a file's name may be no text at all


def real_path(path: Path) -> Path:
    """With no link and no `..`, whether or not it exists."""
    return Path(os.path.realpath(path))  # Path.resolve raises RuntimeError on a loop of links


def remove_scratch_of(path: Path) -> None:
    """Delete what writers of `path` left when they were killed. One that is at work holds its lock."""
    target = real_path(path)
    for scratch in target.parent.glob(f".{'[0-9a-f]' * _TAG_LENGTH}.{glob.escape(target.name)}"):
        with suppress(OSError):
            if scratch.is_file():
                scratch.unlink()
            elif (scratch / "new").exists():  # before that, its writer may be about to take the lock
                with acquired_lock(scratch):
                    pass
                shutil.rmtree(scratch)


def acquired_lock(folder: Path) -> filelock.AcquireReturnProxy:
    """Released at the end of a `with` block. Raises `filelock.Timeout` if another holds it.

    Without flock it is a marker file, which a later process on the same machine can tell to be stale.
    """
    try:
        # filelock's own fallback knows ENOSYS only, and takes an unlocked .lock for a marker that is held.
        return filelock.FileLock(folder / ".lock", timeout=0, fallback_to_soft=False).acquire()
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    return filelock.SoftFileLock(folder / ".lock.marker", timeout=0).acquire()


@contextmanager
def cleaning_up_on_sigterm() -> Iterator[None]:
    """SIGTERM still ends the process, but only after the `finally` clauses within the block have run."""

    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # it often comes twice, from a scheduler and from a launcher
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        if signal.signal(signal.SIGTERM, signal.SIG_DFL) == signal.SIG_IGN:
            signal.raise_signal(signal.SIGTERM)


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
