"""One compilation at a time, and a clock that stands still meanwhile."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOCK = threading.RLock()  # LLVM's context and Triton's passes are shared by all threads
_seconds = 0.0

if hasattr(os, "register_at_fork"):  # a child has no thread that would finish a compilation
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


@contextmanager
def compiling() -> Iterator[None]:
    """For work that a warm cache spares."""
    global _seconds
    with LOCK:
        before, began = _seconds, time.monotonic()
        try:
            yield
        finally:
            _seconds = before + time.monotonic() - began  # blocks within this one count once


def compiling_seconds() -> float:
    """How long this process has compiled so far."""
    return _seconds


def clock() -> float:
    """`time.monotonic`, less `compiling_seconds`."""
    return time.monotonic() - _seconds
