import pytest
import torch

import ops


def doubles(*shape):
    generator = torch.Generator().manual_seed(len(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)


def test_an_empty_index_copies_and_depth_zero_adds_every_slice():
    x = torch.tensor([1, 2])
    copy = ops.scatter_nd_add(x, torch.zeros(0, 1, dtype=torch.int64), torch.zeros(0, dtype=torch.int64))
    assert copy.tolist() == [1, 2] and copy.data_ptr() != x.data_ptr()
    assert ops.scatter_nd_add(x, torch.zeros(2, 3, 0, dtype=torch.int64), x.expand(2, 3, 2)).tolist() == [
        7,
        14,
    ]


def test_an_absent_incoming_gradient_allocates_nothing():
    x, updates, g, incoming = (
        doubles(3, 2),
        doubles(1, 2),
        doubles(3, 2),
        torch.ones(3, 2, dtype=torch.float64),
    )
    firsts = torch.autograd.grad(
        ops.scatter_nd_add(x, torch.tensor([[1]]), updates), (x, updates), g, create_graph=True
    )
    assert torch.autograd.grad(firsts[0], g, incoming)[0].data_ptr() == incoming.data_ptr()


def test_duplicates_add_up_and_negative_indices_wrap():
    x, index = torch.tensor([[1, 2], [3, 4]]), torch.tensor([[0, 1], [-2, -1], [1, 0]])
    assert ops.scatter_nd_add(x, index, torch.tensor([10, 20, 30])).tolist() == [[1, 32], [33, 4]]
    assert ops.scatter_nd(index, torch.tensor([10, 20, 30]), (2, 2)).tolist() == [[0, 30], [30, 0]]
    assert ops.gather_nd(x, index).tolist() == [2, 2, 3]
    assert x.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("shape", "index"),
    [
        ((3, 2), torch.tensor([[2], [0], [2]])),
        ((2, 3), torch.tensor([[[1, 2], [-1, -1]]], dtype=torch.int32)),
        ((2, 0), torch.tensor([[1], [1]])),
        ((3, 2), torch.zeros(0, 1, dtype=torch.int64)),
        ((2,), torch.zeros(2, 3, 0, dtype=torch.int64)),
    ],
)
def test_three_orders_match_finite_differences(shape, index):
    def cubed(x, updates):
        return ops.gather_nd(ops.scatter_nd_add(x, index, updates) ** 3, index).sum() + x.sum()

    def first_order(*inputs):
        return torch.autograd.grad(cubed(*inputs) ** 2, inputs, create_graph=True)

    inputs = doubles(*shape), doubles(*index.shape[:-1], *shape[index.shape[-1] :])
    assert torch.autograd.gradcheck(cubed, inputs)
    assert torch.autograd.gradcheck(first_order, inputs)
    assert torch.autograd.gradgradcheck(first_order, inputs)


@pytest.mark.parametrize("given", [(0,), (1,), (0, 1)])
def test_the_double_gradient_takes_either_incoming_gradient_or_both(given):
    x, updates, g, index = doubles(3, 2), doubles(4, 2), doubles(3, 2), torch.tensor([[2], [0], [2], [1]])
    firsts = torch.autograd.grad(ops.scatter_nd_add(x, index, updates), (x, updates), g, create_graph=True)
    torch.testing.assert_close(firsts, (g, g[index[:, 0]]))
    incoming = [doubles(3, 2) + 1, doubles(4, 2) - 1]
    parts = [incoming[0], torch.zeros_like(x).index_add(0, index[:, 0], incoming[1])]
    (second,) = torch.autograd.grad([firsts[k] for k in given], g, [incoming[k] for k in given])
    torch.testing.assert_close(second, sum(parts[k] for k in given))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_accumulate_in_float32(dtype):
    index, x = torch.zeros(3008, 1, dtype=torch.int64), torch.zeros(1, dtype=dtype, requires_grad=True)
    assert ops.scatter_nd_add(x, index, torch.ones(3008, dtype=dtype)).item() == 3008
    assert torch.autograd.grad(ops.gather_nd(x, index).sum(), x)[0].item() == 3008


@pytest.mark.parametrize(
    ("index", "updates", "error", "message"),
    [
        (torch.tensor([[0, 3]]), torch.ones(1), IndexError, r"index\[0, 1\] is 3.* axis 1 of size 3"),
        (torch.tensor([[0, 0], [-3, 0]]), torch.ones(2), IndexError, r"index\[1, 0\] is -3"),
        (torch.tensor([[0.0, 1.0]]), torch.ones(1), TypeError, "int32 or int64"),
        (torch.tensor([[0, 1]]), torch.ones(1).double(), TypeError, "float32.*float64"),
        (torch.tensor([[0]]), torch.ones(1, 2), ValueError, r"\[1, 2\].*\[1, 3\]"),
        (torch.tensor([[0, 0, 0]]), torch.ones(1), ValueError, "at most 2"),
    ],
)
def test_bad_input_is_named(index, updates, error, message):
    with pytest.raises(error, match=message):
        ops.scatter_nd_add(torch.zeros(2, 3), index, updates)
