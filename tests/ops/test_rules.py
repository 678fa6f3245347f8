"""The rules of the manual, one by one, with values worked by hand."""

import math

import numpy as np
import pytest
import torch
from torch import tensor
from torch.func import jacfwd, jacrev, jvp

import ops
from tests.ops.examples import REDUCTIONS


def variable(*values):
    return tensor(values, dtype=torch.float64, requires_grad=True)


def into_one_slot(x, src, reduce, include_self=True):
    return ops.scatter_reduce(x, 0, torch.zeros(len(src), dtype=torch.int64), src, reduce, include_self)


def gradients(result, *inputs):
    return [each.tolist() for each in torch.autograd.grad(result, inputs, torch.ones_like(result))]


INDEXED = {
    "scatter_nd_add": lambda x, index: ops.scatter_nd_add(x, index[:, None], x[:2]),
    "scatter_nd": lambda x, index: ops.scatter_nd(index[:, None], x[:2], (3,)),
    "gather_nd": lambda x, index: ops.gather_nd(x, index[:, None]),
    "scatter": lambda x, index: ops.scatter(x, index, x),
    "put_along_axis": lambda x, index: ops.put_along_axis(x, index, 1.0, 0),
    "take_along_axis": lambda x, index: ops.take_along_axis(x, index, 0),
    "scatter_add": lambda x, index: ops.scatter_add(x, 0, index, x),
    "scatter_reduce": lambda x, index: ops.scatter_reduce(x, 0, index, x, "amax", False),
}


@pytest.mark.parametrize("name", INDEXED)
def test_index_dtypes_and_bounds(name):
    call, x = INDEXED[name], tensor([1.0, 2.0, 3.0])
    assert torch.equal(call(x, tensor([-3, -1], dtype=torch.int32)), call(x, tensor([0, 2])))
    for dtype in (torch.int16, torch.uint8, torch.bool, torch.float32):
        with pytest.raises(TypeError, match="int32 or int64"):
            call(x, torch.zeros(2, dtype=dtype))
    for value in (3, 7, -4, 2**32, 2**63 - 1, -(2**63)):
        with pytest.raises(
            IndexError, match=rf"index\[1(, 0)?\] is {value}, out of bounds for axis 0 of size 3"
        ):
            call(x, tensor([0, value]))


def test_an_axis_of_size_zero_has_no_valid_index():
    with pytest.raises(IndexError):
        ops.gather_nd(torch.zeros(0, 2), tensor([[0]]))
    with pytest.raises(IndexError):
        ops.scatter_nd_add(torch.zeros(2, 0), tensor([[2]]), torch.zeros(1, 0))


@pytest.mark.parametrize("index", [torch.zeros(0), torch.zeros(2, 0, 5, dtype=torch.bool)])
def test_an_empty_index_of_any_dtype_or_rank_does_nothing(index):
    x, src = variable(1, 2), variable(5, 6, 7)
    results = [ops.scatter_add(x, 0, index, src), ops.put_along_axis(x, index, src, 0)]
    for result in results + [ops.scatter_reduce(x, 0, index, src, reduce, False) for reduce in REDUCTIONS]:
        assert result.tolist() == [1, 2] and result.data_ptr() != x.data_ptr()
        assert gradients(result, x, src) == [[1, 1], [0, 0, 0]]


def test_offsets_are_64_bit():
    """Untouched pages of the table take no memory."""
    x = torch.empty(2**16 + 1, 2**16, dtype=torch.uint8)
    corner = tensor([[2**16, 5]], dtype=torch.int32)
    ops.scatter_(x, corner[:, 0], torch.full((1, 2**16), 7, dtype=torch.uint8))
    ops.scatter_nd_add_(x, corner, tensor([2], dtype=torch.uint8))
    assert x[-1, 4:6].tolist() == [7, 9] and ops.gather_nd(x, corner).item() == 9


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_a_failed_call_in_place_writes_nothing(reduce, requires_grad):
    x, index, src = torch.ones(3), tensor([0, 1, 3]), torch.full((3,), 5.0, requires_grad=requires_grad)
    with pytest.raises(IndexError):
        ops.scatter_reduce_(x, 0, index, src, reduce, False)
    with pytest.raises(IndexError):
        ops.scatter_nd_add_(x, index[:, None], src)
    with pytest.raises(IndexError):
        ops.scatter_nd_add(torch.zeros(3), index[:, None], src, out=x)
    assert x.tolist() == [1, 1, 1]


