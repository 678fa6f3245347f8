"""The Triton source of a form: one GPU thread for each channel of each item.

All values have one flat shape, so the compiler never moves them between threads, except to sum channels.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch

from ops.forms.expression import ZERO, Expression, Kind, evaluation_order
from ops.forms.program import Program
from ops.kernels.triton_kernel import Source

_THREADS, _MOST_THREADS, _WARP = 128, 1024, 32  # of a block


def items_per_block(channels: int) -> int:
    return max(_THREADS // _lanes(channels), 1)


def _lanes(channels: int) -> int:
    return 1 << (channels - 1).bit_length()


def triton_source(
    program: Program, overwrite: Sequence[bool], computed: Sequence[bool], dtype: torch.dtype
) -> Source:
    """The kernel that sets the outputs marked in `overwrite`, and adds atomically to the others.

    It takes a flag, the count of items, each operand, each indexed operand's count of rows, and each index.
    Those marked in `computed` are floating-point numbers. An item that points out of bounds is skipped, and
    sets the flag.
    """
    return _Writer(program, overwrite, computed, dtype).source()


class _Writer:
    def __init__(
        self, program: Program, overwrite: Sequence[bool], computed: Sequence[bool], dtype: torch.dtype
    ) -> None:
        self.program, self.operands, self.bits = program, program.inputs + program.outputs, 8 * dtype.itemsize
        self.overwrite = dict(enumerate(overwrite, start=len(program.inputs)))
        self.items, self.lanes = items_per_block(program.channels), _lanes(program.channels)
        self.lines: list[str] = []
        self.values: dict[Expression, str] = {}
        floats = f"*fp{self.bits}"
        self.signature = {
            "flag": "*i32",
            "items": "i64",
            **{f"operand{at}": floats for at in range(len(self.operands))},
            **{f"count{at}": "i64" for at, each in enumerate(self.operands) if each.index is not None},
            **{f"index{at}": floats if is_float else "*i64" for at, is_float in enumerate(computed)},
        }
        self._locate(computed)
        if program.guard is not None:
            for node in evaluation_order([program.guard]):
                self._compute(node)
            self.lines.append(f"live = live & ({self.values[program.guard]} > 0)")
        self._evaluate()

    def source(self) -> Source:
        names = (name + ": tl.int64" * (kind == "i64") for name, kind in self.signature.items())
        text = "\n    ".join([f"def kernel({', '.join(names)}):", *self.lines]) + "\n"
        return Source(text, self.signature, min(self.items * self.lanes, _MOST_THREADS) // _WARP)

    def _locate(self, computed: Sequence[bool]) -> None:
        """Each operand's address for each thread. Offsets have 64 bits."""
        write, channels = self.lines.append, self.program.channels
        write(f"thread = tl.arange(0, {self.items * self.lanes})")
        write(f"item = tl.program_id(0).to(tl.int64) * {self.items} + thread // {self.lanes}")
        write(f"channel = thread % {self.lanes}")
        write(f"real = (item < items) & (channel < {channels})")
        write("live = real")
        for at, is_float in enumerate(computed):
            write(f"row{at} = tl.load(index{at} + item, real, 0)")
            if is_float:
                write(f"row{at} = tl.where(row{at} == row{at}, row{at}, 0).to(tl.int64)")
        for at, operand in enumerate(self.operands):
            row = "item" if operand.index is None else f"row{operand.index}"
            if operand.index is not None:
                write(f"live = live & ({row} >= 0) & ({row} <= count{at} - {operand.span})")
            within = f" * {channels} + channel" * operand.channelled
            write(f"at{at} = operand{at} + ({row} * {operand.segments}{within})")
        if computed:
            write("tl.store(flag + 0 * thread, 1, real & ~live)")

    def _evaluate(self) -> None:
        """A result is written as soon as it is known, which frees its register."""
        destinations = defaultdict(list)
        for position, formulas in enumerate(self.program.formulas, start=len(self.program.inputs)):
            for segment, formula in enumerate(formulas):
                if formula is not ZERO or self.overwrite[position]:
                    destinations[formula].append((position, segment))
        self.lines.append("first = live & (channel == 0)")
        for node in evaluation_order(destinations):
            self._compute(node)
            for position, segment in destinations.get(node, ()):
                self._write(self.values[node], position, segment)

    def _address(self, position: int, segment: int) -> str:
        return (
            f"at{position} + {segment * (self.program.channels if self.operands[position].channelled else 1)}"
        )

    def _compute(self, node: Expression) -> None:
        if node in self.values:
            return
        arguments, kind = [self.values[each] for each in node.arguments], f"tl.float{self.bits}"
        match node.kind:
            case Kind.CONSTANT:  # a bare literal would be rounded to float32
                text = f"tl.full(({self.items * self.lanes},), {node.data[0]!r}, {kind})"
            case Kind.LOAD:
                text = f"tl.load({self._address(*node.data)}, live, 0)"
            case Kind.ADD:
                text = " + ".join(arguments)
            case Kind.MULTIPLY:
                text = " * ".join(arguments)
            case Kind.RSQRT:  # the GPU's own is good to float32 only
                text = f"tl.rsqrt({arguments[0]})" if self.bits == 32 else f"1 / tl.sqrt({arguments[0]})"
            case Kind.EXPONENTIAL:
                text = f"tl.exp({arguments[0]})"
            case Kind.SIGMOID:
                text = f"1 / (1 + tl.exp(-{arguments[0]}))"
            case Kind.LOGARITHM:
                text = f"tl.log({arguments[0]})"
            case Kind.MINIMUM:
                limit = f"tl.full(({self.items * self.lanes},), {node.data[0]!r}, {kind})"
                text = f"tl.where({arguments[0]} < {limit}, {arguments[0]}, {limit})"
            case Kind.FLOOR:
                text = f"tl.floor({arguments[0]})"
            case Kind.STEP:
                text = f"({arguments[0]} > 0).to({kind})"
        self.values[node] = f"v{len(self.values)}"
        self.lines.append(f"{self.values[node]} = {text}")

    def _write(self, value: str, position: int, segment: int) -> None:
        mask = "live"
        if not self.operands[position].channelled and self.lanes > 1:
            grid = (self.items, self.lanes)
            sums = f"tl.sum(tl.reshape(tl.where(live, {value}, 0), {grid}), 1, keep_dims=True)"
            value = f"tl.reshape(tl.broadcast_to({sums}, {grid}), ({self.items * self.lanes},))"
            mask = "first"
        arguments = f"{self._address(position, segment)}, {value}, {mask}"
        self.lines.append(
            f"tl.store({arguments})"
            if self.overwrite[position]
            else f'tl.atomic_add({arguments}, sem="relaxed")'
        )
