"""Each op gives its eager answer under every tracer and transform."""

import itertools
import shutil

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import ops
from tests.ops.examples import EXAMPLES
from tests.support import ROOT, python

every_example = pytest.mark.parametrize("name", EXAMPLES)
BACKEND = "inductor" if shutil.which("g++") or shutil.which("clang++") else "aot_eager"


def flat_inputs(name, **options):
    floats, indices = EXAMPLES[name].inputs(**options)
    return *floats, *indices


def with_gradients(function, inputs):
    inputs = [each.clone().requires_grad_(each.is_floating_point()) for each in inputs]
    result = function(*inputs)
    loss = sum(each.sin().sum() for each in (result if isinstance(result, list) else [result]))
    return result, torch.autograd.grad(loss, [each for each in inputs if each.requires_grad])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@every_example
def test_compiling_once_serves_every_size(name):
    function = EXAMPLES[name].function
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for size, stance in [(5, "default"), (9, "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(
                *(with_gradients(each, flat_inputs(name, size=size)) for each in (compiled, function))
            )


@pytest.mark.slow
def test_the_default_compiler():
    """One graph for several ops, as each call of the C++ compiler takes seconds."""

    def function(x, updates, index):
        names = ["scatter_nd_add", "scatter", "put_along_axis"]
        total = sum(EXAMPLES[name].function(x, updates, index) for name in names)
        return [ops.cummax(total, 0)[0], EXAMPLES["solve vector"].function(x @ x.T, total)]

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=BACKEND)
    for size in (5, 9):
        torch.testing.assert_close(
            *(with_gradients(each, flat_inputs("scatter", size=size)) for each in (compiled, function))
        )
    x, updates, index = flat_inputs("scatter", size=5)
    with pytest.raises(IndexError, match="is 5"):
        with_gradients(compiled, (x, updates, torch.full_like(index, 5)))


def test_a_failed_compiled_call_in_place_writes_nothing():
    x, compiled = torch.zeros(3), torch.compile(ops.scatter_nd_add_, fullgraph=True, backend="aot_eager")
    with pytest.raises(IndexError, match=r"index\[1, 0\] is 3"):
        compiled(x, torch.tensor([[0], [3]]), torch.ones(2))
    assert not x.any()
    compiled(x, torch.tensor([[0], [2]]), torch.ones(2))
    assert x.tolist() == [1, 0, 1]


def test_an_index_whose_length_depends_on_the_data_compiles():
    def function(x, index, src):
        kept = src > 1
        return ops.scatter_add(x, 0, index[kept], src[kept]) + ops.scatter_add(x, 0, index[kept], 1.0)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for src, expected in [([2.0, 0, 3], [3, 4]), ([0.0, 0, 0], [0, 0])]:
        assert compiled(torch.zeros(2), torch.tensor([0, 0, 1]), torch.tensor(src)).tolist() == expected


@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_a_traced_graph_refuses_inputs_that_do_not_fit(mode):
    x, index, updates = torch.zeros(3), torch.zeros(4, 1, dtype=torch.int64), torch.ones(4)
    traced = make_fx(lambda x, i, u: ops.gather_nd(ops.scatter_nd_add(x, i, u), i), tracing_mode=mode)(
        x, index, updates
    )
    for wrong in (index.repeat(10**6, 1), index.repeat(1, 2), index.float()):
        with pytest.raises((ValueError, TypeError)):
            traced(x, wrong, updates)
    with pytest.raises(ValueError, match="float64"):
        traced(x.double(), index, updates)


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.mark.slow
def test_exported_programs_run_in_a_new_process(tmp_path):
    for number, name in enumerate(EXAMPLES):
        inputs = flat_inputs(name, size=5)
        dynamic = (tuple((torch.export.Dim.AUTO,) * each.dim() for each in inputs),)
        program = torch.export.export(Wrapper(EXAMPLES[name].function), inputs, dynamic_shapes=dynamic)
        torch.export.save(program, tmp_path / f"{number}.pt2")
    script = """
import sys, torch
from tests.ops.examples import EXAMPLES
for number, example in enumerate(EXAMPLES.values()):
    floats, indices = example.inputs(size=7, seed=1)
    loaded = torch.export.load(f"{sys.argv[1]}/{number}.pt2").module()
    torch.testing.assert_close(loaded(*floats, *indices), example.function(*floats, *indices))
"""
    finished = python("-c", script, tmp_path, cwd=ROOT)
    assert finished.returncode == 0, finished.stderr


@every_example
def test_a_traced_gradient_serves_other_values_and_keeps_its_derivatives(name):
    def gradient(first, *rest):
        return torch.func.grad(lambda first: EXAMPLES[name].function(first, *rest).sin().sum())(first)

    traced = make_fx(gradient)(*flat_inputs(name))
    first, *rest = flat_inputs(name, seed=1)
    found, expected = (
        torch.func.jvp(lambda first, each=each: each(first, *rest), (first,), (first.cos(),))
        for each in (traced, gradient)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["scatter_nd_add", "prod with self", "solve vector"])
def test_forward_mode_inside_a_compiled_function(name):
    def tangent(first, *rest):
        return torch.func.jvp(lambda first: EXAMPLES[name].function(first, *rest), (first,), (first.cos(),))[
            1
        ]

    compiled = torch.compile(tangent, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*flat_inputs(name)), tangent(*flat_inputs(name)))


@every_example
def test_vmap_over_any_of_the_inputs(name):
    function, members = EXAMPLES[name].function, [flat_inputs(name, seed=seed) for seed in range(3)]
    for axes in itertools.product([None, -1], repeat=len(members[0])):
        # As in torch, what is written in place must itself be batched.
        if any(axes) and (axes[0] or name != "in place"):
            columns = list(zip(zip(*members, strict=True), axes, strict=True))
            batched = [torch.stack(column, dim=-1) if axis else column[0] for column, axis in columns]
            expected = [
                function(*(column[member if axis else 0] for column, axis in columns)) for member in range(3)
            ]
            torch.testing.assert_close(torch.vmap(function, axes)(*batched), torch.stack(expected))


@every_example
def test_meta_tensors_give_the_shapes(name):
    inputs = flat_inputs(name)
    found, expected = (
        with_gradients(EXAMPLES[name].function, each) for each in ([x.to("meta") for x in inputs], inputs)
    )
    for each, other in zip([found[0], *found[1]], [expected[0], *expected[1]], strict=True):
        assert (each.is_meta, each.shape, each.dtype) == (True, other.shape, other.dtype)


@every_example
def test_inference_mode(name):
    with torch.inference_mode():
        found = EXAMPLES[name].function(*flat_inputs(name))
    torch.testing.assert_close(found, EXAMPLES[name].function(*flat_inputs(name)))