def test_writing_in_place_is_seen_by_autograd():
    weight, x = variable(1, 2), torch.ones(2, dtype=torch.float64)
    product = (weight * x).sum()
    ops.scatter_add_(x, 0, tensor([0]), 1.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    with pytest.raises(RuntimeError, match="leaf"):
        ops.scatter_add_(weight, 0, tensor([0]), 1.0)


def test_a_source_or_an_index_that_overlaps_the_destination_is_read_first():
    for share in (lambda x: x, lambda x: torch.from_numpy(x.numpy())):
        x = tensor([1, 2, 3, 4])
        assert ops.scatter_nd_add_(x, tensor([[1], [2], [3]]), share(x)[:3]).tolist() == [1, 3, 5, 7]
        x = tensor([1, 2, 0])
        assert ops.scatter_nd_add_(x, share(x)[:, None], tensor([10, 20, 30])).tolist() == [31, 12, 20]
    x = tensor([1, 2, 3])
    assert ops.scatter(torch.zeros_like(x), tensor([2, 1, 0]), x, out=x).tolist() == [3, 2, 1]


def test_lazy_views_give_their_values():
    x, index = tensor([1 + 2j, 3 - 1j]), tensor([[1], [1]])
    assert ops.gather_nd(x.conj(), index).tolist() == [3 + 1j, 3 + 1j]
    assert ops.scatter_nd(index, x.conj().imag, (2,)).tolist() == [0, -1]
    weight = variable(1, 2)
    assert gradients(ops.gather_nd(weight, index).sgn(), weight) == [[0, 0]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, i: ops.scatter_add(x, 0, i, x.double()), TypeError, "float32.*float64"),
        (lambda x, i: ops.scatter(x, i[0], x.half()), TypeError, "float32.*float16"),
        (lambda x, i: ops.solve(x[:, :2], x.double()), TypeError, "float32.*float64"),
        (lambda x, i: ops.solve(x[:, :2].half(), x.half()), TypeError, "float16"),
        (lambda x, i: ops.scatter_reduce(x.cfloat(), 0, i, 1, "amax"), TypeError, "not defined"),
        (lambda x, i: ops.scatter_reduce(x.bool(), 0, i, True, "mean"), TypeError, "not defined"),
        (lambda x, i: ops.scatter_add(x.long(), 0, i, 2.5), TypeError, "2.5"),
        (lambda x, i: ops.gather_nd(x.numpy(), i), TypeError, "ndarray"),
        (lambda x, i: ops.gather_nd(x.to_sparse(), i), TypeError, "dense"),
        (lambda x, i: ops.cummax(x, dtype="float32"), TypeError, "int32 or int64"),
        (lambda x, i: ops.scatter_add(x, 0, i, x, out=x.double()), TypeError, "out must be"),
        (lambda x, i: ops.scatter_add(x, 0, i, x, out=x[0]), ValueError, r"\[3\].*\[2, 3\]"),
        (lambda x, i: ops.scatter_add(x, 0, i, x.to("meta")), ValueError, "meta"),
        (lambda x, i: ops.scatter_add(x, 2, i, x), IndexError, "axis 2"),
        (lambda x, i: ops.scatter_add(x, 0, i, x[:, :1]), ValueError, r"\[2, 1\] does not cover.*\[1, 2\]"),
        (lambda x, i: ops.scatter_reduce(x, 0, i, x, "median"), ValueError, "median"),
        (lambda x, i: ops.put_along_axis(x, i, 1.0, 0), ValueError, r"\[1, 2\] does not broadcast.*\[2, 3\]"),
        (lambda x, i: ops.put_along_axis(x, i.repeat(1, 2), 1.0, 0), ValueError, r"\[1, 4\]"),
        (lambda x, i: ops.put_along_axis(x, i, x, 1), ValueError, r"\[2, 3\] does not broadcast.*\[2, 2\]"),
        (lambda x, i: ops.take_along_axis(x, i[0], 0), ValueError, r"\[2\]"),
        (lambda x, i: ops.scatter(x, i[0], x[:1]), ValueError, r"\[1, 3\].*\[2, 3\]"),
        (lambda x, i: ops.solve(x, x), ValueError, r"\[2, 3\].*square"),
        (lambda x, i: ops.solve(x[:, :2], x[0, :2], left=False), ValueError, "column"),
        (lambda x, i: ops.solve(torch.ones(3, 2, 2), torch.ones(2, 2, 1)), ValueError, "do not broadcast"),
        (lambda x, i: ops.solve(torch.ones(10, 0, 0), torch.ones(10)), ValueError, r"\[10, 0, 0\].*\[10\]"),
        (
            lambda x, i: ops.solve(torch.stack([torch.eye(2), x[:, :2]]), x[0, :2]),
            torch.linalg.LinAlgError,
            r"a\[1\] is singular",
        ),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(2, 3), torch.zeros(1, 2, dtype=torch.int64))


