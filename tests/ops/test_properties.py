"""Every op against plain loops, over shapes, dtypes, strides and duplicates."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ops
from ops.core import execute
from tests.ops import loops

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
REALS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, *INTEGERS]
ORDERED = [*REALS, torch.bool]
ALL = [*ORDERED, torch.complex64, torch.complex128]
DTYPES = {
    "assign": ALL,
    "sum": ALL,
    "prod": ALL,
    "mean": [*REALS, torch.complex128],
    "amax": ORDERED,
    "amin": ORDERED,
}


def shapes(least_rank=0, least_size=0):
    return st.lists(st.integers(least_size, 3), min_size=least_rank, max_size=3).map(tuple)


@st.composite
def laid_out(draw, tensor):
    """`tensor` transposed, stepped or as it is; or its first slice, expanded."""
    layout = (
        draw(st.sampled_from(["plain", "transposed", "stepped", "expanded"])) if tensor.dim() else "plain"
    )
    if layout == "transposed":
        return tensor.transpose(0, -1).contiguous().transpose(0, -1)
    if layout == "stepped":
        return torch.stack([tensor, tensor], dim=-1)[..., 1]
    return tensor[..., :1].expand(tensor.shape) if layout == "expanded" else tensor


@st.composite
def values(draw, shape, dtype, special=False):
    """Small whole numbers, so that the order of a sum cannot matter and ties are common."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    parts = torch.randint(-2, 4, (2, *shape), generator=generator).double()
    tensor = torch.complex(*parts).to(dtype) if dtype.is_complex else parts[0].long().to(dtype)
    if special and dtype.is_floating_point:
        tensor[parts[1] == 3] = draw(st.sampled_from([math.nan, math.inf, -math.inf]))
    return draw(laid_out(tensor))


@st.composite
def positions(draw, shape, size):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    dtype = draw(st.sampled_from([torch.int32, torch.int64]))
    return draw(laid_out(torch.randint(-size, size, shape, generator=generator, dtype=dtype)))


def same(found, expected):
    torch.testing.assert_close(found, expected, equal_nan=True)


def check_all_forms(name, expected, x, *arguments, **options):
    before = x.clone()
    same(getattr(ops, name)(x, *arguments, **options), expected)
    same(x, before)
    out = torch.empty_like(before)
    assert getattr(ops, name)(x, *arguments, **options, out=out) is out
    same(out, expected)
    for destination in (before.contiguous().clone(), torch.stack([before, before], dim=-1)[..., 0]):
        assert getattr(ops, f"{name}_")(destination, *arguments, **options) is destination
        same(destination, expected)


@st.composite
def nd_cases(draw, dtypes):
    addressed, inner, outer = draw(shapes(least_size=1)), draw(shapes())[:2], draw(shapes())[:2]
    columns = [draw(positions(outer, size)).long() for size in addressed]
    index = torch.stack(columns, dim=-1) if columns else torch.zeros(*outer, 0, dtype=torch.int64)
    dtype = draw(st.sampled_from(dtypes))
    return draw(values(addressed + inner, dtype)), index, draw(values(outer + inner, dtype))


@seeded
@given(nd_cases(ALL))
def test_nd_ops(case):
    x, index, updates = case
    check_all_forms("scatter_nd_add", loops.scatter_nd(x, index, updates), x, index, updates)
    same(ops.scatter_nd(index.int(), updates, x.shape), loops.scatter_nd(torch.zeros_like(x), index, updates))
    same(ops.gather_nd(x, index), loops.gather_nd(x, index))


@seeded
@given(st.data(), st.sampled_from(ALL), st.booleans())
def test_scatter(data, dtype, overwrite):
    size, count, inner = data.draw(st.integers(1, 4)), data.draw(st.integers(0, 6)), data.draw(shapes())[:2]
    x, index = data.draw(values((size, *inner), dtype)), data.draw(positions((count,), size))
    updates = data.draw(values((count + data.draw(st.integers(0, 1)), *inner), dtype))
    expected = loops.scatter_nd(
        x, index[:, None], updates, "assign" if overwrite else "sum", include_self=False
    )
    check_all_forms("scatter", expected, x, index, updates, overwrite)


