import pytest
import torch

from ops.kernels.compiler import Kernel
from ops.kernels.threads import available_threads, run_together
from ops.kernels.writer import Writer


@pytest.mark.parametrize("threads", [2, 3, 5], indirect=True)
def test_every_call_is_made_once_and_any_failure_is_reported(threads):
    if available_threads() == 1:
        pytest.skip("torch has no OpenMP runtime here")
    writer = Writer()
    counter, status = writer.argument("ptr"), writer.argument()
    writer.value(f"atomicrmw add ptr {counter}, i64 1 monotonic")
    writer.fail_if(writer.integer("icmp ne", status, 0), 1)
    kernel = Kernel(writer.source())
    for count in range(2, 12):
        for failing in (None, 0, count - 1):
            counters = torch.zeros(count, dtype=torch.int64)
            calls = [(each.data_ptr(), at == failing) for at, each in enumerate(counters)]
            assert run_together(kernel, calls) == (failing is None)
            assert counters.tolist() == [1] * count
