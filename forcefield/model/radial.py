"""Learned functions of distance, as the control points of one spline per ordered pair of groups.

A small network runs on the knots, not on the edges, so its cost does not grow with the structure.
"""

import numpy as np

from forcefield.model import spline
from forcefield.model.blueprint import Blueprint, Symbols, activation, plain
from forcefield.model.domain import Domain
from ops.forms import Buffer, Form, Index, Operand, total

BASIS_FUNCTIONS = 6  # more fit the training frames better, and extrapolate worse
_WIDTH = 32
_PACE = 0.2  # every function of distance moves with these weights
_OWN_SHARE = 0.6  # of a spline's own first weights, beside those that all share


def knot_inputs(cutoff: float, domain: Domain) -> np.ndarray:
    """[splines, points, BASIS_FUNCTIONS + 1]: Bessel functions of about unit size, then an envelope."""
    distances = spline.knot_distances(cutoff, domain)[..., None].clip(min=0)
    bessel = np.sin(np.arange(1, BASIS_FUNCTIONS + 1) * np.pi * distances / cutoff) / (distances + 0.3)
    envelope = (1 - (distances / cutoff) ** 2) ** 2
    envelope[:, 1 - spline.SPAN :] = 0  # the value and two derivatives vanish at the cutoff
    return np.concatenate([bessel * 3 * BASIS_FUNCTIONS**-0.5, envelope], axis=2)


def hidden_features(blueprint: Blueprint, knots: Buffer, knot_splines: Index, knot_zeros: Index) -> Buffer:
    """[knots, 1, width], from which each layer takes its own linear combinations.

    `knots` holds rows of `knot_inputs`, and `knot_splines` says which spline each belongs to.
    """

    def first(inputs: Symbols, shared: Symbols, own: Symbols) -> list[Symbols]:
        terms = (x * (a + _OWN_SHARE * b) for x, a, b in zip(inputs[:-1], shared, own, strict=True))
        return [[activation(_PACE * total(terms))]]

    def second(inputs: Symbols, hidden: Symbols) -> list[Symbols]:
        return [[activation(hidden[0]) * inputs[-1]]]

    shared = blueprint.weight("radial_shared", 1, BASIS_FUNCTIONS, _WIDTH, spread=1 / _PACE)
    own = blueprint.weight("radial_pair", "pairs of groups", BASIS_FUNCTIONS, _WIDTH, spread=0.3 / _PACE)
    inputs, single = plain(BASIS_FUNCTIONS + 1), Operand(1)
    weights = [Operand(BASIS_FUNCTIONS, index) for index in range(2)]
    (hidden,) = Form([inputs, *weights], [single], first, _WIDTH)(
        knots, shared, own, indices=(knot_zeros, knot_splines)
    )
    return Form([inputs, single], [single], second, _WIDTH)(
        knots, blueprint.linear("radial_hidden", hidden, _WIDTH, _PACE)
    )[0]


def scaled(hidden: Buffer, gain: Buffer, knot_zeros: Index) -> Buffer:
    """`hidden` times the one number in `gain`."""
    inputs = [Operand(1), plain(1, index=0)]
    form = Form(inputs, [Operand(1)], lambda hidden, gain: [[hidden[0] * gain[0]]], _WIDTH)
    return form(hidden, gain, indices=[knot_zeros])[0]
