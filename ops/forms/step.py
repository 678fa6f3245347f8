"""The fused gather-multiply-scatter form.

A form gathers rows of its inputs, evaluates formulas on them and adds the results into rows of its
outputs, without ever storing an [items, segments, channels] tensor. Its gradient is again a form, so
one rule gives every order.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from ops.forms.cpu.form_kernel import form_source
from ops.forms.decisions import Decisions, reading, storing
from ops.forms.expression import ZERO, Expression, Kind, evaluation_order
from ops.forms.flow import Buffer, Index, Key, Launch, Size, Step
from ops.forms.gpu.launch import launch_form
from ops.forms.program import Operand, Program, gradient_program
from ops.forms.reference import run_reference
from ops.kernels.compiler import Recipe


class Form:
    """`rule` takes one list of symbols per input, and returns one list of formulas per output.

    `guard` takes the same, and returns a formula without channels that is positive for the few items
    whose results are not zero.
    """

    def __init__(
        self,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        rule: Callable[..., Sequence[Sequence[Expression | float]]],
        channels: int = 1,
        guard: Callable[..., Expression] | None = None,
    ) -> None:
        symbols = [operand.symbols(position) for position, operand in enumerate(inputs)]
        results, condition = rule(*symbols), None if guard is None else guard(*symbols)
        tested = evaluation_order([] if condition is None else [condition])
        if any(node.kind == Kind.LOAD and inputs[node.data[0]].channelled for node in tested):
            raise ValueError("a guard cannot read an operand with channels")
        formulas = tuple(tuple(ZERO + formula for formula in result) for result in results)
        expected = [operand.span * operand.segments for operand in outputs]
        if list(map(len, formulas)) != expected:
            raise ValueError(f"the rule gives {list(map(len, formulas))} formulas for {expected} segments")
        if channels < 1:
            raise ValueError(f"a form needs at least one channel, not {channels}")
        self.program = Program(tuple(inputs), tuple(outputs), formulas, channels, condition)
        self._storing = storing(self.program)

    def __call__(self, *inputs: Buffer, indices: Sequence[Key] = (), rows: Size = 0) -> list[Buffer]:
        """The outputs. An indexed one has `rows` rows; the others have one row per item."""
        program = self.program
        if len(inputs) != len(program.inputs) or len(indices) != program.index_count:
            raise ValueError(
                f"the form takes {len(program.inputs)} inputs and {program.index_count} indices, "
                f"not {len(inputs)} and {len(indices)}"
            )
        if any(isinstance(index, Buffer) and index.width != 1 for index in indices):
            raise ValueError("a buffer that serves as an index must have one number per row")
        lengths = {index.rows for index in indices}
        for position, (operand, buffer) in enumerate(zip(program.inputs, inputs, strict=True)):
            row_shape = operand.row_shape(program.channels)
            if buffer.width != math.prod(row_shape):
                raise ValueError(f"input {position} has rows of shape {buffer.row_shape}, not {row_shape}")
            if operand.index is None:
                lengths.add(buffer.rows)
        if len(lengths) > 1:
            raise ValueError(f"unindexed inputs and indices must all have one row per item, not {lengths}")
        items = lengths.pop() if lengths else rows
        outputs = [
            Buffer(items if operand.index is None else rows, operand.row_shape(program.channels))
            for operand in program.outputs
        ]
        further = self._storing.outputs[len(outputs) :]
        stored = [Decisions(items, operand.row_shape(program.channels)) for operand in further]
        _FormStep(self._storing, items, inputs, [*outputs, *stored], indices)
        return outputs


class _FormStep(Step):
    def __init__(
        self,
        program: Program,
        items: Size,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        indices: Sequence[Key],
    ) -> None:
        super().__init__(items, inputs, outputs, indices)
        self.program = program
        self.sources = tuple(each for each in inputs if not isinstance(each, Decisions))

    def stays_in_tile(self, operand: int) -> bool:
        layout = (self.program.inputs + self.program.outputs)[operand]
        if layout.index is None:
            return True
        index, rows = self.indices[layout.index], (self.inputs + self.outputs)[operand].rows
        return isinstance(index, Index) and index.sorted_into == rows and layout.span == 1

    def can_overwrite(self, output: int) -> bool:
        return self.program.outputs[output].index is None and self.program.guard is None

    def kernel(self, dtype: torch.dtype, overwrite: tuple[bool, ...]) -> Recipe:
        computed = tuple(isinstance(each, Buffer) for each in self.indices)
        return Recipe(form_source, self.program, overwrite, computed, dtype)

    def launch(self, launch: Launch) -> None:
        launch_form(self.program, launch)

    def vjp(self, adjoints: Mapping[Buffer, Buffer]) -> None:
        given = {position: adjoints[each] for position, each in enumerate(self.outputs) if each in adjoints}
        wanted = {position: adjoints[each] for position, each in enumerate(self.inputs) if each in adjoints}
        stored = [each for each in self.outputs if isinstance(each, Decisions)]
        program = reading(self.program, len(stored)) if stored else self.program
        program = gradient_program(program, tuple(given), tuple(wanted))
        inputs = [*self.inputs, *stored, *given.values()]
        _FormStep(program, self.items, inputs, [*wanted.values()], self.indices)

    def run_reference(
        self, inputs: Sequence[Tensor], indices: Sequence[Tensor], sizes: Mapping[Size, int]
    ) -> Sequence[Tensor]:
        indices = [index.flatten().nan_to_num().long() for index in indices]
        self.check_bounds(dict(zip(self.indices, indices, strict=True)), sizes)
        rows = [sizes[output.rows] for output in self.outputs]
        unguarded = dataclasses.replace(self.program, guard=None)  # so that a wrong guard shows
        return run_reference(unguarded, inputs, indices, sizes[self.items], rows, inputs[0])

    def check_bounds(self, indices: Mapping[Key, Tensor], sizes: Mapping[Size, int]) -> None:
        operands = self.program.inputs + self.program.outputs
        for operand, buffer in zip(operands, self.inputs + self.outputs, strict=True):
            if operand.index is None or self.indices[operand.index] not in indices:
                continue
            index, rows = indices[self.indices[operand.index]].flatten(), sizes[buffer.rows]
            outside = ((index < 0) | (index > rows - operand.span)).nonzero()
            if len(outside):
                item = int(outside[0])
                raise IndexError(
                    f"indices[{operand.index}][{item}] is {int(index[item])}, out of bounds for an operand "
                    f"of {rows} rows that are used {operand.span} at a time"
                )
