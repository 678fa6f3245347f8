"""The float32 kernels against the float64 reference, wherever the model passes from one piece to another."""

import functools

import numpy as np
import pytest
import torch
from ase import Atoms
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

from forcefield.model.blocks import prior, spline, version1
from ops.forms.cpu import plan
from ops.forms.gpu import form_kernel as form_triton
from ops.forms.gpu import launch as form_launch
from ops.kernels import compiler
from ops.kernels.triton_kernel import TritonKernel
from tests.support import as_frame, random_potential

NARROWER = {16: ("x86-64", ""), 32: ("haswell", "+avx,+avx2,+fma")}
HOST = compiler.host()


def switches(network):
    """[pairs, switches] Å. The limits are set so low that one neighbour passes both."""
    network.set_prior(fewest_bonds=np.full(2, 0.5), most_bonds=np.full(2, 0.6))
    tables = network.tables()
    (broken, per_width), (lower, upper) = tables["bonds"].T[..., None], tables["limits"][0]
    corners = 1 + prior._ROUNDING * np.array([-1, 0, 1])
    counts = [*corners / lower, *corners / upper]
    places = [brentq(lambda x, c=c: x**3 * (10 - 15 * x + 6 * x**2) - c, 0, 1, xtol=1e-14) for c in counts]
    return np.hstack([1 / tables["cores"][:, :1], broken - np.array([0, *places, 1]) / per_width])


def switches_of_version_1(network):
    bindings = np.array([-version1._BARRIER_HEIGHT, 0])  # both switches on the binding energy
    steps = {"core_heights": np.ones((2, 2)), "bare_heights": np.full((2, 2), 0.5)}
    network.set_prior(bindings=bindings, hydrogen_bonds=np.array([0, 1.1]), **steps)
    ramps, shortest = network.tables()["ramps"], network.statistics.shortest_distances.reshape(-1, 1)
    ends, slopes = ramps[:, ::2], ramps[:, 1::2]
    assert ends[:, 1].min() < network.cutoff  # there is a barrier
    onsets = shortest * [version1.CORE_ONSET, version1.BARE_ONSET]
    fade = np.full((4, 1), network.cutoff * (1 - version1._COUNT_FADE))
    return np.hstack([ends, ends - 1 / slopes, onsets, fade])


def model_and_boundaries(version=2, **shape):
    """A potential for H and C, and for each pair of them the distances of its knots, switches and guards."""
    frame = as_frame(Atoms("C2H2", [[0, 0, 0], [1.3, 0, 0], [-0.5, 0.9, 0], [-0.6, -0.5, 0.6]]))
    potential = random_potential([frame], "reference", layers=1, max_degree=1, version=version, **shape)
    network, cutoff, numbers = potential.network, potential.cutoff, potential.statistics.numbers
    network.weights["readout"].data *= 300  # so that the network matters as much as the rest
    others = (switches if version > 1 else switches_of_version_1)(network)
    _, entry, start, softness, scale, bend, edge, per_depth = network.tables()["spline_grids"].T[..., None]
    places = np.arange(spline.PIECES) / spline.PIECES / spline._JUST_BELOW_ONE
    reach = (places * bend / (1 - places + places * bend) - entry) / scale
    reach[reach <= 0] = np.nan  # a knot before the pair's entry
    knots = start + (reach**2 - softness**2) / (2 * reach)
    inside = (edge - knots).clip(min=0)
    inside[inside * per_depth >= 1] = np.nan  # a knot beyond where the network has levelled off
    columns = [
        knots + inside - inside / np.sqrt(1 - (inside * per_depth) ** 2),
        edge,
        others,
        np.full((4, 1), cutoff),
    ]
    rows = zip([(first, second) for first in numbers for second in numbers], np.hstack(columns), strict=True)
    return potential, [(pair, each) for pair, row in rows for each in np.unique(row) if 0.3 < each <= cutoff]


def structures(boundaries, repeats):
    """Dimers within float32's rounding of each boundary. A third atom adds the switch at two neighbours."""
    rng, numbers, positions = np.random.default_rng(0), [], []
    for pair, distance in boundaries:
        for repeat in range(repeats):
            size = 3 if repeat == 2 else 2
            corners = np.array([[0, 0, 0], [1, 0, 0], [0.5, 0.75**0.5, 0]])[:size]
            length = distance * (1 + rng.uniform(-1e-7, 1e-7))
            numbers.append([*pair, pair[1]][:size])
            positions.append(Rotation.random(random_state=rng).apply(length * corners))
    return np.concatenate(numbers), np.concatenate(positions), [*map(len, numbers)]


def results(potential, numbers, positions, sizes):
    """Energies, forces, the Hessians' rows for each first atom, and the weights' gradient of a force loss."""
    positions = torch.tensor(positions, requires_grad=True)
    outputs = potential(numbers, positions, sizes)
    found = {"energies": outputs.energies[:, None], "forces": outputs.forces}
    sums = outputs.forces[np.cumsum(sizes) - sizes].sum(dim=0)
    found["hessians"] = torch.hstack(
        [torch.autograd.grad(each, positions, retain_graph=True)[0] for each in sums]
    )
    labels = torch.from_numpy(np.random.default_rng(1).normal(size=positions.shape))
    named = dict(potential.named_parameters())
    loss = (outputs.forces - labels).square().add(1).log().sum()  # the cores must not drown the rest
    gradients = torch.autograd.grad(loss, [*named.values()])
    found |= {name: each.reshape(1, -1) for name, each in zip(named, gradients, strict=True)}
    return {name: each.detach().double().cpu() for name, each in found.items()}


def assert_agreement(repeats, device="cpu", **shape):
    potential, boundaries = model_and_boundaries(**shape)
    batch = structures(boundaries, repeats)
    expected = results(potential, *batch)
    potential.use_backend("auto")
    for name, found in results(potential.to(device, torch.float32), *batch).items():
        sizes = expected[name].abs().amax(dim=1)
        errors = (found - expected[name]).abs().amax(dim=1) / (sizes + sizes.mean())
        assert errors.max() < 2e-4, f"{name}: {int((errors >= 2e-4).sum())} of {len(errors)} rows differ"


@pytest.mark.parametrize("width", [16, 32, 64])
def test_each_vector_width_on_every_boundary(width, monkeypatch):
    if width > HOST.vector_bytes:
        pytest.skip(f"this processor has no vectors of {width} bytes")
    if width < HOST.vector_bytes:
        monkeypatch.setattr(compiler, "host", lambda: compiler.Target(HOST.triple, *NARROWER[width]))
        monkeypatch.setattr(plan, "loaded", compiler.loaded.__wrapped__)
    # One whole vector and a rest. No other test has this shape, so no kernel of another width is reused.
    assert_agreement(repeats=12, channels=width // 4 + 1, cutoff=3.1)


def test_a_model_of_version_1_on_every_boundary():
    assert_agreement(repeats=12, channels=8, cutoff=3.1, version=1)


def test_tritons_interpreter_on_every_boundary(triton, monkeypatch):
    """Its time goes by the block, so blocks are large here, and the trial of each kernel is left out."""

    def untried(variant, device):
        return TritonKernel(form_triton.triton_source(*variant))

    monkeypatch.setattr(form_triton, "_THREADS", 8192)
    monkeypatch.setattr(form_launch, "_checked_kernel", functools.cache(untried))
    assert_agreement(repeats=6, channels=2, cutoff=3.1)


def test_a_gpu_on_every_boundary(cuda):
    assert_agreement(repeats=12, device=cuda, channels=9, cutoff=3.1)
