"""Applying a formula to named buffers, with the operands' layout read off the buffers."""

from collections.abc import Callable, Sequence
from typing import Any

from ops.forms.expression import Expression
from ops.forms.flow import Buffer, Index, Key, Size, View
from ops.forms.program import Operand
from ops.forms.step import Form

Symbols = list[Expression]


def form(
    rule: Callable[..., Symbols],
    *,
    into: Index | None = None,
    sum_channels: bool = False,
    guard: Callable[..., Expression] | None = None,
    **operands: Buffer | View | None,
) -> Buffer:
    """`rule` for every item and channel. It takes each operand, by name, as a list of one symbol per segment.

    The result has a row per item, or is summed `into` the rows of a sorted index. It has channels if an
    operand does, unless `sum_channels`. An operand that is None is left out. For `guard`, see `Form`.
    """
    return _apply(lambda **given: [rule(**given)], operands, [into], sum_channels, guard)[0]


def forms(
    rule: Callable[..., Sequence[Symbols]], *, into: Sequence[Index | None] = (), **operands: Buffer | View
) -> list[Buffer]:
    """The same for a rule with several results, which one kernel computes."""
    return _apply(rule, operands, into, False, None)


def scattered(x: Buffer, index: Index, rows: Size) -> Buffer:
    """The rows of `x` [items, segments], summed into so many `rows` by an `index` that need not be sorted."""
    source, target = (Operand(x.width, each, channelled=False) for each in (None, 0))
    return Form([source], [target], lambda row: [row])(x, indices=[index], rows=rows)[0]


def _apply(
    rule: Callable[..., Sequence[Symbols]],
    operands: dict[str, Any],
    into: Sequence[Index | None],
    sum_channels: bool,
    guard: Callable[..., Expression] | None,
) -> list[Buffer]:
    views = {name: each.view() for name, each in operands.items() if each is not None}
    indices = [key for key in dict.fromkeys([*(each.index for each in views.values()), *into]) if key]
    widths = {each.channels for each in views.values() if each.channels}
    rows = {each.sorted_into for each in into if each}
    if len(widths) > 1 or len(rows) > 1 or None in rows:
        raise ValueError(f"a form has one count of channels and one sorted target, not {widths} and {rows}")

    def operand(segments: int, index: Key | None, has_channels: bool, span: int = 1) -> Operand:
        return Operand(segments, indices.index(index) if index else None, has_channels, span)

    inputs = [operand(each.segments, each.index, bool(each.channels), each.span) for each in views.values()]
    symbols = {name: inputs[position].symbols(position) for position, name in enumerate(views)}
    results = rule(**symbols)
    outputs = [
        operand(len(result), index, bool(widths) and not sum_channels)
        for result, index in zip(results, into or [None] * len(results), strict=True)
    ]
    condition = (lambda *_: guard(**symbols)) if guard else None
    fused = Form(inputs, outputs, lambda *_: results, max(widths, default=1), condition)
    return fused(*(each.buffer for each in views.values()), indices=indices, rows=next(iter(rows), 0) or 0)
