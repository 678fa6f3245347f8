"""How many threads a run uses.

A step has dozens of points where the threads wait for each other. If another program takes one of their
cores, each wait lasts a time slice, and one thread alone is many times as fast as two.
"""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import torch

from ops.kernels.threads import fixed_partitions

logger = logging.getLogger(__name__)

_MOST_THREADS = 8  # a batch of the usual size has no work for more
_WINDOW = 0.5  # seconds over which waiting is measured
_MOST_WAITING = 0.3  # threads that may, on average, be without a core
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0  # seconds before all threads are tried again


@contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class ThreadLimiter(ExitStack):
    """Within its block, work is divided as for `count` threads, however many of them are running."""

    def __init__(self, count: int | None) -> None:
        super().__init__()
        allotted = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._count = count or min(torch.get_num_threads(), allotted, _MOST_THREADS)  # obeys OMP_NUM_THREADS
        self.most_running = min(self._count, allotted)
        self._pause, self._retry_at, self._has_warned = _FIRST_PAUSE, math.inf, False

    def __enter__(self) -> Self:
        self.callback(torch.set_num_threads, torch.get_num_threads())
        self.enter_context(fixed_partitions(self._count))
        self._begin_window(self.most_running)
        return self

    def adapt(self) -> None:
        """Call this between steps. It uses fewer threads while other programs compete for the cores."""
        now, running = time.monotonic(), torch.get_num_threads()
        if now > self._retry_at:
            self._retry_at = math.inf
            self._begin_window(self.most_running)
        elif running > 1 and now > self._since + _WINDOW:
            waiting = (_waiting_seconds() - self._waited) / (now - self._since)
            if waiting >= _MOST_WAITING:
                running = max(running - math.ceil(waiting), 1)
                self._put_off_retry(now)
            elif running == self.most_running:
                self._pause = _FIRST_PAUSE
            self._begin_window(running)

    def _put_off_retry(self, now: float) -> None:
        if self._pause > 4 * _FIRST_PAUSE and not self._has_warned:
            self._has_warned = True
            logger.warning("Other programs are using the cores, so training uses fewer while that lasts.")
        self._retry_at, self._pause = now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)

    def _begin_window(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self._since, self._waited = time.monotonic(), _waiting_seconds()


def _waiting_seconds() -> float:
    """How long this process's threads have been ready to run without a core. Only Linux tells."""
    total = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has just ended
            total += int(path.read_text().split()[1])
    return total / 1e9
