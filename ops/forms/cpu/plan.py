"""Running a schedule on tensors, with one allocation for all that lies between its steps.

Every argument of every kernel is one of a few values: a constant, a count of rows or an address. A plan
computes a row of these for each tile, from which a native driver picks the arguments.
"""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ops.forms.cpu import driver
from ops.forms.cpu.schedule import Address, Count, Number, Schedule
from ops.forms.cpu.tiling import Tiling
from ops.forms.flow import Buffer, Index, Key, Size, Step
from ops.kernels.compiler import Kernel
from ops.kernels.memory import allocate
from ops.kernels.threads import run_together

_WORD = 8  # bytes


@dataclass(frozen=True)
class Workspace:
    """Computed buffers, their addresses, and the memory that holds them: on a GPU, a tensor each."""

    buffers: tuple[Buffer, ...] = ()
    addresses: tuple[int, ...] = ()
    memory: tuple[Tensor, ...] = ()
    # What the last call's plans left, by how many had run before. Fresh pages can double a large call's time.
    spares: dict[int, list[Tensor]] = field(default_factory=dict)


class Plan:
    """The kernels of `steps` for one dtype. They may read `inputs` and the buffers computed `earlier`.

    With `keep`, later plans may read all that this one computes. `sizes` gives the order in a tiling.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        inputs: Sequence[Key],
        outputs: Sequence[Buffer],
        earlier: Sequence[Buffer],
        sizes: Sequence[Size],
        dtype: torch.dtype,
        keep: bool,
    ) -> None:
        self._steps, self._inputs, self._outputs, self._dtype = steps, inputs, outputs, dtype
        written = [buffer for step in steps for buffer in step.outputs]
        schedule = Schedule(steps, written if keep else outputs, dtype)
        self._whole = [buffer for buffer in schedule.whole if buffer not in outputs]
        self._buffers, self._keep = (*earlier, *self._whole), keep

        def rows_and_bytes(keys: Sequence[Key]) -> tuple[np.ndarray, np.ndarray]:
            row_bytes = [_WORD if isinstance(key, Index) else key.width * dtype.itemsize for key in keys]
            return np.array([sizes.index(key.rows) for key in keys], np.int64), np.array(row_bytes, np.int64)

        stored = [*self._whole, *schedule.copies.values(), *schedule.transient]
        self._first_transient = len(stored) - len(schedule.transient)
        self._stored_sizes, self._stored_bytes = rows_and_bytes(stored)

        words = {word: None for stage in schedule.stages for call in stage for word in call}
        addresses = [word for word in words if isinstance(word, Address)]
        keys = [*stored, *inputs, *outputs, *earlier]
        self._keys = np.array([keys.index(each.key) for each in addresses], np.int64)
        self._sizes, row_bytes = rows_and_bytes([each.key for each in addresses])
        self._row_steps = row_bytes * [
            each.at_tile and each.key not in schedule.transient for each in addresses
        ]
        self._is_per_partition = np.array(
            [each.key in stored[len(self._whole) :] and not each.of_first_partition for each in addresses]
        )

        # Holding the kernels keeps their code loaded.
        self._fixed = [word for word in words if isinstance(word, int | Kernel)]
        self._constants = np.array([each if isinstance(each, int) else each.address for each in self._fixed])
        kinds = (Count.ROWS, Count.FIRST_ROW_OF_TILE, Count.ROWS_OF_TILE)
        counts = [Number(kind, size) for kind in kinds for size in sizes]
        columns = [*self._fixed, Number(Count.PARTITIONS), Number(Count.IS_FIRST_TILE), *counts, *addresses]
        place = {word: number for number, word in enumerate(columns)}
        self._row_length = len(place)
        if any(len(call) > driver.LONGEST_CALL for stage in schedule.stages for call in stage):
            raise ValueError(f"a step has too many operands: a kernel takes {driver.LONGEST_CALL} words")
        self._descriptions = [
            np.array([each for call in stage for each in (len(call), *map(place.get, call))], np.int64)
            for stage in schedule.stages
        ]
        self._stages = [
            (len(stage), description.ctypes.data)
            for stage, description in zip(schedule.stages, self._descriptions, strict=True)
        ]

    def run(
        self, inputs: Sequence[Tensor], tiling: Tiling, earlier: Workspace
    ) -> tuple[list[Tensor], Workspace]:
        """The outputs, and `earlier` joined by the buffers kept here. Shapes must have been checked."""
        inputs = [dense(tensor) for tensor in inputs]
        outputs = [
            allocate((tiling.sizes[each.rows], *each.row_shape), self._dtype) for each in self._outputs
        ]
        spare = earlier.spares.setdefault(len(earlier.memory), [])
        memory, starts, strides = self._allocate(tiling, spare)
        starts += [tensor.data_ptr() for tensor in inputs + outputs]
        values = self._values(tiling, np.array([*starts, *earlier.addresses], np.int64), strides)

        tiles, kernel, first = len(values) // tiling.partitions, driver.running(), values.ctypes.data
        parts = [
            (tiles, first + partition * tiles * self._row_length * _WORD, self._row_length)
            for partition in range(tiling.partitions)
        ]
        for stage in self._stages:
            if not run_together(kernel, [stage + part for part in parts]):
                raise bounds_error(self._steps, dict(zip(self._inputs, inputs, strict=True)), tiling.sizes)
        if not self._keep:
            spare[:] = [memory]
            return outputs, earlier
        addresses = (*earlier.addresses, *starts[: len(self._whole)])
        view = memory[:]  # lives as long as any workspace that reads it
        weakref.finalize(view, spare.__setitem__, slice(None), [memory])
        return outputs, Workspace(self._buffers, addresses, (*earlier.memory, view), earlier.spares)

    def _allocate(self, tiling: Tiling, spare: list[Tensor]) -> tuple[Tensor, list[int], np.ndarray]:
        """The memory, each stored buffer's address, and the bytes from one partition's part to the next's."""
        bounds, transient = tiling.bounds, slice(self._first_transient, None)
        rows = bounds[-1][self._stored_sizes]
        rows[transient] = (bounds[1:] - bounds[:-1]).max(axis=0)[self._stored_sizes[transient]]
        strides = rows * self._stored_bytes
        lengths = strides.copy()
        lengths[len(self._whole) :] *= tiling.partitions
        # An odd number of cache lines keeps buffers of equal size from competing for the same cache sets.
        lengths = (lengths + driver.ALIGNMENT - 1) & -driver.ALIGNMENT | driver.ALIGNMENT
        memory = _at_least(int(lengths.sum()), spare)
        return memory, (lengths.cumsum() - lengths + memory.data_ptr()).tolist(), strides

    def _values(self, tiling: Tiling, starts: np.ndarray, strides: np.ndarray) -> np.ndarray:
        """[tiles, row length]"""
        bounds, fixed = tiling.bounds, len(self._constants)
        tiles, sizes = len(bounds) - 1, bounds.shape[1]
        partition, turn = np.divmod(np.arange(tiles), tiles // tiling.partitions)
        values = np.empty((tiles, self._row_length), np.int64)
        values[:, :fixed] = self._constants
        values[:, fixed], values[:, fixed + 1] = tiling.partitions, turn == 0
        counts, addresses = values[:, fixed + 2 :], values[:, fixed + 2 + 3 * sizes :]
        counts[:, :sizes], counts[:, sizes : 2 * sizes] = bounds[-1], bounds[:-1]
        counts[:, 2 * sizes : 3 * sizes] = bounds[1:] - bounds[:-1]
        addresses[:] = starts[self._keys] + bounds[:-1, self._sizes] * self._row_steps
        if tiling.partitions > 1 and len(strides):
            addresses += partition[:, None] * (strides.take(self._keys, mode="clip") * self._is_per_partition)
        return values


def bounds_error(
    steps: Sequence[Step], inputs: Mapping[Key, Tensor], sizes: Mapping[Size, int]
) -> IndexError:
    """Why one of the `steps` has failed."""
    try:
        for step in steps:
            step.check_bounds(inputs, sizes)
    except IndexError as error:
        return error
    for key, tensor in inputs.items():
        if isinstance(key, Index) and key.sorted_into and (tensor.diff() < 0).any():
            return IndexError(f"{key} must be sorted")
    return IndexError("a computed index is out of bounds")


def _at_least(length: int, spare: list[Tensor]) -> Tensor:
    """Bytes, from `spare` if it has about that many. New ones leave room for the next call to grow."""
    with suppress(IndexError):  # popping is what keeps two threads from taking the same
        if length <= len(memory := spare.pop()) <= 2 * length:
            return memory
        del memory
    return allocate((length + length // 16,), torch.uint8)


def dense(tensor: Tensor) -> Tensor:
    """autograd's lazy zeros have no memory, and a negated view's memory holds the opposite values."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.resolve_neg().contiguous()
