"""The LLVM IR of a form: a loop over items, and within it SIMD code across the channels.

A first loop checks every index, so a kernel that fails has touched no operand.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch

from ops.forms.cpu.fission import loops
from ops.forms.expression import ZERO, Expression, Kind, evaluation_order
from ops.forms.program import Program
from ops.kernels.compiler import Target
from ops.kernels.exponential import exponential, sigmoid
from ops.kernels.writer import Integer, Lanes, Writer


def form_source(
    program: Program, overwrite: Sequence[bool], computed: Sequence[bool], dtype: torch.dtype, target: Target
) -> str:
    """The kernel that sets the outputs marked in `overwrite` and adds to the others.

    The indices marked in `computed` are floating-point numbers.
    """
    return _FormWriter(
        program, overwrite, computed, Lanes.widest(dtype, target), target.vector_registers
    ).source()


class _FormWriter(Writer):
    def __init__(
        self,
        program: Program,
        overwrite: Sequence[bool],
        computed: Sequence[bool],
        widest: Lanes,
        registers: int,
    ) -> None:
        super().__init__()
        self.program = program
        self.operands = program.inputs + program.outputs
        self.overwrite = dict(enumerate(overwrite, start=len(program.inputs)))
        self.scalar = Lanes(widest.dtype)
        self.order = evaluation_order(formula for formulas in program.formulas for formula in formulas)
        self.varying = self._nodes_that_vary_by_channel()
        self.destinations: dict[Expression, list[tuple[int, int]]] = defaultdict(list)
        for position, formulas in enumerate(program.formulas, start=len(program.inputs)):
            for segment, formula in enumerate(formulas):
                if formula is not ZERO or self.overwrite[position]:
                    self.destinations[formula].append((position, segment))
        self.loops = [
            [len(program.inputs) + output for output in outputs]
            for outputs in loops(program.formulas, self.varying, registers)
        ]

        items = self.argument()
        addresses, self.first_rows, counts = zip(
            *[(self.argument("ptr"), self.argument(), self.argument()) for _ in self.operands], strict=True
        )
        self.indices = [(self.argument("ptr"), is_float) for is_float in computed]
        with self.loop(0, items) as item:
            self._check_bounds(self._row_numbers(item), counts)
        with self.loop(0, items) as item:
            self.rows = [
                self.offset(self.scalar.element, address, self.integer("mul", row, self._row_size(position)))
                for position, (address, row) in enumerate(
                    zip(addresses, self._row_numbers(item), strict=True)
                )
            ]
            if program.guard is None:
                self._item(widest, {})
            else:
                known = self._scalars(evaluation_order([program.guard]), {})
                with self.rarely(self.is_positive(self.scalar, known[program.guard])):
                    self._item(widest, known)

    def _nodes_that_vary_by_channel(self) -> set[Expression]:
        varying: set[Expression] = set()
        for node in self.order:
            loads_channels = node.kind == Kind.LOAD and self.operands[node.data[0]].channelled
            if loads_channels or not varying.isdisjoint(node.arguments):
                varying.add(node)
        return varying

    def _row_size(self, position: int) -> int:
        return math.prod(self.operands[position].row_shape(self.program.channels))

    def _row_numbers(self, item: str) -> list[str]:
        """Counted from each operand's address."""
        loaded = [
            self.to_integer(
                self.scalar, self.load(self.scalar, self.offset(self.scalar.element, index, item))
            )
            if is_float
            else self.value(f"load i64, ptr {self.offset('i64', index, item)}")
            for index, is_float in self.indices
        ]
        return [
            item if operand.index is None else self.integer("sub", loaded[operand.index], first)
            for operand, first in zip(self.operands, self.first_rows, strict=True)
        ]

    def _check_bounds(self, numbers: Sequence[str], counts: Sequence[str]) -> None:
        for operand, number, count in zip(self.operands, numbers, counts, strict=True):
            if operand.index is not None:
                self.fail_if(self.integer("icmp slt", number, 0), 1)
                self.fail_if(self.integer("icmp sgt", number, self.integer("sub", count, operand.span)), 1)

    def _scalars(self, order: Iterable[Expression], known: dict[Expression, str]) -> dict[Expression, str]:
        values = dict(known)
        for node in order:
            if node not in values:
                values[node] = self._compute(node, self.scalar, values, self.rows)
        return values

    def _item(self, widest: Lanes, known: dict[Expression, str]) -> None:
        """One item: what is the same in all channels, whole vectors of channels, then the rest."""
        scalars = self._scalars((node for node in self.order if node not in self.varying), known)
        channels = self.program.channels
        whole = channels - channels % widest.count
        for outputs in self.loops:
            sums: dict[Expression, str] = {}
            for start, stop in [(0, whole), (whole, channels)]:
                if start < stop:
                    lanes = Lanes(widest.dtype, min(widest.count, stop - start))
                    for node, part in self._channels(outputs, lanes, start, stop, scalars).items():
                        sums[node] = self.add(self.scalar, sums[node], part) if node in sums else part
            plain = self._having(outputs, channelled=False)
            for node in self._with_destination(self.order, plain):
                if node not in sums:
                    sums[node] = self.multiply(self.scalar, scalars[node], self.scalar.constant(channels))
                self._write(node, self.scalar, sums[node], self.rows, plain)

    def _channels(
        self, outputs: Sequence[int], lanes: Lanes, start: int, stop: int, scalars: dict[Expression, str]
    ) -> dict[Expression, str]:
        """Write the channelled `outputs` over [start, stop); return the sums that the others need."""
        formulas = (self.program.formulas[position - len(self.program.inputs)] for position in outputs)
        varying = [node for node in evaluation_order(itertools.chain(*formulas)) if node in self.varying]
        channelled, plain = (self._having(outputs, each) for each in (True, False))
        written = self._with_destination(scalars, channelled)
        values = {
            node: lanes.constant(*node.data)
            if node.kind == Kind.CONSTANT
            else self.broadcast(lanes, scalars[node])
            for node in dict.fromkeys(
                [*(argument for node in varying for argument in node.arguments), *written]
            )
            if node in scalars
        }
        sums = {node: self.variable(lanes) for node in self._with_destination(varying, plain)}
        for address in sums.values():
            self.store(lanes, lanes.constant(0), address)
        with self.loop(start, stop, lanes.count) as channel:
            rows = self._at_channel(channel)
            for node in [*written, *varying]:
                if node not in values:
                    values[node] = self._compute(node, lanes, values, rows)
                self._write(node, lanes, values[node], rows, channelled)
                if node in sums:
                    self.accumulate(lanes, values[node], sums[node])
        return {node: self.sum_lanes(lanes, self.load(lanes, address)) for node, address in sums.items()}

    def _having(self, outputs: Sequence[int], channelled: bool) -> list[int]:
        return [position for position in outputs if self.operands[position].channelled == channelled]

    def _with_destination(self, nodes: Iterable[Expression], outputs: Sequence[int]) -> list[Expression]:
        return [node for node in nodes if self._destinations(node, outputs)]

    def _destinations(self, node: Expression, outputs: Sequence[int]) -> list[tuple[int, int]]:
        return [place for place in self.destinations.get(node, ()) if place[0] in outputs]

    def _at_channel(self, channel: Integer) -> list[str]:
        return [
            self.offset(self.scalar.element, row, channel if operand.channelled else 0)
            for operand, row in zip(self.operands, self.rows, strict=True)
        ]

    def _address(self, rows: list[str], position: int, segment: int) -> str:
        stride = self.program.channels if self.operands[position].channelled else 1
        return self.offset(self.scalar.element, rows[position], segment * stride)

    def _compute(self, node: Expression, lanes: Lanes, values: dict[Expression, str], rows: list[str]) -> str:
        arguments = [values[argument] for argument in node.arguments]
        match node.kind:
            case Kind.CONSTANT:
                return lanes.constant(*node.data)
            case Kind.LOAD:
                return self.load(lanes, self._address(rows, *node.data))
            case Kind.ADD:
                return self.add(lanes, *arguments)
            case Kind.MULTIPLY:
                return self.multiply(lanes, *arguments)
            case Kind.RSQRT:
                return self.rsqrt(lanes, *arguments)
            case Kind.EXPONENTIAL:
                return exponential(self, lanes, *arguments)
            case Kind.SIGMOID:
                return sigmoid(self, lanes, *arguments)
            case Kind.FLOOR:
                return self.function("floor", lanes, *arguments)
            case Kind.STEP:
                return self.step(lanes, *arguments)

    def _write(
        self, node: Expression, lanes: Lanes, value: str, rows: list[str], outputs: Sequence[int]
    ) -> None:
        for position, segment in self._destinations(node, outputs):
            write = self.store if self.overwrite[position] else self.accumulate
            write(lanes, value, self._address(rows, position, segment))
