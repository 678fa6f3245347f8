import numpy as np
import pytest
from scipy.special import eval_legendre

from forcefield.model.blocks.coupling import coupling_paths, gaunt_block
from forcefield.model.blocks.harmonics import components, spherical_harmonics


def harmonics(seed, degree):
    directions = np.random.default_rng(seed).normal(size=(3, 20))
    directions /= np.linalg.norm(directions, axis=0)
    return directions, np.stack(spherical_harmonics(*directions, degree))


@pytest.mark.parametrize("degree", range(5))
def test_the_addition_theorem_holds(degree):
    (u, first), (v, second) = harmonics(0, 4), harmonics(1, 4)
    sums = (first * second)[components(degree)].sum(axis=0)
    np.testing.assert_allclose(
        sums, (2 * degree + 1) * eval_legendre(degree, (u * v).sum(axis=0)), atol=1e-12
    )


@pytest.mark.parametrize("path", coupling_paths(4, 4, 4), ids=str)
def test_coupling_a_direction_with_itself_gives_its_harmonics(path):
    values = harmonics(2, 4)[1]
    result, left, right = (values[components(degree)] for degree in path)
    ratios = np.einsum("kij,in,jn->kn", gaunt_block(path), left, right) / result
    assert abs(ratios.mean()) > 0.1
    np.testing.assert_allclose(ratios, ratios.mean(), rtol=1e-8)