def test_halves_are_rounded_once():
    x, ones, index = (
        torch.zeros(1, dtype=torch.float16),
        torch.ones(3000, dtype=torch.float16),
        torch.zeros(3000).long(),
    )
    assert ops.scatter_add_(x.clone(), 0, index, ones).item() == 3000
    assert into_one_slot(x, 100 * ones, "mean", False).item() == 100
    assert into_one_slot(x + 1, tensor([1000, 1000, 2**-10], dtype=torch.float16), "prod").item() == 976.5
    x.requires_grad_()
    assert gradients(ops.take_along_axis(x, index, 0), x) == [[3000]]
    assert gradients(ops.put_along_axis(ones, torch.arange(3000), x, 0), x) == [[3000]]


def test_the_last_duplicate_wins_and_alone_gets_the_gradient():
    x, updates, index = variable(1, 2), variable(10, 20), tensor([1, 1])
    for result in (ops.scatter(x, index, updates), ops.put_along_axis(x, index, updates, 0)):
        assert result.tolist() == [1, 20]
        found = torch.autograd.grad(result, (x, updates), tensor([1, math.inf]))
        assert [each.tolist() for each in found] == [[1, 0], [0, math.inf]]


def test_scatter_without_overwrite_zeroes_the_touched_rows():
    x, updates = tensor([1, 2, 3]), tensor([10, 20, 30])
    for index in (tensor([1, 1, 0]), tensor([[1], [1], [0]])):
        assert ops.scatter(x, index, updates, overwrite=False).tolist() == [30, 30, 3]
    assert ops.scatter(x, tensor(2), tensor(9), overwrite=False).tolist() == [1, 2, 9]


@pytest.mark.parametrize(
    ("names", "with_self", "without_self"),
    [
        ("assign", 4, 4),
        ("add sum", 9, 8),
        ("mul multiply prod", 16, 16),
        ("mean", 3, 4),
        ("amax", 4, 4),
        ("amin", 1, 4),
    ],
)
def test_each_reduction_takes_a_scalar_and_leaves_other_places(names, with_self, without_self):
    x, index = tensor([1.0, 7.0]), tensor([0, 0])
    for name in names.split():
        assert ops.put_along_axis(x, index, 4, 0, name).tolist() == [with_self, 7]
        assert ops.scatter_reduce(x, 0, index, 4.0, name, include_self=False).tolist() == [without_self, 7]


