import numpy as np
import pytest

from forcefield.model.blocks.coupling import Path, coupling_paths, gaunt_block
from forcefield.model.blocks.harmonics import component_count, components, spherical_harmonics
from forcefield.model.blocks.routes import (
    as_harmonics,
    couple_along_edge,
    edge_routes,
    gaunt_factor,
    highest_power,
    powers_of,
)

DIRECTION = [2 / 7, -3 / 7, 6 / 7]


@pytest.mark.parametrize(("result", "source"), [(3, 0), (2, 1), (2, 2), (3, 3)])
def test_routes_span_the_same_maps_as_all_coupling_paths(result, source):
    harmonics = np.array(spherical_harmonics(*DIRECTION, result + source))
    by_paths = []
    for path in coupling_paths(result, source, result + source):
        by_paths.append(np.zeros((component_count(result), component_count(source))))
        block = gaunt_block(path) @ harmonics[components(path.right)]
        by_paths[-1][np.ix_(components(path.result), components(path.left))] = block

    routes = edge_routes(result, source)

    def product(weights, features):
        return as_harmonics(couple_along_edge(routes, weights, [*features], powers_of(DIRECTION, 3)))

    by_routes = [
        np.transpose([product(weights, features) for features in np.eye(component_count(source))])
        for weights in np.eye(len(routes))
    ]
    ranks = [
        np.linalg.matrix_rank(np.reshape(maps, (len(maps), -1)), tol=1e-8)
        for maps in (by_paths, by_routes, by_paths + by_routes)
    ]
    assert ranks == [len(routes)] * 3


@pytest.mark.parametrize(("result", "source"), [(r, s) for r in range(5) for s in range(min(r, 3) + 1)])
def test_a_route_is_two_products_with_the_harmonics_of_the_edge(result, source):
    """Stored weights mean this, however it is computed."""
    rng, routes = np.random.default_rng(0), edge_routes(result, source)
    weights, features = rng.normal(size=len(routes)), rng.normal(size=component_count(source))
    harmonics, expected = np.array(spherical_harmonics(*DIRECTION, 4)), np.zeros(component_count(result))
    for route, weight in zip(routes, weights, strict=True):
        feature = weight * features[components(route.source)]
        for new, old in ((route.via, route.source), (route.result, route.via)):
            path = Path(new, old, abs(new - old))
            feature = gaunt_block(path) @ harmonics[components(path.right)] @ feature
        expected[components(route.result)] += feature

    weights *= [*map(gaunt_factor, routes)]
    found = couple_along_edge(
        routes, weights, [*features], powers_of(DIRECTION, highest_power(result, source))
    )
    np.testing.assert_allclose(as_harmonics(found), expected, atol=1e-10)
