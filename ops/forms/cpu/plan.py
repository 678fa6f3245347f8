"""Running a schedule through the native runtime, with one allocation for all that lies between its steps."""

import array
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
        self.placing, self.running, *self._kernels = map(loaded, (PLACING, RUNNING, *tables.recipes))
        self.slots = array.array("q", [0] * 2 * len(tables.slots))
        for recipe, kernel in zip(tables.recipes, self._kernels, strict=True):
            self.slots[tables.slots[recipe]] = kernel.address
        self.stages = [(count, table.buffer_info()[0]) for count, table in tables.stages]

    def run(
        self, inputs: Sequence[Tensor], tiling: Tiling, earlier: Workspace
    ) -> tuple[list[Tensor], Workspace]:
        """The outputs, and `earlier` joined by the buffers kept here. Shapes must have been checked."""
        inputs, sizes = (
            [dense(tensor) for tensor in inputs],
            dict(zip(tiling.sizes, tiling.counts, strict=True)),
        )
        outputs = [allocate((sizes[each.rows], *each.row_shape), self._dtype) for each in self.outputs]
        workspace = Run(self, [tensor.data_ptr() for tensor in inputs + outputs], tiling, earlier)()
        if workspace is None:
            raise bounds_error(self._steps, dict(zip(self._inputs, inputs, strict=True)), sizes)
        return outputs, workspace

    def keeping(
        self, earlier: Workspace, slots: Sequence[int], memory: Tensor, spare: list[Tensor]
    ) -> Workspace:
        """What later plans get after a run. Its `memory` returns to `spare` once nothing reads it."""
        if not self._keep:
            spare[:] = [memory]
            return earlier
        kept = (*earlier.addresses, *(slots[each] for each in self._whole))
        view = memory[:]  # lives as long as any workspace that reads it
        weakref.finalize(view, spare.__setitem__, slice(None), [memory])
        return Workspace(self._buffers, kept, (*earlier.memory, view), earlier.spares)


class Run:
    """A plan's calls on the `addresses` of its inputs and outputs, for one thread to make.

    They can be made again, also after the `tiling` has changed in place.
    """

    def __init__(self, plan: Plan, addresses: Sequence[int], tiling: Tiling, earlier: Workspace) -> None:
        self._plan, self.tiling, self._earlier, self._slots = plan, tiling, earlier, plan.slots[:]
        stored, given = len(plan.tables.stored), array.array("q", (*addresses, *earlier.addresses))
        self._slots[stored : stored + len(given)] = given
        first, count = self._slots.buffer_info()  # the second half holds the strides
        arrays = tiling.bounds.buffer_info()[0], tiling.counts.buffer_info()[0], first, first + 4 * count
        common = (len(tiling.counts), tiling.tiles, tiling.partitions, *arrays)
        self._placing = (*common, stored, plan.tables.storage.buffer_info()[0])
        self._stages = [
            [(*common, *stage, each) for each in range(tiling.partitions)] for stage in plan.stages
        ]
        self._spare = earlier.spares.setdefault(len(earlier.memory), [])

    def __call__(self, exchange: Callable[[np.ndarray], None] | None = None) -> Workspace | None:
        """None if an index is out of bounds."""
        plan, slots, memory = self._plan, self._slots, _taken(self._spare)
        length = plan.placing(*self._placing, memory.data_ptr())
        if not length <= memory.nbytes <= 2 * length:
            del memory
            memory = allocate((length + length // 16,), torch.uint8)  # with room for the next call to grow
            plan.placing(*self._placing, memory.data_ptr())
        for stage, calls in enumerate(self._stages):
            if not run_together(plan.running, calls):
                return None
            for key in plan.schedule.shared[stage] if exchange else ():
                slot = plan.tables.slots[key]
                rows = memory[slots[slot] - memory.data_ptr() :][: slots[len(slots) // 2 + slot]]
                exchange(rows.view(self.tiling.dtype).view(-1, key.width).numpy())  # type: ignore[misc]
        return plan.keeping(self._earlier, slots, memory, self._spare)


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