def test_a_source_larger_than_the_index_gets_a_zero_padded_gradient():
    src = torch.ones(2, 3, requires_grad=True)
    assert gradients(ops.scatter_add(torch.zeros(2, 2), 1, tensor([[1, 1]]), src), src) == [
        [[1, 1, 0], [0, 0, 0]]
    ]


def test_broadcasting_expands_the_index_and_the_values():
    x = torch.zeros(2, 3)
    assert ops.put_along_axis(x, tensor([[1]]), tensor([1.0, 2, 3]), 0).tolist() == [[0, 0, 0], [1, 2, 3]]
    assert ops.put_along_axis(x, tensor([[1]] * 3), 1.0, 0, "add").tolist() == [[0, 0, 0], [3, 3, 3]]
    assert ops.put_along_axis(x, tensor([[1]]), 1.0, 0, broadcast=False).tolist() == [[0, 0, 0], [1, 0, 0]]


def test_an_integer_mean_floors_and_does_not_overflow():
    assert into_one_slot(tensor([-3]), tensor([-4]), "mean").item() == -4
    assert (
        into_one_slot(
            tensor([100], dtype=torch.int8), torch.full((300,), 100, dtype=torch.int8), "mean"
        ).item()
        == 100
    )


@pytest.mark.parametrize(("reduce", "sign"), [("amax", 1), ("amin", -1)])
def test_extremes_share_ties_among_those_that_took_part(reduce, sign):
    x, src = variable(5 * sign), variable(5 * sign, sign)
    assert gradients(into_one_slot(x, src, reduce), x, src) == [[0.5], [0.5, 0]]
    assert gradients(into_one_slot(x, src, reduce, False), x, src) == [[0], [1, 0]]
    src = variable(-sign * math.inf)
    assert gradients(into_one_slot(x, src, reduce, False), x, src) == [[0], [1]]


@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_extremes_propagate_nan_but_not_into_other_gradients(reduce):
    x, src = variable(1, math.nan), variable(2, math.nan, 0)
    result = into_one_slot(x, src, reduce)
    assert result.isnan().all() and gradients(result, x, src) == [[0, 1], [0, 1, 0]]


def test_running_extremes():
    x = tensor([[1.0, 3, 3], [2, math.nan, 9]], requires_grad=True)
    values, indices = ops.cummax(x)
    assert indices.tolist() == [0, 1, 2, 2, 4, 4] and values[4:].isnan().all()
    assert gradients(values, x) == [[[1, 1, 2], [0, 2, 0]]]
    assert ops.cummin(x, 1, torch.int32)[1].tolist() == [[0, 0, 0], [0, 1, 1]]


def test_products_need_no_division():
    for factors, expected in [
        ((1e-200, 1e-200), [1e-200, 1e-200]),
        ((math.inf, 2), [2, math.inf]),
        ((0, 3, 4), [12, 0, 0]),
    ]:
        src = variable(*factors)
        assert gradients(into_one_slot(variable(7), src, "prod", False), src) == [expected]
    x, src = tensor([2.0]), tensor([3.0, 5.0])
    assert (
        jvp(lambda *both: into_one_slot(*both, "prod"), (x, src), (torch.ones(1), torch.ones(2)))[1].item()
        == 31
    )
    hessian = jacrev(jacrev(lambda src: into_one_slot(x, src, "prod")[0]))
    assert hessian(tensor([0.0, 0.0, 3.0])).tolist() == [[0, 6, 0], [6, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("mode", [jacfwd, jacrev])
def test_an_infinite_factor_spoils_no_other_derivative(mode):
    jacobian = mode(lambda src: ops.scatter_reduce(torch.ones(2), 0, tensor([0, 0, 1]), src, "prod"))
    assert jacobian(tensor([math.inf, 2, 3])).tolist() == [[2, math.inf, 0], [0, 0, 1]]


def test_a_broadcast_source_is_neither_copied_nor_rounded_twice():
    assert ops.take_along_axis(torch.arange(10**6)[None], torch.full((10**5, 1), 7), 1).sum() == 7 * 10**5
    x = torch.zeros(1, 1, dtype=torch.float16, requires_grad=True)
    picked = ops.take_along_axis(x, torch.zeros(2, 2, dtype=torch.int64), 1)
    assert torch.autograd.grad(picked, x, tensor([[2048, 1], [-2048, 0]]).half())[0].item() == 1


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(torch.uint8, -1), (torch.uint8, 300), (torch.bool, 2), (torch.float16, 1e5), (torch.float32, 1j)],
)
def test_a_scalar_that_the_dtype_cannot_hold_is_refused(dtype, value):
    x = torch.zeros(1, dtype=dtype)
    with pytest.raises(TypeError, match="is not a value of"):
        ops.scatter_add(x, 0, tensor([0]), value)
    assert ops.scatter_add(x, 0, tensor([0]), np.float32(1)).item() == 1


