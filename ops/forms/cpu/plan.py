"""Running a schedule through the native runtime, with one allocation for all that lies between its steps."""

import array
import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ops.forms.cpu import driver
from ops.forms.cpu.driver import Storage
from ops.forms.cpu.schedule import Schedule
from ops.forms.cpu.tables import Tables
from ops.forms.cpu.tiling import Tiling
from ops.forms.flow import Buffer, Index, Key, Size, Step
from ops.kernels.compiler import Recipe, loaded
from ops.kernels.memory import allocate
from ops.kernels.threads import run_together

PLACING, RUNNING = Recipe(driver.placing), Recipe(driver.running)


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
        recompute: bool = False,
    ) -> None:
        self._steps, self._inputs, self.outputs, self._dtype, self._keep = steps, inputs, outputs, dtype, keep
        written = [buffer for step in steps for buffer in step.outputs]
        self.schedule = Schedule(steps, written if keep else outputs, dtype, recompute)
        self.tables = tables = Tables(self.schedule, [*inputs, *outputs, *earlier], sizes, dtype)
        whole = [buffer for buffer, storage in tables.stored.items() if storage < Storage.COPY]
        self._buffers, self._whole = (*earlier, *whole), [tables.slots[each] for each in whole]
        # Holding the kernels keeps their code loaded.
        self._place, self._run, *self._kernels = map(loaded, (PLACING, RUNNING, *tables.recipes))
        self._slots = array.array("q", [0] * 2 * len(tables.slots))
        for recipe, kernel in zip(tables.recipes, self._kernels, strict=True):
            self._slots[tables.slots[recipe]] = kernel.address
        self._given = struct.Struct(f"{len(inputs) + len(outputs) + len(earlier)}q")
        self._storage = len(tables.stored), tables.storage.buffer_info()[0]
        self._stages = [(count, table.buffer_info()[0]) for count, table in tables.stages]

    def run(
        self, inputs: Sequence[Tensor], tiling: Tiling, earlier: Workspace
    ) -> tuple[list[Tensor], Workspace]:
        """The outputs, and `earlier` joined by the buffers kept here. Shapes must have been checked."""
        inputs, sizes = (
            [dense(tensor) for tensor in inputs],
            dict(zip(tiling.sizes, tiling.counts, strict=True)),
        )
        outputs = [allocate((sizes[each.rows], *each.row_shape), self._dtype) for each in self.outputs]
        workspace = self.run_at([tensor.data_ptr() for tensor in inputs + outputs], tiling, earlier)
        if workspace is None:
            raise bounds_error(self._steps, dict(zip(self._inputs, inputs, strict=True)), sizes)
        return outputs, workspace

    def run_at(
        self,
        addresses: list[int],
        tiling: Tiling,
        earlier: Workspace,
        exchange: Callable[[np.ndarray], None] | None = None,
    ) -> Workspace | None:
        """The same on the addresses of the inputs and the outputs. None if an index is out of bounds."""
        slots = self._slots[:]
        self._given.pack_into(slots, 8 * self._storage[0], *addresses, *earlier.addresses)
        first, count = slots.buffer_info()  # the second half holds the strides
        arrays = tiling.bounds.buffer_info()[0], tiling.counts.buffer_info()[0], first, first + 4 * count
        common = (len(tiling.counts), tiling.tiles, tiling.partitions, *arrays)
        spare = earlier.spares.setdefault(len(earlier.memory), [])
        memory = _taken(spare)
        length = self._place(*common, *self._storage, memory.data_ptr())
        if not length <= memory.nbytes <= 2 * length:
            del memory
            memory = allocate((length + length // 16,), torch.uint8)  # with room for the next call to grow
            self._place(*common, *self._storage, memory.data_ptr())
        for stage, shared in zip(self._stages, self.schedule.shared, strict=True):
            if not run_together(self._run, [(*common, *stage, each) for each in range(tiling.partitions)]):
                return None
            for key in shared if exchange else ():
                slot = self.tables.slots[key]
                rows = memory[slots[slot] - memory.data_ptr() :][: slots[count // 2 + slot]]
                exchange(rows.view(self._dtype).view(-1, key.width).numpy())  # type: ignore[misc]
        if not self._keep:
            spare[:] = [memory]
            return earlier
        kept = (*earlier.addresses, *(slots[each] for each in self._whole))
        view = memory[:]  # lives as long as any workspace that reads it
        weakref.finalize(view, spare.__setitem__, slice(None), [memory])
        return Workspace(self._buffers, kept, (*earlier.memory, view), earlier.spares)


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


def _taken(spare: list[Tensor]) -> Tensor:
    try:
        return spare.pop()  # which keeps two threads from taking the same
    except IndexError:
        return torch.empty(0, dtype=torch.uint8, device="cpu")


def dense(tensor: Tensor) -> Tensor:
    """autograd's lazy zeros have no memory, and a negated view's memory holds the opposite values."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.resolve_neg().contiguous()