@st.composite
def axis_cases(draw, dtypes, special):
    """x, the index, the same index expanded, the axis and `broadcast`."""
    shape, broadcast = draw(shapes(least_rank=1, least_size=1)), draw(st.booleans())
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    given = [draw(st.sampled_from([1, size]) if broadcast else st.integers(1, size)) for size in shape]
    full = list(shape if broadcast else given)
    given[axis] = full[axis] = draw(st.integers(0, 5))
    index = draw(positions(given, shape[axis]))
    return (
        draw(values(shape, draw(st.sampled_from(dtypes)), special)),
        index,
        index.expand(full),
        axis,
        broadcast,
    )


@pytest.mark.parametrize("reduce", DTYPES)
@settings(seeded, max_examples=60)
@given(data=st.data(), include_self=st.booleans())
def test_reductions_along_an_axis(reduce, data, include_self):
    special = reduce in ("amax", "amin", "assign")
    x, index, full, axis, broadcast = data.draw(axis_cases(DTYPES[reduce], special))
    extra = 0 if broadcast else data.draw(st.integers(0, 1))
    shape = index.shape if broadcast else [size + extra for size in full.shape]
    source = data.draw(values(shape, x.dtype, special))
    expected = loops.put(
        x, full, source.expand(full.shape) if broadcast else source, axis, reduce, include_self
    )
    check_all_forms("put_along_axis", expected, x, index, source, axis, reduce, include_self, broadcast)
    if not broadcast:
        check_all_forms("scatter_reduce", expected, x, axis, index, source, reduce, include_self)
        if reduce == "sum" and include_self:
            check_all_forms("scatter_add", expected, x, axis, index, source)


@seeded
@given(axis_cases(ALL, special=True))
def test_take_along_axis(case):
    x, index, full, axis, broadcast = case
    same(ops.take_along_axis(x, index, axis, broadcast), loops.take(x, full, axis))


@seeded
@given(st.data(), shapes(least_rank=1), st.sampled_from(ORDERED))
def test_running_extremes(data, shape, dtype):
    x, axis = data.draw(values(shape, dtype, special=True)), data.draw(st.integers(0, len(shape) - 1))
    for op, sign in [(ops.cummax, 1), (ops.cummin, -1)]:
        same(op(x, axis - len(shape)), loops.running(x, axis, sign))
        expected_values, expected_indices = loops.running(x.flatten(), 0, sign)
        same(op(x, dtype="int32"), (expected_values, expected_indices.int()))


@seeded
@given(
    st.data(), shapes(), st.integers(0, 3), st.sampled_from([torch.float64, torch.complex128]), st.booleans()
)
def test_solve(data, batch, size, dtype, left):
    a_batch, b_batch = ([data.draw(st.sampled_from([1, each])) for each in batch] for _ in range(2))
    a = data.draw(values((*a_batch[data.draw(st.integers(0, 1)) :], size, size), dtype)) + 20 * torch.eye(
        size
    )
    b = data.draw(values((*b_batch, *((size, 4) if left else (4, size))), dtype))
    x = ops.solve(a, b, left)
    assert x.shape[:-2] == torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    same(a @ x if left else x @ a, b.expand(x.shape))


@pytest.mark.parametrize("reduce", ["assign", "sum", "prod", "amax", "amin"])
@settings(seeded, max_examples=30)
@given(nd_cases([torch.float32, torch.int64, torch.int8, torch.bool]), st.booleans())
def test_the_route_for_other_devices(reduce, case, include_self):
    x, index, updates = case
    table = x.contiguous().clone()
    execute._torch_scatter(table, index, updates, reduce, include_self)
    same(table, loops.scatter_nd(x, index, updates, reduce, include_self))
    same(execute._torch_gather(x, index), loops.gather_nd(x, index))
