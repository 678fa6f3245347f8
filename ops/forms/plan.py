"""Running a list of steps in one native call, with one allocation for all that lies between them.

Every argument of every kernel is one of a few values: a size, an address or a constant. A plan knows
which, so a call fills all argument lists with a single gather.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ops.forms.flow import Buffer, Index, Size, Step
from ops.kernels.compiler import Kernel
from ops.kernels.writer import Lanes, Writer

_ALIGNMENT = 64  # bytes: a cache line, and the widest vector
_SCRATCH = Buffer(0, ())

_Word = Size | Buffer | Index | Kernel  # a size stands for its value; the others, for their address


@dataclass(frozen=True)
class Workspace:
    """Buffers that have been computed, their addresses, and the memory that holds them."""

    buffers: tuple[Buffer, ...] = ()
    addresses: tuple[int, ...] = ()
    memory: tuple[Tensor, ...] = ()


class Plan:
    """The kernels of `steps` for one dtype. They may read `inputs` and the buffers computed `earlier`."""

    def __init__(
        self,
        steps: Sequence[Step],
        inputs: Sequence[Buffer | Index],
        outputs: Sequence[Buffer],
        earlier: Sequence[Buffer],
        dtype: torch.dtype,
    ) -> None:
        self._inputs, self._outputs, self._dtype = inputs, outputs, dtype
        written = list(dict.fromkeys(buffer for step in steps for buffer in step.outputs))
        between = [buffer for buffer in written if buffer not in outputs]
        self._buffers = (*earlier, *between)
        self._scratch_bytes = max((step.scratch for step in steps), default=0) * dtype.itemsize
        self._between = [(buffer.rows, buffer.width * dtype.itemsize) for buffer in between]

        calls = _calls(steps, dtype)
        self._steps = [step for step, _ in calls]
        words: list[_Word] = [word for _, call in calls for word in (len(call), *call)]
        # Holding the kernels keeps their code loaded.
        self._fixed = {word: None for word in words if isinstance(word, int | Kernel)}
        self._constants = [word if isinstance(word, int) else word.address for word in self._fixed]
        self._sizes = list({word: None for word in words if isinstance(word, str)})
        values = [*self._fixed, *self._sizes, *inputs, *outputs, _SCRATCH, *self._buffers]
        place = {value: number for number, value in enumerate(values)}
        self._places = np.array([place[word] for word in words], dtype=np.intp)

    def run(
        self, inputs: Sequence[Tensor], sizes: Mapping[Size, int], earlier: Workspace
    ) -> tuple[list[Tensor], Workspace]:
        """The outputs, and `earlier` joined by the buffers computed here. Shapes must have been checked."""
        offsets, end = [], self._scratch_bytes
        for rows, row_bytes in self._between:
            offsets.append(end + -end % _ALIGNMENT)
            end = offsets[-1] + sizes[rows] * row_bytes
        memory = torch.empty(end, dtype=torch.uint8, device="cpu")
        base = memory.data_ptr()
        addresses = (*earlier.addresses, *[base + offset for offset in offsets])
        inputs = [_dense(tensor) for tensor in inputs]
        outputs = [
            torch.empty(sizes[buffer.rows], *buffer.row_shape, dtype=self._dtype, device="cpu")
            for buffer in self._outputs
        ]
        pointers = [tensor.data_ptr() for tensor in inputs + outputs]
        values = [*self._constants, *map(sizes.__getitem__, self._sizes), *pointers, base, *addresses]
        words = np.array(values, dtype=np.int64)[self._places]
        if failed := _driver()(len(self._steps), words.ctypes.data):
            step, tensors = self._steps[failed - 1], dict(zip(self._inputs, inputs, strict=True))
            step.check_bounds([tensors[index] for index in step.indices], sizes)
            raise IndexError("an index was out of bounds, and has changed since")
        return outputs, Workspace(self._buffers, addresses, (*earlier.memory, memory))


def _dense(tensor: Tensor) -> Tensor:
    """autograd's lazy zeros have no memory, and a negated view's memory holds the opposite values."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    return tensor.resolve_neg().contiguous()


def _calls(steps: Sequence[Step], dtype: torch.dtype) -> list[tuple[Step, list[_Word]]]:
    """Each kernel, followed by its arguments."""
    calls: list[tuple[Step, list[_Word]]] = []
    started: set[Buffer] = set()
    for step in steps:
        fresh = [buffer for buffer in step.outputs if buffer not in started]
        started.update(fresh)
        overwrite = tuple(
            fresh.count(each) == 1 and step.can_overwrite(at) for at, each in enumerate(step.outputs)
        )
        for buffer, is_set in zip(step.outputs, overwrite, strict=True):
            if buffer in fresh and not is_set:
                calls.append((step, [_zeroing(dtype), buffer, buffer.rows, buffer.width]))
        operands = [word for buffer in step.inputs + step.outputs for word in (buffer, buffer.rows)]
        calls.append((step, [step.kernel(dtype, overwrite), step.items, *operands, *step.indices, _SCRATCH]))
    return calls


@functools.cache
def _driver() -> Kernel:
    """Takes a count of calls and their words: for each, its length, its kernel and its arguments.

    Returns the number, from one, of the first call that fails.
    """
    writer = Writer()
    count, cursor = writer.argument(), writer.variable("ptr")
    writer.statement(f"store ptr {writer.argument('ptr')}, ptr {cursor}")
    with writer.loop(1, writer.integer("add", count, 1)) as number:
        call = writer.value(f"load ptr, ptr {cursor}")
        length, words = writer.value(f"load i64, ptr {call}"), writer.offset("i64", call, 1)
        kernel = writer.value(f"load ptr, ptr {words}")
        status = writer.value(f"call i64 {kernel}(ptr {writer.offset('i64', words, 1)})")
        writer.fail_if(writer.integer("icmp ne", status, 0), number)
        writer.statement(f"store ptr {writer.offset('i64', words, length)}, ptr {cursor}")
    return Kernel(writer.source())


@functools.cache
def _zeroing(dtype: torch.dtype) -> Kernel:
    """Takes an address, a row count and a row's width."""
    writer, block = Writer(), _ALIGNMENT // dtype.itemsize
    address, count = writer.argument("ptr"), writer.integer("mul", writer.argument(), writer.argument())
    whole = writer.integer("and", count, -block)
    for start, stop, lanes in ((0, whole, Lanes(dtype, block)), (whole, count, Lanes(dtype))):
        with writer.loop(start, stop, lanes.count) as at:
            writer.store(lanes, lanes.constant(0), writer.offset(lanes.element, address, at))
    return Kernel(writer.source())
