"""Running kernel calls side by side on torch's own OpenMP threads.

A pool of ours would have to share the cores with those threads, which spin for a while after each use.
"""

import array
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from ops.kernels import openmp
from ops.kernels.compiler import Kernel
from ops.kernels.writer import Writer

_HEADER = 6  # words: those that `_worker` takes as arguments, and any failure

_partitions: ContextVar[int | None] = ContextVar("partitions", default=None)


def available_threads() -> int:
    """How many partitions work is divided into. One where torch has no runtime that we can reach."""
    return (_partitions.get() or torch.get_num_threads()) if openmp.RUNTIME else 1


@contextmanager
def fixed_partitions(count: int) -> Iterator[None]:
    """Divide work as for `count` threads, so that results stay the same if torch is set to fewer."""
    token = _partitions.set(count)
    try:
        yield
    finally:
        _partitions.reset(token)


def run_together(kernel: Kernel, calls: Sequence[Sequence[int]]) -> bool:
    """Call `kernel` with each list of arguments, side by side. Returns whether all returned zero."""
    if len(calls) == 1:
        return not kernel(*calls[0])
    runtime, threads = openmp.RUNTIME, torch.get_num_threads()
    assert runtime is not None
    header = (len(calls), 1 + len(calls[0]), threads, runtime.thread_number, kernel.address, 0)
    words = array.array("q", header)
    for call in calls:
        words.append(0)  # becomes one when a thread takes the call
        words.extend(call)
    worker = _worker(runtime.ignored)  # held, as another thread may replace it in the cache
    runtime.run(worker.address, words.buffer_info()[0])
    return not words[_HEADER - 1]


@functools.cache
def _worker(ignored: int) -> Kernel:
    """Takes calls until none is left, so the work is done however many threads the runtime grants.

    A thread begins with its own run of calls, whose data the last stage left in its cache. Then it helps the
    others, from the far end of theirs.
    """
    writer = Writer()
    count, length, threads = (writer.argument() for _ in range(3))
    thread_number, kernel = writer.argument("ptr"), writer.argument("ptr")
    thread = writer.value(f"zext i32 {writer.value(f'call i32 {thread_number}()')} to i64")
    first, stop = (
        writer.integer("udiv", writer.integer("mul", writer.integer("add", thread, each), count), threads)
        for each in (0, 1)
    )
    with writer.loop(0, count) as turn:
        own = writer.integer("add", first, turn)
        other = writer.integer("sub", writer.integer("add", stop, count), writer.integer("add", turn, 1))
        number = writer.value(f"select i1 {writer.integer('icmp slt', own, stop)}, i64 {own}, i64 {other}")
        start = writer.integer("mul", writer.integer("urem", number, count), length)
        call = writer.offset("i64", "%arguments", writer.integer("add", start, _HEADER))
        was_taken = writer.value(f"atomicrmw xchg ptr {call}, i64 1 monotonic")
        with writer.loop(was_taken, 1):  # once or not at all
            status = writer.value(f"call i64 {kernel}(ptr {writer.offset('i64', call, 1)})")
            failure = writer.offset("i64", "%arguments", _HEADER - 1)
            writer.value(f"atomicrmw or ptr {failure}, i64 {status} monotonic")
    return Kernel(writer.source(ignored))
