import numpy as np
import pytest

from forcefield.model.blocks.coupling import couple_along_edge, coupling_paths, edge_routes, gaunt_block
from forcefield.model.blocks.harmonics import component_count, components, spherical_harmonics
from ops.forms.expression import constant


@pytest.mark.parametrize(("result", "source"), [(3, 0), (2, 1), (2, 2), (3, 3)])
def test_routes_span_the_same_maps_as_all_coupling_paths(result, source):
    harmonics = np.array(spherical_harmonics(*np.array([2, -3, 6]) / 7, result + source))
    by_paths = []
    for path in coupling_paths(result, source, result + source):
        by_paths.append(np.zeros((component_count(result), component_count(source))))
        block = gaunt_block(path) @ harmonics[components(path.right)]
        by_paths[-1][np.ix_(components(path.result), components(path.left))] = block

    routes = edge_routes(result, source)

    def product(weights, features):
        symbols = [[*map(constant, each)] for each in (weights, features, harmonics)]
        return [each.data[0] for each in couple_along_edge(routes, *symbols)]

    by_routes = [
        np.transpose([product(weights, features) for features in np.eye(component_count(source))])
        for weights in np.eye(len(routes))
    ]
    ranks = [
        np.linalg.matrix_rank(np.reshape(maps, (len(maps), -1)), tol=1e-8)
        for maps in (by_paths, by_routes, by_paths + by_routes)
    ]
    assert ranks == [len(routes)] * 3
