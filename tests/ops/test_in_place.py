"""A few updates into a large destination."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import ops

ROWS, WIDTH = 20_000, 4
INDEX = torch.tensor([7, -1, 7, 300, 7])
SPREAD = torch.stack([INDEX, INDEX.flip(0), INDEX % 5, INDEX], dim=1)
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T.contiguous().T,
    "stepped": lambda x: x.repeat_interleave(2, dim=0)[::2],
    "columns": lambda x: x.repeat(1, 2)[:, 1 : WIDTH + 1],
}
CALLS = {
    "rows": ("scatter_nd_add", lambda u: (INDEX[:, None], u)),
    "entries": ("scatter_nd_add", lambda u: (torch.stack([INDEX, INDEX % 3 - 2], dim=1), u[:, 0])),
    "nothing": ("scatter_add", lambda u: (0, INDEX[:0], u)),
    "overwrite": ("scatter", lambda u: (INDEX, u)),
    "replace by the sum": ("scatter", lambda u: (INDEX, u, False)),
    "add": ("scatter_add", lambda u: (0, SPREAD, u)),
    "across": ("scatter_add", lambda u: (1, SPREAD % WIDTH, u)),
    "broadcast": ("put_along_axis", lambda u: (INDEX[:, None], u, 0, "mul")),
    **{
        f"{reduce} {own}": ("scatter_reduce", lambda u, reduce=reduce, own=own: (0, SPREAD, u, reduce, own))
        for reduce, own in [("mean", True), ("mean", False), ("prod", False), ("amax", True), ("amin", False)]
    },
}


def operands(dtype):
    generator = torch.Generator().manual_seed(0)
    return [(3 * torch.randn(rows, WIDTH, generator=generator)).to(dtype) for rows in (ROWS, len(INDEX))]


def allocated_bytes(function):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as found:
        function()
    return sum(max(each.self_cpu_memory_usage, 0) for each in found.events())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_cost_follows_the_updates(layout, dtype):
    start, updates = operands(dtype)
    targets = {name: LAYOUTS[layout](start.clone()) for name in CALLS}
    expected = {key: getattr(ops, name)(targets[key], *rest(updates)) for key, (name, rest) in CALLS.items()}

    def scatter_all():
        for key, (name, rest) in CALLS.items():
            assert getattr(ops, f"{name}_")(targets[key], *rest(updates)) is targets[key]

    assert allocated_bytes(scatter_all) < ROWS  # any array with an entry per row is larger
    torch.testing.assert_close(targets, expected, rtol=0, atol=0)


@pytest.mark.parametrize("call", CALLS)
def test_recording_derivatives_costs_no_copy_and_gives_the_same(call):
    name, rest = CALLS[call]
    leaves = [each.requires_grad_() for each in operands(torch.float64)]
    target = LAYOUTS["transposed"](leaves[0])
    assert allocated_bytes(lambda: getattr(ops, f"{name}_")(target, *rest(leaves[1]))) < ROWS

    def derivatives(result):
        first = torch.autograd.grad(result.sin().sum(), leaves, create_graph=True)
        return result, first, torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    torch.testing.assert_close(
        derivatives(target), derivatives(getattr(ops, name)(leaves[0], *rest(leaves[1])))
    )


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint16, torch.uint64, torch.complex128, torch.float8_e5m2]
)
def test_any_dtype_is_assigned_and_an_overlapping_source_is_read_first(dtype):
    target = LAYOUTS["transposed"](operands(torch.float32)[0].abs().to(dtype))
    expected = ops.scatter(target, INDEX, target[4:9])
    assert ops.scatter_(target, INDEX, target[4:9]).tolist() == expected.tolist()


def test_a_call_that_fails_writes_nothing():
    start, updates = operands(torch.float16)
    target = start.clone()
    with pytest.raises(IndexError):
        ops.scatter_nd_add_(target, torch.tensor([[0], [1], [2], [3], [ROWS]]), updates)
    with pytest.raises(RuntimeError):
        ops.scatter_nd_add_(target[:1].expand(ROWS, WIDTH), INDEX[:, None], updates)
    with pytest.raises(RuntimeError):
        ops.scatter_nd_add_(target.requires_grad_(), INDEX[:, None], updates)
    assert torch.equal(target, start)
