"""Running steps on a GPU, one launch after another, each over all of its items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ops.core import bounds
from ops.forms.cpu.plan import Workspace, bounds_error, dense
from ops.forms.flow import Buffer, Key, Launch, Size, Step


@dataclass(frozen=True)
class Placement:
    """What a tiling is to the CPU."""

    sizes: Mapping[Size, int]
    dtype: torch.dtype
    device: torch.device


class DevicePlan:
    """With `keep`, later plans may read all that this one computes. Otherwise each buffer is freed early."""

    def __init__(
        self, steps: Sequence[Step], inputs: Sequence[Key], outputs: Sequence[Buffer], keep: bool
    ) -> None:
        self._steps, self._inputs, self._outputs, self._keep = steps, inputs, outputs, keep
        self._overwrite: dict[Step, tuple[bool, ...]] = {}
        written: dict[Buffer, None] = {}
        for step in steps:
            self._overwrite[step] = tuple(
                each not in written and step.outputs.count(each) == 1 and step.can_overwrite(at)
                for at, each in enumerate(step.outputs)
            )
            written |= dict.fromkeys(step.outputs)
        self._between = [each for each in written if each not in outputs]
        last_use = {key: step for step in steps for key in (*step.inputs, *step.indices, *step.outputs)}
        self._spent = {
            step: [each for each in self._between if last_use[each] is step and not keep] for step in steps
        }

    def run(
        self, inputs: Sequence[Tensor], place: Placement, earlier: Workspace
    ) -> tuple[list[Tensor], Workspace]:
        """The outputs, and `earlier` joined by the buffers kept here. Shapes must have been checked."""
        if torch.is_autocast_enabled(place.device.type):
            with torch.autocast(place.device.type, enabled=False):
                return self.run(inputs, place, earlier)
        given = dict(zip(self._inputs, map(dense, inputs), strict=True))
        tensors = given | dict(zip(earlier.buffers, earlier.memory, strict=True))
        deferred = bounds.deferring(place.device)
        flag = bounds.new_flag(place.device) if deferred is None else deferred
        for step in self._steps:
            items, overwrite = place.sizes[step.items], self._overwrite[step]
            for buffer, is_set in zip(step.outputs, overwrite, strict=True):
                if buffer not in tensors:
                    shape = (place.sizes[buffer.rows], *buffer.row_shape)
                    make = torch.empty if is_set else torch.zeros
                    tensors[buffer] = make(shape, dtype=place.dtype, device=place.device)
            if items:
                read, written, indices = (
                    [tensors[key] for key in keys] for keys in (step.inputs, step.outputs, step.indices)
                )
                step.launch(Launch(items, read, written, indices, overwrite, flag))
            for buffer in self._spent[step]:
                del tensors[buffer]
        if deferred is None and flag:
            raise bounds_error(self._steps, given, place.sizes)
        outputs = [tensors[each] for each in self._outputs]
        if not self._keep:
            return outputs, earlier
        kept = (*earlier.buffers, *self._between)
        return outputs, Workspace(kept, memory=tuple(tensors[each] for each in kept))
