import pytest
import torch

from ops.forms import Buffer, Chain, Form, Index, Operand, block_linear, gradient, rsqrt

NODES, EDGES, KNOTS = 4, 7, 5


class Example:
    """A convolution with every kind of operand, a linear map, and a square summed over channels."""

    def __init__(self, channels, with_gradient=False):
        def convolve(node, edge, table):
            first = node[0] * edge[0] * table[3] + node[1] * rsqrt(1 + table[0] * table[0])
            return [first, edge[2], node[0] * table[2] - edge[1]], [node[1] * table[1] * edge[1], 2 * edge[0]]

        self.channels = channels
        self.floats = [
            Buffer("nodes", (2, channels)),
            Buffer("edges", (3,)),
            Buffer("knots", (2, channels)),
            Buffer(2, (channels, 3)),
        ]
        self.indices = [Index("edges") for _ in range(3)]
        inputs = [Operand(2, index=0), Operand(3, channelled=False), Operand(2, index=2, span=2)]
        form = Form(inputs, [Operand(3, index=1), Operand(2, channelled=False)], convolve, channels)
        summed, per_edge = form(*self.floats[:3], indices=self.indices, rows="nodes")
        mixed = block_linear(summed, self.floats[3], (1, 2), scale=0.7)
        square = Form(
            [Operand(3), Operand(3)],
            [Operand(1, channelled=False)],
            lambda a, b: [[a[0] * b[1] + a[2] * b[2]]],
            3,
        )
        outputs = [*square(mixed, mixed), per_edge]
        if with_gradient:
            outputs.append(gradient(*square(mixed, mixed), self.floats[1]))
        self.chain = Chain(outputs)

    def tensors(self, dtype=torch.float64, edges=EDGES):
        generator = torch.Generator().manual_seed(0)
        rows = {"nodes": NODES, "edges": edges, "knots": KNOTS, 2: 2}
        floats = [
            torch.randn(rows[each.rows], *each.row_shape, generator=generator).to(dtype).requires_grad_()
            for each in self.floats
        ]
        return floats, [torch.randint(NODES, (edges,), generator=generator) for _ in self.indices]

    def __call__(self, floats, indices, reference=False):
        return self.chain(
            dict(zip(self.floats + self.indices, [*floats, *indices], strict=True)), reference=reference
        )


def by_loops(floats, indices):
    node, edge, table, weight = (each.detach().double() for each in floats)
    summed, per_edge = torch.zeros(NODES, 3, node.shape[2]).double(), torch.zeros(len(edge), 2).double()
    for e, (sender, receiver, knot) in enumerate(zip(*indices, strict=True)):
        x, y, t = node[sender], edge[e], table[knot : knot + 2].flatten(0, 1)
        summed[receiver, 0] += x[0] * y[0] * t[3] + x[1] / (1 + t[0] ** 2).sqrt()
        summed[receiver, 1] += y[2]
        summed[receiver, 2] += x[0] * t[2] - y[1]
        per_edge[e, 0], per_edge[e, 1] = (x[1] * t[1] * y[1]).sum(), 2 * y[0] * node.shape[2]
    mixed = 0.7 * torch.einsum("nsc,scd->nsd", summed, weight[[0, 1, 1]])
    return (mixed[:, 0] * mixed[:, 1] + mixed[:, 2] ** 2).sum(dim=1, keepdim=True), per_edge


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [1, 3, 8, 13, 32, 37])
def test_both_back_ends_match_plain_loops(channels, dtype):
    example = Example(channels)
    tensors = example.tensors(dtype)
    tolerance = 1e-4 if dtype == torch.float32 else 1e-11
    for reference in (False, True):
        found = example(*tensors, reference=reference)
        assert found[0].dtype == dtype
        torch.testing.assert_close(
            [each.double() for each in found], by_loops(*tensors), rtol=tolerance, atol=tolerance
        )


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("with_gradient", [False, True], ids=["orders 1 and 2", "orders 2 and 3"])
def test_derivatives_match_finite_differences(reference, with_gradient):
    example = Example(5, with_gradient)
    floats, indices = example.tensors()

    def function(*floats):
        return example(floats, indices, reference)

    assert torch.autograd.gradcheck(function, floats, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, floats, fast_mode=True)


@pytest.mark.parametrize("reference", [False, True])
def test_the_built_in_gradient_is_autograds(reference):
    example = Example(5, with_gradient=True)
    floats, indices = example.tensors()
    *outputs, built_in = example(floats, indices, reference)
    torch.testing.assert_close(built_in, torch.autograd.grad(outputs[0].sum(), floats[1])[0])
    with torch.no_grad():
        torch.testing.assert_close(
            example([each.detach() for each in floats], indices, reference)[-1], built_in
        )


