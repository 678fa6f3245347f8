"""The LLVM IR of a form: a loop over items, with SIMD code across the channels, or else across the items.

Every index is checked before its row is touched.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch

from ops.forms.cpu.fission import loops
from ops.forms.expression import ZERO, Expression, Kind, evaluation_order
from ops.forms.program import Program
from ops.kernels import shuffles
from ops.kernels.compiler import Target
from ops.kernels.exponential import exponential, logarithm, sigmoid
from ops.kernels.writer import Integer, Lanes, Writer

_WORTH_TRANSPOSING = 3  # operations for each number that is read or written
# Operations for which a loaded number may keep its register unused. After that, loading it again costs less
# than LLVM's alternative, a copy on the stack.
_LONGEST_HOLD = 50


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
        self.program, self.widest, self.scalar = program, widest, Lanes(widest.dtype)
        self.operands = program.inputs + program.outputs
        self.overwrite = dict(enumerate(overwrite, start=len(program.inputs)))
        self.order = program.order(range(len(program.outputs)))
        self.varying = self._nodes_that_vary_by_channel()
        self.destinations: dict[Expression, list[tuple[int, int]]] = defaultdict(list)
        for position, formulas in enumerate(program.formulas, start=len(program.inputs)):
            for segment, formula in enumerate(formulas):
                if formula is not ZERO or self.overwrite[position]:
                    self.destinations[formula].append((position, segment))
        self.loops = loops(program, self.varying, registers)

        items = self.argument()
        self.windows = [(self.argument("ptr"), self.argument(), self.argument()) for _ in self.operands]
        self.indices = [(self.argument("ptr"), is_float) for is_float in computed]
        whole: Integer = 0
        if self._suits_item_lanes():
            whole = self.integer("and", items, -widest.count)
            with self.loop(0, whole, widest.count) as first:
                self._items([self._rows(self.integer("add", first, at)) for at in range(widest.count)])
        with self.loop(whole, items) as item:
            rows = self._rows(item)
            if program.guard is None:
                self._item(rows, {})
            else:
                known = self._scalars(evaluation_order([program.guard]), {}, rows)
                with self.rarely(self.is_positive(self.scalar, known[program.guard])):
                    self._item(rows, known)

    def _nodes_that_vary_by_channel(self) -> set[Expression]:
        varying: set[Expression] = set()
        for node in self.order:
            loads_channels = node.kind == Kind.LOAD and self.operands[node.data[0]].channelled
            if loads_channels or not varying.isdisjoint(node.arguments):
                varying.add(node)
        return varying

    def _suits_item_lanes(self) -> bool:
        moved = sum(node.kind == Kind.LOAD for node in self.order) + len(self.destinations)
        is_plain = self.program.channels == 1 and self.program.guard is None
        return is_plain and len(self.order) > _WORTH_TRANSPOSING * moved

    def _rows(self, item: str) -> list[str]:
        """Each operand's address for this item."""
        loaded = [
            self.to_integer(
                self.scalar, self.load(self.scalar, self.offset(self.scalar.element, index, item))
            )
            if is_float
            else self.value(f"load i64, ptr {self.offset('i64', index, item)}")
            for index, is_float in self.indices
        ]
        rows = []
        for operand, (address, first, count) in zip(self.operands, self.windows, strict=True):
            row = item
            if operand.index is not None:
                row = self.integer("sub", loaded[operand.index], first)
                # Without a sign, a row before the first is very large.
                starts = (
                    self.integer("sub", count, self.minimum(count, operand.span - 1))
                    if operand.span > 1
                    else count
                )
                self.return_if(self.integer("icmp uge", row, starts), 1)
            size = math.prod(operand.row_shape(self.program.channels))
            rows.append(self.offset(self.scalar.element, address, self.integer("mul", row, size)))
        return rows

    # Several items at once

    def _items(self, rows: Sequence[list[str]]) -> None:
        """`rows` has the addresses for each lane. Blocks of segments are transposed as they come and go."""
        lanes, values = self.widest, dict[Expression, str]()
        loads: dict[tuple[int, ...], str] = {}
        for node in self.order:
            if node.kind != Kind.LOAD:
                values[node] = self._compute(node, lanes, values, [])
                continue
            position, segment = node.data
            if node.data not in loads:
                start, block = next(each for each in reversed(self._blocks(position)) if each[0] <= segment)
                parts = [self.load(block, self._address(own, position, start)) for own in rows]
                lines = [shuffles.joined(self, block, parts[at :: block.count]) for at in range(block.count)]
                for at, each in enumerate(shuffles.transposed(self, lanes, lines), start=start):
                    loads[position, at] = each
            values[node] = loads[node.data]
        for position, formulas in enumerate(self.program.formulas, start=len(self.program.inputs)):
            for start, block in self._blocks(position):
                columns = [values[each] for each in formulas[start : start + block.count]]
                lines = shuffles.transposed(self, lanes, columns)
                for lane, own in enumerate(rows):
                    at = lane % block.count
                    value = shuffles.part(self, lanes, lines[at], lane - at, block.count)
                    self._put(block, value, own, position, start)

    def _blocks(self, position: int) -> list[tuple[int, Lanes]]:
        """An operand's segments in blocks and then singly, by the first of each."""
        block, count = (
            shuffles.block_of(self.widest),
            self.operands[position].span * self.operands[position].segments,
        )
        whole = count - count % block.count
        return [(at, block) for at in range(0, whole, block.count)] + [
            (at, self.scalar) for at in range(whole, count)
        ]

    # One item

    def _scalars(
        self, order: Iterable[Expression], known: dict[Expression, str], rows: list[str]
    ) -> dict[Expression, str]:
        values = dict(known)
        for node in order:
            if node not in values:
                values[node] = self._compute(node, self.scalar, values, rows)
        return values

    def _item(self, rows: list[str], known: dict[Expression, str]) -> None:
        """What is the same in all channels, whole vectors of channels, then the rest."""
        scalars = self._scalars((node for node in self.order if node not in self.varying), known, rows)
        channels, widest = self.program.channels, self.widest
        whole, shared = channels - channels % widest.count, self._addresses_of(scalars, rows)
        for outputs in self.loops:
            sums: dict[Expression, str] = {}
            for start, stop in [(0, whole), (whole, channels)]:
                if start < stop:
                    lanes = Lanes(widest.dtype, min(widest.count, stop - start))
                    for node, part in self._channels(outputs, lanes, start, stop, shared, rows).items():
                        part = self._widened(lanes, part)
                        sums[node] = self.add(widest, sums[node], part) if node in sums else part
            for position in self._having(outputs, channelled=False):
                self._write_sums(position, sums, scalars, rows)

    def _widened(self, lanes: Lanes, value: str) -> str:
        """With zeros in the further lanes."""
        if lanes == self.widest:
            return value
        if lanes.count == 1:
            return self.value(f"insertelement {self.widest} zeroinitializer, {lanes} {value}, i32 0")
        picks = (min(at, lanes.count) for at in range(self.widest.count))
        return shuffles.shuffled(self, lanes, value, "zeroinitializer", picks)

    def _write_sums(
        self, position: int, sums: dict[Expression, str], scalars: dict[Expression, str], rows: list[str]
    ) -> None:
        """An output without channels. `sums` has a vector for each formula that varies."""
        formulas, count = self.program.formulas[position - len(self.program.inputs)], self.program.channels
        for start, block in self._blocks(position):
            nodes = formulas[start : start + block.count]
            is_joint = not sums.keys().isdisjoint(nodes) and all(
                node in sums or node.kind == Kind.CONSTANT for node in nodes
            )
            if is_joint and block.count > 1:
                share = count / self.widest.count
                vectors = [sums.get(node) or self.widest.constant(node.data[0] * share) for node in nodes]
                self._put(block, shuffles.sums_of(self, self.widest, vectors), rows, position, start)
                continue
            for segment, node in enumerate(nodes, start=start):
                if node in sums:
                    self._put(self.scalar, self.sum_lanes(self.widest, sums[node]), rows, position, segment)
                elif node is not ZERO or self.overwrite[position]:
                    value = self.multiply(self.scalar, scalars[node], self.scalar.constant(count))
                    self._put(self.scalar, value, rows, position, segment)

    def _addresses_of(self, scalars: dict[Expression, str], rows: list[str]) -> dict[Expression, str]:
        """Of the numbers that all channels share. Read from there, they need no vector register each."""
        channelled = self._having(range(len(self.program.outputs)), channelled=True)
        used = {argument for node in self.varying for argument in node.arguments}
        addresses = {}
        for node, value in scalars.items():
            if node.kind == Kind.LOAD:
                addresses[node] = self._address(rows, *node.data)
            elif node.kind != Kind.CONSTANT and (node in used or self._destinations(node, channelled)):
                addresses[node] = self.variable(self.scalar)
                self.store(self.scalar, value, addresses[node], is_volatile=True)
        return addresses

    def _channels(
        self,
        outputs: Sequence[int],
        lanes: Lanes,
        start: int,
        stop: int,
        shared: dict[Expression, str],
        item_rows: list[str],
    ) -> dict[Expression, str]:
        """Write the channelled `outputs` over [start, stop); return the vectors that the others sum."""
        order = self.program.order(outputs)
        channelled, plain = (self._having(outputs, each) for each in (True, False))
        nodes = [node for node in order if node in self.varying or self._destinations(node, channelled)]
        sums = {
            node: self.variable(lanes)
            for node in nodes
            if node in self.varying and self._destinations(node, plain)
        }
        for address in sums.values():
            self.store(lanes, lanes.constant(-0.0), address)  # unlike with +0, LLVM drops the first addition
        values, last_use = dict[Expression, str](), dict[Expression, int]()

        def value(node: Expression, now: int) -> str:
            is_stale, last_use[node] = now - last_use.get(node, -math.inf) > _LONGEST_HOLD, now
            if node.kind == Kind.CONSTANT:
                return lanes.constant(*node.data)
            if is_stale and node in shared:
                values[node] = self.broadcast(lanes, self.load(self.scalar, shared[node], is_volatile=True))
            elif is_stale and node.kind == Kind.LOAD:
                values[node] = self.load(lanes, self._address(rows, *node.data), is_volatile=True)
            return values[node]

        with self.loop(start, stop, lanes.count) as channel:
            rows = [
                self.offset(self.scalar.element, row, channel if operand.channelled else 0)
                for operand, row in zip(self.operands, item_rows, strict=True)
            ]
            for now, node in enumerate(nodes):
                if node in self.varying and node.kind != Kind.LOAD:
                    arguments = {each: value(each, now) for each in node.arguments}
                    values[node] = self._compute(node, lanes, arguments, rows)
                for position, segment in self._destinations(node, channelled):
                    self._put(lanes, value(node, now), rows, position, segment)
                if node in sums:
                    self.accumulate(lanes, value(node, now), sums[node])
        return {node: self.load(lanes, address) for node, address in sums.items()}

    def _having(self, outputs: Iterable[int], channelled: bool) -> list[int]:
        """The positions among the operands of those outputs."""
        positions = (len(self.program.inputs) + each for each in outputs)
        return [position for position in positions if self.operands[position].channelled == channelled]

    def _destinations(self, node: Expression, positions: Sequence[int]) -> list[tuple[int, int]]:
        return [place for place in self.destinations.get(node, ()) if place[0] in positions]

    # One value

    def _address(self, rows: list[str], position: int, segment: int) -> str:
        stride = self.program.channels if self.operands[position].channelled else 1
        return self.offset(self.scalar.element, rows[position], segment * stride)

    def _put(self, lanes: Lanes, value: str, rows: list[str], position: int, segment: int) -> None:
        write = self.store if self.overwrite[position] else self.accumulate
        write(lanes, value, self._address(rows, position, segment))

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
            case Kind.LOGARITHM:
                return logarithm(self, lanes, *arguments)
            case Kind.MINIMUM:
                return self.limited(lanes, arguments[0], node.data[0])
            case Kind.FLOOR:
                return self.function("floor", lanes, *arguments)
            case Kind.STEP:
                return self.step(lanes, *arguments)
