"""Several Python threads at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from ops.core import bounds
from ops.forms.expression import constant, load
from tests.ops.forms.test_tiles import TwoRounds, with_gradients

CALLERS = 4


def together(function):
    """The results for 0, 1, ..., from threads that start at once and take turns often."""
    barrier, interval = threading.Barrier(CALLERS), sys.getswitchinterval()

    def call(number):
        barrier.wait()
        return function(number)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(CALLERS) as pool:
            return [*pool.map(call, range(CALLERS))]
    finally:
        sys.setswitchinterval(interval)


def test_equal_formulas_are_one_object():
    """Derivatives look their parts up by identity, so a second object would lose terms."""
    first, *others = together(lambda _: [load(99, at) * constant(at + 0.123) for at in range(10_000)])
    assert all(each == first for each in others)


@pytest.mark.parametrize("threads", [1, 2], indirect=True)
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_chain_serves_all_from_its_first_call_on(threads, is_frozen):
    example = TwoRounds()
    fixed = {key: example.tensors(1, 1)[key].detach() for key in (example.table, example.mixing)}
    cases = [example.tensors(20, 90 + number) | fixed for number in range(CALLERS)]
    function = example.chain.frozen(fixed) if is_frozen else example.chain

    def call(number):
        tensors = cases[number]
        return [
            (with_gradients(function(tensors), tensors), torch.no_grad()(function)(tensors)) for _ in range(4)
        ]

    for tensors, found in zip(cases, together(call), strict=True):
        expected = with_gradients(example.chain(tensors, reference=True), tensors)
        torch.testing.assert_close(found, [(expected, expected[:2])] * 4)


def test_each_thread_defers_to_its_own_flag():
    device, inside = torch.device("cpu"), threading.Barrier(CALLERS)

    def call(_):
        with bounds.deferred(flag := bounds.new_flag(device)):
            inside.wait()
            found = bounds.deferring(device)
            inside.wait()
        return found is flag

    assert all(together(call))