@pytest.mark.parametrize("reference", [False, True])
def test_no_items_give_zeros(reference):
    example = Example(5, with_gradient=True)
    floats, indices = example.tensors(edges=0)
    per_node, per_edge, gradient = example(floats, indices, reference)
    assert (per_node.shape, per_edge.shape, gradient.shape) == ((NODES, 1), (0, 2), (0, 3))
    assert not any(
        each.any()
        for each in (per_node, *torch.autograd.grad(per_node.sum(), floats, materialize_grads=True))
    )


def test_autograds_lazy_zeros_are_zeros():
    example = Example(5)
    floats, indices = example.tensors()
    assert not any(
        each.any() for each in torch.autograd.grad(example(floats, indices)[0].sgn().sum(), floats)
    )


def test_strided_inputs_and_int32_indices_give_the_same():
    example = Example(5)
    floats, indices = example.tensors()
    strided = [each.detach().mT.contiguous().mT for each in floats]
    stepped = [each.int().repeat_interleave(2)[::2] for each in indices]
    torch.testing.assert_close(example(strided, stepped), example(floats, indices), rtol=0, atol=0)


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize(
    ("which", "value"), [(0, NODES), (0, -1), (1, NODES), (1, 2**62), (1, -(2**63)), (2, KNOTS - 1)]
)
def test_an_index_out_of_bounds_is_named(reference, which, value):
    example = Example(5)
    floats, indices = example.tensors()
    indices[which][3] = value
    with pytest.raises(IndexError, match=rf"indices\[{which}\]\[3\] is {value}"):
        example(floats, indices, reference)


def test_an_index_that_changes_before_the_backward_pass_is_caught():
    example = Example(5)
    floats, indices = example.tensors()
    output = example(floats, indices)[0].sum()
    indices[0].numpy()[0] = 10**9  # behind autograd's back
    with pytest.raises(IndexError):
        output.backward()


@pytest.mark.parametrize(
    ("position", "spoil", "error"),
    [
        (0, lambda x: x[:, :, :4], ValueError),
        (1, lambda x: x[:-1], ValueError),
        (3, lambda x: x[:1], ValueError),
        (2, lambda x: x.float(), TypeError),
        (4, lambda x: x.double(), TypeError),
        (5, lambda x: x[:-1], ValueError),
        (6, lambda x: x[:, None], ValueError),
        (0, lambda x: x.to("meta"), TypeError),
    ],
)
def test_tensors_that_do_not_fit_never_reach_a_kernel(position, spoil, error):
    example = Example(5)
    floats, indices = example.tensors()
    tensors = floats + indices
    tensors[position] = spoil(tensors[position])
    with pytest.raises(error):
        example(tensors[:4], tensors[4:])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (7, 24), (32, 17), (19, 50)])
def test_linear_maps_of_any_width_match_matmul(inputs, outputs, dtype):
    x, weight = Buffer("rows", (4, inputs)), Buffer(2, (inputs, outputs))
    chain, generator = Chain([block_linear(x, weight, (1, 3), scale=0.5)]), torch.Generator().manual_seed(0)
    for rows in (0, 1, 6, 53):
        shapes = [(rows, 4, inputs), (2, inputs, outputs), (rows, 4, outputs)]
        *tensors, cotangent = (
            torch.randn(shape, generator=generator, dtype=dtype, requires_grad=True) for shape in shapes
        )
        (found,) = chain(dict(zip([x, weight], tensors, strict=True)))
        expected = 0.5 * torch.einsum("nsc,scd->nsd", tensors[0], tensors[1][[0, 1, 1, 1]])
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(each, tensors, cotangent) for each in (found, expected)),
            rtol=1e-4,
            atol=1e-4,
        )


@pytest.mark.parametrize("reference", [False, True])
def test_linear_maps_of_unlike_widths_add_onto_one_result(reference):
    keys = Buffer("rows", (3, 5)), Buffer(1, (5, 4)), Buffer("rows", (3, 2)), Buffer(1, (2, 4))
    chain = Chain([block_linear(*keys[2:], [3], onto=block_linear(*keys[:2], [3]))])
    shapes = [(6 if each.rows == "rows" else 1, *each.row_shape) for each in keys]
    a, b, c, d = tensors = [torch.randn(each, dtype=torch.float64, requires_grad=True) for each in shapes]

    def function(*tensors):
        return chain(dict(zip(keys, tensors, strict=True)), reference=reference)[0]

    torch.testing.assert_close(function(*tensors), a @ b + c @ d)
    assert torch.autograd.gradgradcheck(function, tensors)
    with pytest.raises(ValueError, match="only onto a result of its shape"):
        block_linear(*keys[:2], [3], onto=Buffer("rows", (3, 4)))
