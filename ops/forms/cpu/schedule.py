"""Ordering steps so that threads can share them, a tile at a time.

The rows of every size are cut into the same number of tiles, and consecutive tiles form a partition. Within a
stage, a thread takes each tile of a partition through all steps while the tile is in its cache. A new stage
begins where a step needs the results of other tiles. A step that adds to rows of other tiles adds to its
partition's own copy, and the copies are summed in a fixed order, so equal partitions give equal bits.
"""

import enum
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ops.forms.cpu import driver
from ops.forms.flow import Buffer, Key, Size, Step
from ops.kernels.compiler import Kernel


class Count(enum.Enum):
    """A number that depends on the call or the tile."""

    ROWS = enum.auto()
    FIRST_ROW_OF_TILE = enum.auto()
    ROWS_OF_TILE = enum.auto()
    PARTITIONS = enum.auto()
    IS_FIRST_TILE = enum.auto()  # of its partition


class Number(NamedTuple):
    kind: Count
    size: Size = 1


class Address(NamedTuple):
    """Of the first row of `key`, or of the tile's first row. Each partition may have a `key` of its own."""

    key: Key
    at_tile: bool
    of_first_partition: bool = False


Word = int | Kernel | Number | Address
Call = list[Word]  # a kernel and its arguments


class Schedule:
    """The calls of each stage, and how the buffers that they write must be stored.

    The buffers in `lasting` must be whole after the last stage.
    """

    def __init__(self, steps: Sequence[Step], lasting: Sequence[Buffer], dtype: torch.dtype) -> None:
        self._dtype = dtype
        self.copies = {
            buffer: buffer.like()
            for step in steps
            for at, buffer in enumerate(step.outputs, start=len(step.inputs))
            if not step.stays_in_tile(at)
        }
        stage_of, complete = self._stages(steps)
        used_in: dict[Key, set[int]] = defaultdict(set)
        for step, stage in stage_of.items():
            for key in step.inputs + step.indices + tuple(self._targets(step)):
                used_in[key].add(stage)
        # Those that no other stage sees need room for one tile per partition.
        self.transient = [
            buffer
            for buffer, stage in complete.items()
            if used_in[buffer] == {stage} and buffer not in lasting
        ]
        self.whole = [buffer for buffer in complete if buffer not in self.transient]

        self.stages: list[list[Call]] = [[] for _ in range(1 + max(complete.values(), default=-1))]
        for buffer in self.copies:
            self.stages[complete[buffer]].append(self._merging(buffer))
        self._started: set[Buffer] = set()
        for step in sorted(steps, key=stage_of.__getitem__):
            self.stages[stage_of[step]] += self._calls(step)

    def _stages(self, steps: Sequence[Step]) -> tuple[dict[Step, int], dict[Buffer, int]]:
        """The earliest stage for each step, and the stage in which each buffer's tiles become complete."""
        stage_of: dict[Step, int] = {}
        complete: dict[Buffer, int] = {}
        for step in steps:
            waits = [(key, not step.stays_in_tile(at)) for at, key in enumerate(step.inputs)]
            reads = [*waits, *((key, False) for key in step.indices)]
            stage = max((complete[key] + wait for key, wait in reads if key in complete), default=0)
            stage_of[step] = stage
            for buffer in step.outputs:
                complete[buffer] = max(complete.get(buffer, 0), stage + (buffer in self.copies))
        return stage_of, complete

    def _targets(self, step: Step) -> list[Buffer]:
        return [self.copies.get(buffer, buffer) for buffer in step.outputs]

    def _calls(self, step: Step) -> list[Call]:
        targets, calls = self._targets(step), []
        fresh = [buffer for buffer in targets if buffer not in self._started]
        self._started.update(fresh)
        overwrite = tuple(
            target is output and fresh.count(target) == 1 and step.can_overwrite(at)
            for at, (target, output) in enumerate(zip(targets, step.outputs, strict=True))
        )
        for target, output, is_set in zip(targets, step.outputs, overwrite, strict=True):
            if target in fresh and not is_set:
                calls.append(self._zeroing(target, is_copy=target is not output))
        call: Call = [step.kernel(self._dtype, overwrite), Number(Count.ROWS_OF_TILE, step.items)]
        for at, buffer in enumerate([*step.inputs, *targets]):
            call += _window(buffer, step.stays_in_tile(at))
        return [*calls, call + [Address(index, at_tile=True) for index in step.indices]]

    def _zeroing(self, buffer: Buffer, is_copy: bool) -> Call:
        address, _, rows = _window(buffer, at_tile=not is_copy)
        wanted = Number(Count.IS_FIRST_TILE) if is_copy else 1
        return [driver.zeroing(self._dtype), address, rows, buffer.width, wanted]

    def _merging(self, buffer: Buffer) -> Call:
        copies = Address(self.copies[buffer], at_tile=False, of_first_partition=True)
        shape: list[Word] = [Number(Count.ROWS, buffer.rows), buffer.width]
        return [driver.merging(self._dtype), *_window(buffer, True), copies, Number(Count.PARTITIONS), *shape]


def _window(buffer: Buffer, at_tile: bool) -> list[Word]:
    """An address, the number of the row that lies there, and a count of rows."""
    if not at_tile:
        return [Address(buffer, at_tile), 0, Number(Count.ROWS, buffer.rows)]
    rows = (Number(kind, buffer.rows) for kind in (Count.FIRST_ROW_OF_TILE, Count.ROWS_OF_TILE))
    return [Address(buffer, at_tile), *rows]
