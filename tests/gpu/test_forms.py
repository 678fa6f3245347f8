"""Generated GPU kernels against the reference, in Triton's interpreter and on hardware."""

import json
import os
import sys

import pytest
import torch
from ase import Atoms

from forcefield.data.batch import Batch
from ops.core import bounds
from ops.forms.gpu import launch as form_launch
from tests.ops.forms.test_chain import Example
from tests.support import as_frame, python, random_potential

TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-11}
COMPILING = """
import json, sys
from ops.kernels.triton_kernel import Source, TritonKernel, without_coalescing
sources = [Source(*each) for each in json.load(sys.stdin)]
for number, source in enumerate(sources):
    for capability in (80, 90):
        with without_coalescing():
            stages = TritonKernel(source).assembly(capability)
        assert stages["cubin"] and f".target sm_{capability}" in stages["ptx"]
        assert "*fp32" in source.signature.values() or ".f32" not in stages["ptx"] or "tl.exp" in source.text
    if number % 10 == 0:
        assert TritonKernel(source).assembly(90)["cubin"] == stages["cubin"]
print(len(sources))
"""


def assert_close(found, expected, dtype):
    for ours, theirs in zip(found, expected, strict=True):
        size = float(theirs.detach().abs().max()) if theirs.numel() else 0
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=TOLERANCES[dtype] * size)


def derivatives(example, dtype, device="cpu", reference=False, orders=2, **sizes):
    """The outputs, and the gradients of the squares of each order's results."""
    floats, indices = example.tensors(dtype, **sizes)
    floats = [each.detach().to(device).requires_grad_() for each in floats]
    results = [*(last := example(floats, [each.to(device) for each in indices], reference))]
    for _ in range(orders):
        total = sum(each.square().mean() for each in last)
        results += (last := torch.autograd.grad(total, floats, create_graph=True))
    return results


def model_results(dtype, device="cpu", backend="auto", **architecture):
    """Everything that a call gives, and the double gradient. One pair is within its repulsive core."""
    atoms = Atoms("CH2", [[0, 0, 0], [1.1, 0.1, 0], [-0.4, 0.9, 0.3]], cell=[4.2, 9, 9], pbc=True)
    ion = Atoms("CH", [[0, 0, 0], [0.2, 0.3, 1.1]], info={"charge": 1})
    with pytest.MonkeyPatch.context() as patch:  # only what is compared goes through the interpreter
        patch.setattr("ops.forms.chain.DEVICE_TYPES", ())
        potential = random_potential([as_frame(atoms), as_frame(ion)], backend, **architecture)
    potential.to(device, dtype)
    ion.positions *= 0.7
    graph = Batch.of([potential.prepare(as_frame(each)) for each in (atoms, ion)])
    found = potential.without_offsets(graph)
    results = [found.energies, found.forces, found.stress]
    return [
        *results,
        *torch.autograd.grad(sum(each.square().sum() for each in results), [*potential.parameters()]),
    ]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("channels", [1, 13, 130])
def test_a_chain_matches_the_reference_to_the_second_gradient(device, channels, dtype):
    example = Example(channels)
    assert_close(derivatives(example, dtype, device), derivatives(example, dtype, reference=True), dtype)


def test_autocast_changes_nothing_under_triton(triton):
    with torch.autocast("cpu"):
        found = derivatives(Example(5), torch.float32, orders=0)
    assert_close(found, derivatives(Example(5), torch.float32, reference=True, orders=0), torch.float32)


def test_a_third_derivative_and_no_items(device):
    example = Example(3, with_gradient=True)
    assert_close(
        *(derivatives(example, torch.float64, *each) for each in [(device,), ("cpu", True)]), torch.float64
    )
    empty = derivatives(example, torch.float64, device, orders=0, edges=0)
    assert not empty[0].any() and empty[1].shape == (0, 2)


def test_deterministic_mode_scatters_nothing_atomically(device, deterministic, unchecked, monkeypatch):
    example, sources = Example(5), recorded_sources(monkeypatch)
    first, second = (derivatives(example, torch.float32, device, edges=60) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert_close(first, derivatives(example, torch.float32, reference=True, edges=60), torch.float32)
    assert sources and all(each.index is None for variant, _ in sources for each in variant[0].outputs)


@pytest.mark.parametrize(("which", "value"), [(0, 4), (1, -1), (2, 4), (1, 2**32)])
def test_a_bad_index_raises_or_sets_the_deferred_flag(device, which, value):
    example = Example(13)
    floats, indices = example.tensors()
    indices[which][3] = value
    tensors = [each.to(device) for each in floats], [each.to(device) for each in indices]
    with pytest.raises(IndexError, match=rf"indices\[{which}\]\[3\] is {value}"):
        example(*tensors)
    with bounds.deferred(flag := bounds.new_flag(device)):
        example(*tensors)
    assert flag


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [("tl.rsqrt", "tl.sqrt", "results differ"), ("tl.rsqrt", "tl.no_such_thing", "failed to compile")],
)
def test_the_reference_stands_in_for_a_faulty_kernel(device, unchecked, monkeypatch, right, wrong, message):
    def spoiled(*variant, real=form_launch.triton_source):
        return (source := real(*variant))._replace(text=source.text.replace(right, wrong))

    monkeypatch.setattr(form_launch, "triton_source", spoiled)
    with pytest.warns(RuntimeWarning, match=message):
        found = derivatives(Example(5), torch.float32, device, orders=1)
    assert_close(found, derivatives(Example(5), torch.float32, reference=True, orders=1), torch.float32)


def test_without_triton_the_warning_says_what_to_install(triton, unchecked, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.warns(RuntimeWarning, match=r"pip install .*gpu"):
        derivatives(Example(5), torch.float32, orders=0)


def recorded_sources(monkeypatch):
    sources, real = [], form_launch.triton_source

    def recording(*variant):
        sources.append((variant, real(*variant)))
        return sources[-1][1]

    monkeypatch.setattr(form_launch, "triton_source", recording)
    return sources


@pytest.mark.parametrize(
    ("dtype", "more"),
    [
        (torch.float32, {}),
        (torch.float64, {}),
        (torch.float32, {"electrostatics": True, "layers": 1, "channels": 24}),
    ],
    ids=["float32", "float64", "polar"],
)
@pytest.mark.slow
def test_the_models_triton_kernels_match_the_reference_and_compile(
    triton, unchecked, monkeypatch, tmp_path, dtype, more
):
    sources, shape = recorded_sources(monkeypatch), {"channels": 3, "max_degree": 1, "cutoff": 3.0, **more}
    assert_close(model_results(dtype, **shape), model_results(dtype, backend="reference", **shape), dtype)
    environment = os.environ | {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "TRITON_ALWAYS_COMPILE": "1",
    }
    finished = python(
        "-c", COMPILING, input=json.dumps([each for _, each in sources]), env=environment, timeout=900
    )
    assert finished.returncode == 0, finished.stderr
    assert int(finished.stdout) > 40


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    "shape", [{}, {"electrostatics": True, "channels": 8, "max_degree": 1}], ids=["default", "polar"]
)
def test_the_model_on_cuda_equals_the_cpu(cuda, dtype, shape):
    assert_close(model_results(dtype, cuda, **shape), model_results(dtype, **shape), dtype)
