"""The scatter and gather kernels at sizes that use threads, and at every kind of row width."""

import llvmlite.binding as llvm
import pytest
import torch

import ops
from ops.kernels import rows, threads
from ops.kernels.compiler import object_code
from ops.kernels.row_source import GATHER, row_source
from tests.ops.kernels.test_compiler import TARGETS


@pytest.fixture(params=[1, 3])
def thread_count(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def problem(count, width, dtype=torch.float32, size=50):
    generator = torch.Generator().manual_seed(width)
    x, updates = (
        torch.randint(-3, 4, (rows, width), generator=generator).to(dtype) for rows in (size, count)
    )
    return x, torch.randint(size, (count, 1), generator=generator), updates


@pytest.mark.parametrize("width", [1, 3, 8, 17, 32, 33, 77, 256])
def test_every_width(thread_count, width):
    x, index, updates = problem(1_000_003 // (width + 4), width)
    assert torch.equal(ops.scatter_nd_add(x, index, updates), x.index_add(0, index[:, 0], updates))
    assert torch.equal(ops.gather_nd(x, index.int()), x[index[:, 0]])
    index[-1] = len(x)
    for call in (lambda: ops.scatter_nd_add(x, index, updates), lambda: ops.gather_nd(x, index)):
        with pytest.raises(IndexError, match=rf"index\[{len(index) - 1}, 0\] is 50"):
            call()


@pytest.mark.parametrize("dtype", [torch.float64, torch.int16, torch.bool])
@pytest.mark.parametrize("reduce", ["sum", "prod", "amax", "amin"])
def test_every_reduction(thread_count, reduce, dtype):
    x, index, updates = problem(60_000, 5, dtype, size=4000)
    for include_self in (True, False):
        arguments = (x, 0, index.expand_as(updates), updates, reduce)
        assert torch.equal(
            ops.scatter_reduce(*arguments, include_self),
            torch.scatter_reduce(*arguments, include_self=include_self),
        )


def test_updates_that_need_converting_go_in_pieces(thread_count):
    x, index, updates = problem(700_000, 4, torch.float16)
    expected = x.float().index_add(0, index[:, 0], updates.float()).half()
    assert torch.equal(ops.scatter_nd_add(x, index, updates.mT.contiguous().mT), expected)


def test_a_result_is_the_same_bit_for_bit_from_run_to_run(thread_count):
    x, index, updates = problem(200_000, 3)
    results = [ops.scatter_nd_add(x, index, updates * 0.1) for _ in range(20)]
    assert all(torch.equal(each, results[0]) for each in results)


def test_torchs_thread_count_is_obeyed(thread_count, monkeypatch):
    if threads.openmp.RUNTIME is None:
        pytest.skip("this build of torch has no OpenMP runtime that we can reach")
    shares = []
    monkeypatch.setattr(
        rows,
        "run_together",
        lambda kernel, calls: shares.append(len(calls)) or threads.run_together(kernel, calls),
    )
    ops.scatter_nd_add(*problem(200_000, 3))
    ops.scatter_nd_add(*problem(1000, 3))
    assert shares == ([] if thread_count == 1 else [thread_count])


@pytest.mark.parametrize("name", TARGETS)
def test_they_compile_for_other_processors(name):
    target, elf_machine = TARGETS[name]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for kind in [(GATHER, torch.int8, 7), ("sum", torch.float32, None), ("amax", torch.float64, 5)]:
        assert object_code(row_source(*kind, torch.int32, target), target)[18] == elf_machine
