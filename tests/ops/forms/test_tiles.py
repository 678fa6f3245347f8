"""Chains cut into tiles for threads, frozen chains, computed indices and guards."""

import pytest
import torch

from ops.forms import (
    Buffer,
    Chain,
    Form,
    Index,
    Operand,
    block_linear,
    exponential,
    floor,
    gradient,
    relu,
)
from ops.forms.cpu import tiling

CHANNELS, KNOTS = 6, 5


class TwoRounds:
    """Two rounds of message passing, with weights from a table that each edge's length picks a row of."""

    def __init__(self):
        self.features, self.lengths = Buffer("nodes", (1, CHANNELS)), Buffer("edges", (1,))
        self.table, self.mixing = Buffer("knots", (1, CHANNELS)), Buffer(1, (CHANNELS, CHANNELS))
        self.receivers, self.senders = Index("edges", sorted_into="nodes"), Index("edges")
        number = Operand(1, channelled=False)

        def locate(length):
            return [floor(length[0])], [length[0] - floor(length[0])]

        def convolve(sent, points, share):
            return [[sent[0] * (points[0] * (1 - share[0]) + points[1] * share[0])]]

        def wall(length):
            depth = relu(1 - length[0])
            return [[depth * depth * depth * exponential(-length[0])]]

        rows, shares = Form([number], [number, number], locate)(self.lengths)
        convolution = Form(
            [Operand(1, 1), Operand(1, 2, span=2), number], [Operand(1, 0)], convolve, CHANNELS
        )
        state, table = self.features, block_linear(self.table, self.mixing, [1])
        for _ in range(2):
            indices = (self.receivers, self.senders, rows)
            (state,) = convolution(state, table, shares, indices=indices, rows="nodes")
            state = block_linear(state, self.mixing, [1], scale=0.3)
        (walls,) = Form(
            [number], [Operand(1, 0, channelled=False)], wall, guard=lambda length: 1 - length[0]
        )(self.lengths, indices=[self.receivers], rows="nodes")
        square = Form([Operand(1), number], [number], lambda x, wall: [[x[0] * x[0] + wall[0]]], CHANNELS)
        self.chain = Chain([*square(state, walls), gradient(*square(state, walls), self.lengths)])

    def tensors(self, nodes, edges):
        options = {"generator": torch.Generator().manual_seed(nodes + edges)}
        floats = {
            self.features: torch.randn(nodes, 1, CHANNELS, **options),
            self.lengths: torch.rand(edges, 1, **options) * (KNOTS - 1),
            self.table: torch.randn(KNOTS, 1, CHANNELS, **options),
            self.mixing: torch.randn(1, CHANNELS, CHANNELS, **options),
        }
        return {key: value.double().requires_grad_() for key, value in floats.items()} | {
            self.receivers: torch.randint(nodes, (edges,), **options).sort().values,
            self.senders: torch.randint(nodes, (edges,), **options),
        }


@pytest.fixture(scope="module")
def example():
    return TwoRounds()


def with_gradients(outputs, tensors):
    loss = sum(each.square().sum() for each in outputs)
    wanted = [each for each in tensors.values() if each.requires_grad]
    return [*outputs, *torch.autograd.grad(loss, wanted, materialize_grads=True)]


@pytest.mark.parametrize("threads", [1, 2, 5], indirect=True)
@pytest.mark.parametrize(("nodes", "edges"), [(1, 0), (1, 30), (40, 0), (40, 3), (3, 50), (61, 400)])
def test_any_tiling_matches_the_reference(example, threads, nodes, edges):
    tensors = example.tensors(nodes, edges)
    expected = with_gradients(example.chain(tensors, reference=True), tensors)
    torch.testing.assert_close(with_gradients(example.chain(tensors), tensors), expected)
    with torch.no_grad():
        torch.testing.assert_close(example.chain(tensors), expected[:2])


@pytest.mark.parametrize("threads", [3], indirect=True)
def test_the_same_threads_give_the_same_bits(example, threads):
    tensors = example.tensors(61, 400)
    first, *others = (with_gradients(example.chain(tensors), tensors) for _ in range(5))
    torch.testing.assert_close(others, [first] * 4, rtol=0, atol=0)


@pytest.mark.parametrize("threads", [1, 2], indirect=True)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda index: index.flip(0), "must be sorted"),
        (lambda index: index + 2**62, "out of bounds"),
        (lambda index: index - 20, "out of bounds"),
    ],
)
def test_an_index_that_breaks_its_promise_is_refused(example, threads, spoil, message):
    tensors = example.tensors(61, 400)
    tensors[example.receivers] = spoil(tensors[example.receivers])
    with pytest.raises(IndexError, match=message):
        example.chain(tensors)


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("length", [-0.5, KNOTS - 1, 1e30, torch.inf])
def test_a_computed_index_is_checked(example, reference, length):
    tensors = example.tensors(4, 9)
    tensors[example.lengths].data[5] = length
    with pytest.raises(IndexError, match="out of bounds"):
        example.chain(tensors, reference=reference)


