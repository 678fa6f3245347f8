"""Arithmetic on symbols, and its derivatives. Every back end works from these expressions."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Mapping, Sequence


class Kind(enum.IntEnum):
    CONSTANT = 0  # data: (value,)
    LOAD = 1  # data: (operand, segment)
    ADD = 2
    MULTIPLY = 3
    RSQRT = 4
    EXPONENTIAL = 5
    FLOOR = 6
    STEP = 7
    SIGMOID = 8
    LOGARITHM = 9
    MINIMUM = 10  # data: (limit,)


DISCRETE = (Kind.FLOOR, Kind.STEP)


class Expression:
    """A node of a formula. Equal formulas are the same object, so shared parts are computed once."""

    __slots__ = ("arguments", "data", "fingerprint", "kind")

    def __init__(self, kind: Kind, arguments: tuple[Expression, ...], data: tuple) -> None:
        self.kind = kind
        self.arguments = arguments
        self.data = data
        # Orders the arguments of sums and products alike in every process, unlike `id`.
        self.fingerprint: int = hash((int(kind), *data, *(argument.fingerprint for argument in arguments)))

    def __add__(self, other: Expression | float) -> Expression:
        other = _as_expression(other)
        if self.kind == other.kind == Kind.CONSTANT:
            return constant(self.data[0] + other.data[0])
        if ZERO in (self, other):
            return other if self is ZERO else self
        return _commutative(Kind.ADD, self, other)

    def __mul__(self, other: Expression | float) -> Expression:
        other = _as_expression(other)
        if self.kind == other.kind == Kind.CONSTANT:
            return constant(self.data[0] * other.data[0])
        if ZERO in (self, other):
            return ZERO
        for factor, product in ((self, other), (other, self)):
            if factor.kind == Kind.CONSTANT and product.kind == Kind.MULTIPLY:
                for inner, rest in (product.arguments, product.arguments[::-1]):
                    if inner.kind == Kind.CONSTANT:
                        return rest * (factor * inner)
        if ONE in (self, other):
            return other if self is ONE else self
        return _commutative(Kind.MULTIPLY, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Expression:
        return self * -1

    def __sub__(self, other: Expression | float) -> Expression:
        return self + -other

    def __rsub__(self, other: float) -> Expression:
        return -self + other


_nodes: dict[tuple, Expression] = {}


def _node(kind: Kind, arguments: tuple[Expression, ...], data: tuple) -> Expression:
    """Unlike `functools.cache`, this gives two threads that ask at once the same object."""
    key = (kind, arguments, data)
    return _nodes.get(key) or _nodes.setdefault(key, Expression(*key))


def _commutative(kind: Kind, left: Expression, right: Expression) -> Expression:
    return _node(kind, (left, right) if left.fingerprint <= right.fingerprint else (right, left), ())


def _as_expression(value: Expression | float) -> Expression:
    return value if isinstance(value, Expression) else constant(value)


def constant(value: float) -> Expression:
    return _node(Kind.CONSTANT, (), (float(value) + 0.0,))


ZERO = constant(0)
ONE = constant(1)


def load(operand: int, segment: int) -> Expression:
    return _node(Kind.LOAD, (), (operand, segment))


def rsqrt(value: Expression) -> Expression:
    """1 / √value. With sums and products it spells norms, quotients and saturating functions."""
    return _node(Kind.RSQRT, (value,), ())


def exponential(value: Expression) -> Expression:
    return _node(Kind.EXPONENTIAL, (value,), ())


def sigmoid(value: Expression) -> Expression:
    """1 / (1 + exp(−value)). Spelled that way, its derivatives would overflow."""
    return _node(Kind.SIGMOID, (value,), ())


def logarithm(value: Expression) -> Expression:
    """Of a positive number that is finite and not subnormal."""
    return _node(Kind.LOGARITHM, (value,), ())


def minimum(value: Expression, limit: float) -> Expression:
    """Unlike with `relu`, a huge value, or NaN, gives exactly the `limit`. It has no derivative."""
    return _node(Kind.MINIMUM, (value,), (float(limit),))


def floor(value: Expression) -> Expression:
    return _node(Kind.FLOOR, (value,), ())


def is_positive(value: Expression) -> Expression:
    """One or zero."""
    return _node(Kind.STEP, (value,), ())


def relu(value: Expression) -> Expression:
    """max(value, 0)"""
    return value * is_positive(value)


def total(terms: Iterable[Expression | float]) -> Expression:
    return functools.reduce(Expression.__add__, terms, ZERO)


def evaluation_order(roots: Iterable[Expression]) -> list[Expression]:
    """Every node that `roots` need, once, after its arguments."""
    done: dict[Expression, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [argument for argument in stack[-1].arguments if argument not in done]
        if waiting:
            # Constants and loads go last, next to their use, to hold a register briefly.
            stack += sorted(waiting, key=lambda argument: bool(argument.arguments))
        else:
            done[stack.pop()] = None
    return list(done)


def substituted(
    roots: Sequence[Expression], parts: Mapping[Expression, Expression]
) -> tuple[Expression, ...]:
    """`roots`, with each of the `parts` replaced."""
    new = dict(parts)
    for node in evaluation_order(roots):
        if node not in new:
            arguments = tuple(new[argument] for argument in node.arguments)
            is_pair = len(arguments) == 2
            new[node] = (
                _commutative(node.kind, *arguments) if is_pair else _node(node.kind, arguments, node.data)
            )
    return tuple(new[root] for root in roots)


def vjp(
    roots: Sequence[Expression], cotangents: Sequence[Expression]
) -> tuple[dict[Expression, Expression], list[Expression]]:
    """The derivative of Σ cotangent · root with respect to each node, the cotangents held fixed.

    Also gives their partial sums as they arise. In that order, few values are needed for long.
    """
    adjoints: dict[Expression, Expression] = {}
    partial_sums: list[Expression] = []

    def contribute(node: Expression, amount: Expression) -> None:
        is_sum = node in adjoints
        adjoints[node] = adjoints.get(node, ZERO) + amount
        if is_sum:
            partial_sums.append(adjoints[node])

    for root, cotangent in zip(roots, cotangents, strict=True):
        contribute(root, cotangent)
    for node in reversed(evaluation_order(roots)):
        adjoint = adjoints.get(node, ZERO)
        if node.kind == Kind.ADD:
            for argument in node.arguments:
                contribute(argument, adjoint)
        elif node.kind == Kind.MULTIPLY:
            left, right = node.arguments
            contribute(left, adjoint * right)
            contribute(right, adjoint * left)
        elif node.kind == Kind.RSQRT:
            contribute(node.arguments[0], adjoint * (node * node * node * -0.5))
        elif node.kind == Kind.EXPONENTIAL:
            contribute(node.arguments[0], adjoint * node)
        elif node.kind == Kind.SIGMOID:
            contribute(node.arguments[0], adjoint * (node - node * node))
        elif node.kind == Kind.LOGARITHM:
            root = rsqrt(node.arguments[0])
            contribute(node.arguments[0], adjoint * (root * root))
        elif node.kind == Kind.MINIMUM and adjoint is not ZERO:
            raise ValueError("minimum has no derivative: use relu")
    return adjoints, partial_sums
