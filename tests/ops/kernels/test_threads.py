import ctypes.util
import os

import pytest
import torch

from ops.kernels.compiler import Kernel
from ops.kernels.threads import available_threads, run_together
from ops.kernels.writer import Writer
from tests.support import python


@pytest.mark.parametrize("threads", [2, 3, 5], indirect=True)
def test_every_call_is_made_once_and_any_failure_is_reported(threads):
    if available_threads() == 1:
        pytest.skip("torch has no OpenMP runtime here")
    writer = Writer()
    counter, status = writer.argument("ptr"), writer.argument()
    writer.value(f"atomicrmw add ptr {counter}, i64 1 monotonic")
    writer.return_if(writer.integer("icmp ne", status, 0), 1)
    kernel = Kernel(writer.source())
    for count in range(2, 12):
        for failing in (None, 0, count - 1):
            counters = torch.zeros(count, dtype=torch.int64)
            calls = [(each.data_ptr(), at == failing) for at, each in enumerate(counters)]
            assert run_together(kernel, calls) == (failing is None)
            assert counters.tolist() == [1] * count


@pytest.mark.parametrize("threads", [3], indirect=True)
def test_intels_entry_point_serves_as_on_windows(threads, monkeypatch):
    """By LLVM's runtime where it is installed, and else by a stand-in with a team of one."""
    from ops.kernels import openmp

    if path := ctypes.util.find_library("omp"):
        runtime = openmp.Runtime(ctypes.CDLL(path), is_gnu=False)
    else:
        address = ctypes.c_void_p

        @ctypes.CFUNCTYPE(None, address, ctypes.c_int32, address, address)
        def fork_call(place, count, function, argument):
            ctypes.CFUNCTYPE(None, *[address] * (2 + count))(function)(None, None, argument)

        library = ctypes.CDLL(None)
        library.__kmpc_fork_call = fork_call
        library.omp_get_thread_num = ctypes.CFUNCTYPE(ctypes.c_int32)(lambda: 0)
        runtime = openmp.Runtime(library, is_gnu=False)
    monkeypatch.setattr(openmp, "RUNTIME", runtime)
    test_every_call_is_made_once_and_any_failure_is_reported(threads)


FORKING = """
import multiprocessing, sys
import numpy as np, torch
from ase.build import bulk
import forcefield, ops

def work(_=None):
    index = torch.arange(20_000)[:, None] % 100
    sums = ops.scatter_nd_add(torch.zeros(100, 64), index, torch.ones(20_000, 64))
    calculator.reset()
    return sums.sum().item(), torch.ones(10**6).exp().sum().item(), calculator.get_forces(atoms).tolist()

torch.set_num_threads(2)
atoms = bulk("SiC", "zincblende", 4.4, cubic=True) * 2
atoms.rattle(0.05)
calculator = forcefield.Calculator(sys.argv[1])
expected = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work).get(timeout=40) == expected
assert work() == expected
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_forked_child_works_after_threaded_calls(crystal_model):
    finished = python("-c", FORKING, crystal_model)
    assert finished.returncode == 0, finished.stderr
