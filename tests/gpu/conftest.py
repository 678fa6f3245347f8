import os
import warnings

import pytest
import torch

from ops.forms.gpu import launch as form_launch
from ops.kernels import triton_kernel


@pytest.fixture(autouse=True)
def no_quiet_fallback():
    """Otherwise the reference could stand in for a kernel, and agree with itself."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*slow reference")
        yield


@pytest.fixture
def cuda(request):
    if os.environ.get("SIMULATED_GPU"):
        from tests.gpu.simulated import install

        return install(request.getfixturevalue("monkeypatch"))
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU, and `make gpu`")
    return torch.device("cuda", 0)


@pytest.fixture
def triton(request):
    """Chains on the CPU take the GPU's route, through Triton's interpreter."""
    pytest.importorskip("triton", reason="Triton is not installed")
    if request.config.getoption("--cuda"):
        pytest.skip("Triton's interpreter is off with --cuda")
    triton_kernel.DEVICE_TYPES.add("cpu")
    yield torch.device("cpu")
    triton_kernel.DEVICE_TYPES.remove("cpu")


@pytest.fixture(params=["triton", "cuda"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def unchecked():
    """Every kernel meets its first use within the test."""
    form_launch._checked_kernel.cache_clear()
    yield
    form_launch._checked_kernel.cache_clear()


@pytest.fixture
def deterministic():
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