def test_freed_storage_is_refused():
    x = torch.ones(100, 100)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed"):
        ops.gather_nd(x, tensor([[5]]))


def test_results_can_be_modified_and_can_replace_their_source():
    weight = torch.ones(4, 100, requires_grad=True)
    assert gradients(ops.gather_nd(weight.T, tensor([[1]])).mul_(3), weight)[0][0][:3] == [0, 3, 0]
    leaf = variable(2, 3)
    src = leaf * 1
    assert gradients(ops.scatter_reduce(variable(1, 1), 0, tensor([0, 0]), src, "prod", out=src), leaf) == [
        [3, 2]
    ]


def test_untouched_places_keep_their_bits():
    x = tensor([1, complex(math.inf, 1)])
    assert ops.scatter_reduce(x, 0, tensor([0]), 1.0, "mean").tolist() == x.tolist()
    many = ops.scatter_nd_add(
        tensor([0.0, -0.0]), torch.zeros(10**5, 1, dtype=torch.int64), torch.ones(10**5)
    )
    assert many.signbit().tolist() == [False, True]


def test_solve_keeps_its_precision_under_autocast():
    with torch.autocast("cpu"):
        tangent = jvp(lambda a: ops.solve(a, torch.ones(1)), (tensor([[3.0]]),), (torch.ones(1, 1),))[1]
    assert tangent.item() == pytest.approx(-1 / 9, rel=1e-6)


def test_a_long_product():
    src = (1 + torch.arange(100, dtype=torch.float64) / 1000).requires_grad_()
    result = into_one_slot(variable(1), src, "prod")
    torch.testing.assert_close(torch.autograd.grad(result, src)[0], src.prod() / src)


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
def test_the_second_derivative_of_a_reciprocal(outer):
    assert outer(jacfwd(lambda a: ops.solve(a.reshape(1, 1), torch.ones(1))[0]))(tensor(2.0)).item() == 0.25


def test_when_b_is_a_vector():
    a, b = torch.stack([torch.eye(2), 2 * torch.eye(2)]), tensor([[2.0, 4.0], [6.0, 8.0]])
    assert ops.solve(a, b).tolist() == [[2, 4], [3, 4]]
    assert ops.solve(a, b[0]).tolist() == [[2, 4], [1, 2]]
    assert ops.solve(a, b, left=False).tolist() == [b.tolist(), (b / 2).tolist()]


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "shape"),
    [
        ((0, 10, 10), (0, 10, 10), (0, 10, 10)),
        ((0, 10, 10), (1, 10, 10), (0, 10, 10)),
        ((10, 0, 0), (10, 0, 0), (10, 0, 0)),
        ((10, 1, 1), (10, 1, 0), (10, 1, 0)),
    ],
)
def test_an_empty_system_has_zero_gradients(a_shape, b_shape, shape):
    inputs = [torch.ones(each, requires_grad=True) for each in (a_shape, b_shape)]
    x = ops.solve(*inputs)
    assert x.shape == shape
    torch.testing.assert_close(
        torch.autograd.grad(x.sum(), inputs), [torch.zeros_like(each) for each in inputs]
    )
