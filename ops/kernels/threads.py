"""Running kernel calls side by side on torch's own OpenMP threads.

A pool of ours would have to share the cores with those threads, which spin for a while after each use.
"""

import array
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from ops.kernels.compiler import Kernel
from ops.kernels.writer import Writer

_HEADER = 5  # words: the next call to take, the number of calls, words per call, the kernel, any failure


_shares: ContextVar[int | None] = ContextVar("shares", default=None)


def available_threads() -> int:
    """How many shares work is divided into. One where torch has no runtime that we can reach."""
    return (_shares.get() or torch.get_num_threads()) if _fork() else 1


@contextmanager
def fixed_shares(count: int) -> Iterator[None]:
    """Divide work as for `count` threads, so that results stay the same if torch is set to fewer."""
    token = _shares.set(count)
    try:
        yield
    finally:
        _shares.reset(token)


def run_together(kernel: Kernel, calls: Sequence[Sequence[int]]) -> bool:
    """Call `kernel` with each list of arguments, side by side. Returns whether all returned zero."""
    if len(calls) == 1:
        return not kernel(*calls[0])
    fork = _fork()
    assert fork is not None
    words = array.array("q", (0, len(calls), len(calls[0]), kernel.address, 0))
    for call in calls:
        words.extend(call)
    worker = _worker()  # held, as another thread may replace it in the cache
    # Always the whole team: GNU's runtime ends the threads that a smaller one leaves out.
    fork(worker.address, words.buffer_info()[0], torch.get_num_threads(), 0)
    return not words[_HEADER - 1]


@functools.cache
def _fork() -> Callable[[int, int, int, int], None] | None:
    """`GOMP_parallel` of the runtime that torch links to. GNU's, LLVM's and Intel's all have it."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if function is not None:
        function.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
        function.restype = None
    return function


@functools.cache
def _worker() -> Kernel:
    """Takes calls until none is left, so the work is done however many threads the runtime grants."""
    writer = Writer()
    _, count, length, kernel = writer.argument(), writer.argument(), writer.argument(), writer.argument("ptr")
    with writer.loop(0, count):
        number = writer.value("atomicrmw add ptr %arguments, i64 1 monotonic")
        writer.fail_if(writer.integer("icmp sge", number, count), 0)
        start = writer.integer("add", writer.integer("mul", number, length), _HEADER)
        status = writer.value(f"call i64 {kernel}(ptr {writer.offset('i64', '%arguments', start)})")
        writer.value(
            f"atomicrmw or ptr {writer.offset('i64', '%arguments', _HEADER - 1)}, i64 {status} monotonic"
        )
    return Kernel(writer.source())
