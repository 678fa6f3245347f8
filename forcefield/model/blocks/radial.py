"""Learned functions of distance, as the control points of one spline per ordered pair of groups.

A small network runs on the knots, not on the edges, so its cost does not grow with the structure.
"""

import numpy as np
from torch import Tensor

from forcefield.model.blocks import spline
from forcefield.model.blocks.builder import Builder, activation
from ops.forms import Buffer, Symbols, form, total

_BASIS_FUNCTIONS = 6  # more fit the training frames better, and extrapolate worse
_WIDTH = 32
_FIRST_KNOT = 0.14  # of the way along the basis functions
_RATE = 0.2  # a multiplier of the learning rate; every function of distance moves with these weights
_OWN_WEIGHT = 0.6  # of a spline's own first weights, beside those that all share


def hidden_features(builder: Builder, layers: int) -> list[Buffer]:
    """For each layer, [knots, 1, width] times its gain. It takes its own linear combinations of them."""

    def first(inputs: Symbols, shared: Symbols, own: Symbols) -> Symbols:
        terms = (x * (a + _OWN_WEIGHT * b) for x, a, b in zip(inputs[:-1], shared, own, strict=True))
        return [activation(_RATE * total(terms))]

    def second(inputs: Symbols, hidden: Symbols) -> Symbols:
        return [activation(hidden[0]) * inputs[-1]]

    inputs = builder.table("knot_inputs", "knots", _BASIS_FUNCTIONS + 1)
    splines, zeros = builder.index("knot_splines", "knots"), builder.index("knot_zeros", "knots")
    shared = builder.weight("radial_shared", 1, _BASIS_FUNCTIONS, _WIDTH, std=1 / _RATE)
    own = builder.weight("radial_pair", "pairs of groups", _BASIS_FUNCTIONS, _WIDTH, std=0.3 / _RATE)
    hidden = form(first, inputs=inputs, shared=shared.at(zeros), own=own.at(splines))
    hidden = form(second, inputs=inputs, hidden=builder.linear("radial_hidden", hidden, _WIDTH, _RATE))
    gains = [builder.table(f"gain{layer}", 1, 1) for layer in range(layers)]
    return [form(lambda x, gain: [x[0] * gain[0]], x=hidden, gain=each.at(zeros)) for each in gains]


def even_knots(count: int) -> np.ndarray:
    """[count, spline.POINTS], for `tables`: the same for every spline."""
    return np.tile(_FIRST_KNOT + (1 - _FIRST_KNOT) * spline.KNOTS, (count, 1))


def tables(knots: np.ndarray, length: float, gains: Tensor) -> dict[str, np.ndarray | Tensor]:
    """A knot's inputs are Bessel functions of about unit size, and then an envelope.

    `knots` [splines, spline.POINTS] are fractions of `length`, which is in Å.
    """
    knots = knots[..., None].clip(min=0)
    bessel = np.sin(np.arange(1, _BASIS_FUNCTIONS + 1) * np.pi * knots) / (length * knots + 0.3)
    envelope = (1 - knots**2) ** 2
    envelope[:, 1 - spline.SPAN :] = 0  # the value and two derivatives vanish at the cutoff
    inputs = np.concatenate(np.concatenate([bessel * 3 * _BASIS_FUNCTIONS**-0.5, envelope], axis=2))
    splines = np.arange(len(inputs)) // spline.POINTS
    return {
        "knot_inputs": inputs,
        "knot_splines": splines,
        "knot_zeros": np.zeros_like(splines),
        **{f"gain{layer}": gain.view(1, 1) for layer, gain in enumerate(gains)},
    }
