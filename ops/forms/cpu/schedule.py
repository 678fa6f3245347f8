"""Ordering steps so that threads can share them, a tile at a time.

The rows of every size are cut into the same number of tiles, and consecutive tiles form a partition. Within a
stage, a thread takes each tile of a partition through all steps while the tile is in its cache. A new stage
begins where a step needs the results of other tiles. A step that adds to rows of other tiles adds to its
partition's own copy, and the copies are summed in a fixed order, so equal partitions give equal bits.
"""

import enum
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from ops.forms.cpu import driver
from ops.forms.cpu.driver import Storage
from ops.forms.flow import Buffer, Key, Size, Step
from ops.kernels.compiler import Recipe


class Count(enum.Enum):
    """A number that depends on the call or the tile."""

    REACH = enum.auto()  # all rows, with any ghosts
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


Word = int | Recipe | Number | Address
Call = list[Word]  # a kernel and its arguments


class Schedule:
    """The calls of each stage, and how the buffers that they write must be stored.

    The buffers in `lasting` must be whole after the last stage. To save memory, a stage may `recompute` for
    its own tile what an earlier one had.
    """

    def __init__(
        self, steps: Sequence[Step], lasting: Sequence[Buffer], dtype: torch.dtype, recompute: bool = False
    ) -> None:
        self._dtype = dtype
        self.copies = {
            buffer: buffer.like()
            for step in steps
            for at, buffer in enumerate(step.outputs, start=len(step.inputs))
            if not step.stays_in_tile(at)
        }
        stage_of, complete = self._stages(steps)
        read_across = (
            key for step in steps for at, key in enumerate(step.inputs) if not step.stays_in_tile(at)
        )
        shared = [key for key in dict.fromkeys(read_across) if key in complete]
        repeated = self._repeatable(steps, stage_of, lasting, shared) if recompute else set()
        count = 1 + max(complete.values(), default=-1)
        by_stage = [_needed(steps, stage_of, stage, repeated) for stage in range(count)]
        # After each stage: those that other tiles will read, and the copies that they have added to.
        self.shared = [[key for key in shared if complete[key] == stage] for stage in range(count)]
        self.scattered = [
            [copy for key, copy in self.copies.items() if complete[key] == stage + 1]
            for stage in range(count)
        ]

        used_in: dict[Key, set[int]] = defaultdict(set)
        for stage, own in enumerate(by_stage):
            for key in (key for step in own for key in (*step.inputs, *step.indices, *self._targets(step))):
                used_in[key].add(stage)
        self.storage = dict.fromkeys(self.copies.values(), Storage.COPY)
        for buffer, stage in complete.items():
            is_transient = buffer in repeated or (used_in[buffer] == {stage} and buffer not in lasting)
            whole = Storage.WITH_GHOSTS if buffer in shared else Storage.OWN
            self.storage[buffer] = Storage.TILE if is_transient else whole

        self.stages: list[list[Call]] = [[] for _ in range(count)]
        for buffer in self.copies:
            self.stages[complete[buffer]].append(self._merging(buffer))
        self._started: set[Buffer] = set()
        for calls, own in zip(self.stages, by_stage, strict=True):
            self._started -= repeated
            calls += (call for step in own for call in self._calls(step))

    def _repeatable(
        self,
        steps: Sequence[Step],
        stage_of: Mapping[Step, int],
        lasting: Sequence[Buffer],
        shared: Sequence[Buffer],
    ) -> set[Buffer]:
        """Those that one stage's steps make within a tile, unless they are as narrow as what is shared."""
        written = {buffer for step in steps for buffer in step.outputs}
        kept = {*lasting, *shared, *self.copies}
        for buffer in written:
            is_narrow = any(buffer.rows == each.rows and buffer.width <= each.width for each in shared)
            if is_narrow or len({stage_of[step] for step in buffer.writers if step in stage_of}) > 1:
                kept.add(buffer)
        while more := {each for step in steps if kept & {*step.outputs} for each in step.outputs} - kept:
            kept |= more
        return written - kept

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
        return [Recipe(driver.zeroing, self._dtype), address, rows, buffer.width, wanted]

    def _merging(self, buffer: Buffer) -> Call:
        copies = Address(self.copies[buffer], at_tile=False, of_first_partition=True)
        shape: list[Word] = [Number(Count.REACH, buffer.rows), buffer.width]
        return [
            Recipe(driver.merging, self._dtype),
            *_window(buffer, True),
            copies,
            Number(Count.PARTITIONS),
            *shape,
        ]


def _needed(
    steps: Sequence[Step], stage_of: Mapping[Step, int], stage: int, repeated: set[Buffer]
) -> list[Step]:
    """The stage's own steps, and those that make the `repeated` buffers for them."""
    chosen: list[Step] = []
    wanted: set[Key] = set()
    for step in reversed(steps):
        if wanted & {*step.outputs} if step.outputs[0] in repeated else stage_of[step] == stage:
            chosen.append(step)
            wanted.update(step.inputs, step.indices)
    return chosen[::-1]


def _window(buffer: Buffer, at_tile: bool) -> list[Word]:
    """An address, the number of the row that lies there, and a count of rows."""
    if not at_tile:
        return [Address(buffer, at_tile), 0, Number(Count.REACH, buffer.rows)]
    rows = (Number(kind, buffer.rows) for kind in (Count.FIRST_ROW_OF_TILE, Count.ROWS_OF_TILE))
    return [Address(buffer, at_tile), *rows]