def test_derivatives_pass_through_floors_guards_and_exponentials(example):
    tensors = example.tensors(4, 12)
    assert 0 < (tensors[example.lengths] < 1).sum() < 12

    def function(lengths):
        return example.chain(tensors | {example.lengths: lengths})

    assert torch.autograd.gradcheck(function, tensors[example.lengths])
    assert torch.autograd.gradgradcheck(function, tensors[example.lengths], fast_mode=True)


@pytest.mark.parametrize("threads", [1, 2], indirect=True)
def test_a_frozen_chain_keeps_its_own_copy_and_stays_differentiable(example, threads):
    tensors = example.tensors(20, 90)
    fixed = {key: tensors.pop(key).detach() for key in (example.table, example.mixing)}
    expected = with_gradients(example.chain(tensors | fixed), tensors)
    frozen = example.chain.frozen(fixed)
    for tensor in fixed.values():
        tensor.zero_()
    other = example.chain.frozen(fixed)
    torch.testing.assert_close(with_gradients(frozen(tensors), tensors), expected)
    assert not torch.allclose(other(tensors)[0], expected[0])
    with pytest.raises(TypeError):
        frozen({key: each.float() if each.is_floating_point() else each for key, each in tensors.items()})


@pytest.mark.parametrize("threads", [2], indirect=True)
def test_any_input_may_be_frozen(example, threads):
    tensors = {key: each.detach() for key, each in example.tensors(20, 90).items()}
    for key in tensors:
        torch.testing.assert_close(
            example.chain.frozen({each: tensors[each] for each in (key, example.mixing)})(tensors),
            example.chain(tensors),
        )


def test_a_frozen_chain_gives_an_output_that_is_constant():
    x, y, values = Buffer("rows", (1, 1)), Buffer("rows", (1, 1)), torch.arange(3.0).view(3, 1, 1)
    double, triple = Form([Operand(1)], [Operand(1)] * 2, lambda x: [[2 * x[0]], [3 * x[0]]])(x)
    (product,) = Form([Operand(1)] * 2, [Operand(1)], lambda a, b: [[a[0] * b[0]]])(triple, y)
    found = Chain([double, product]).frozen({x: values})({y: values})
    torch.testing.assert_close(found, (2 * values, 3 * values**2))


def test_descriptions_that_cannot_work_are_refused(example):
    with pytest.raises(ValueError, match="guard"):
        Form([Operand(1)], [Operand(1)], lambda x: [x], 4, guard=lambda x: x[0])
    copy = Form([Operand(1)], [Operand(1)], lambda x: [x], CHANNELS)
    with pytest.raises(ValueError, match="depends on"):
        gradient(*copy(example.features), example.lengths)


def test_a_frozen_chain_reuses_no_memory_that_a_pending_gradient_needs(example):
    tensors = example.tensors(20, 90)
    fixed = {key: tensors.pop(key).detach() for key in (example.table, example.mixing)}
    expected, frozen = with_gradients(example.chain(tensors | fixed), tensors), example.chain.frozen(fixed)
    others = tensors | {example.features: 2 * tensors[example.features]}
    with_gradients(frozen(others), others)
    pending = frozen(tensors)
    with_gradients(frozen(others), others)
    torch.testing.assert_close(with_gradients(pending, tensors), expected)


@pytest.mark.parametrize("reference", [False, True])
def test_forward_mode_is_refused_and_not_taken_for_zero(example, reference):
    tensors = {key: each.detach() for key, each in example.tensors(4, 9).items()}
    with torch.autograd.forward_ad.dual_level():
        lengths = tensors[example.lengths]
        tensors[example.lengths] = torch.autograd.forward_ad.make_dual(lengths, torch.ones_like(lengths))
        with pytest.raises(NotImplementedError, match="forward mode"):
            example.chain(tensors, reference=reference)


@pytest.mark.parametrize("threads", [1, 2], indirect=True)
@pytest.mark.parametrize("is_large", [False, True])
def test_a_replay_gives_what_the_chain_does(example, threads, is_large, monkeypatch):
    tensors = {key: each.detach() for key, each in example.tensors(61, 400).items()}
    expected = example.chain(tensors, reference=True)
    monkeypatch.setattr(tiling, "LARGE_BYTES", 0 if is_large else 1 << 60)
    replay = example.chain.replay({key: tensors.pop(key) for key in (example.table, example.mixing)})
    arrays = {key: each.numpy() for key, each in tensors.items()}
    torch.testing.assert_close([*map(torch.from_numpy, replay(arrays))], [*expected])
    with pytest.raises(ValueError, match="does not fit"):
        replay(arrays | {example.lengths: arrays[example.lengths][1:]})
    with pytest.raises(IndexError):
        replay(arrays | {example.senders: arrays[example.senders] + 1})
