"""A device that computes on the CPU, but is as strict as a GPU about where tensors lie.

It refuses mixed devices and numpy. Its graphs replay recorded operations, and refuse the host while they
record. Forms run by their reference. So it tests the code around the kernels, and neither them nor CUDA.
"""

import functools
import sys

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from forcefield.model import device as devices
from ops.forms.gpu import launch as form_launch
from ops.kernels import triton_kernel

_setup_privateuseone_for_python_backend("simulated")
torch.autograd.set_multithreading_enabled(False)
DEVICE, aten = torch.device("simulated", 0), torch.ops.aten
CROSSING = (aten.copy_.default, aten._to_copy.default, aten.index.Tensor, aten.index_put_.default)
EAGER = {aten._conj.default: aten.conj_physical.default, aten._neg_view.default: aten.neg.default}
recording = []  # at most one list of operations


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=DEVICE
        )
        self.inner = inner
        return self

    def __repr__(self):
        return f"Remote({self.inner})"

    def __deepcopy__(self, memo):
        """Torch's own would read a storage, which it lacks."""
        return self.detach().clone().requires_grad_(self.requires_grad)

    def numpy(self, force=False):
        return self.detach().cpu().numpy() if force else super().numpy()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        if operation.namespace != "aten":  # ours, whose route for other devices is under test
            return operation._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *arguments)
        return run(EAGER.get(operation, operation), *arguments, **options or {})


def unwrapped(value):
    if isinstance(value, torch.device):
        return devices.HOST
    return value.inner if isinstance(value, Remote) else value


def run(operation, *arguments, **options):
    tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
    from_host = any(each.is_cpu and each.dim() for each in tensors)
    assert not from_host or operation in CROSSING, f"{operation} mixes devices"
    inner, inner_options = tree_map(unwrapped, (arguments, options))
    try:
        result = operation(*inner, **inner_options)
    except RuntimeError as error:
        raise torch.OutOfMemoryError(error) if "allocate memory" in str(error) else error from None
    to_host = options.get("device") == devices.HOST
    if recording:
        waits = operation in (aten.nonzero.default, aten.equal.default, aten._local_scalar_dense.default)
        assert not (from_host or to_host or waits), f"{operation} cannot be captured"
        recording[0].append(functools.partial(again, operation, inner, inner_options, result))
    given = {id(unwrapped(each)): each for each in tensors}

    def wrapped(value):
        if not isinstance(value, torch.Tensor) or to_host:
            return value
        return given[id(value)] if id(value) in given else Remote(value)

    return tree_map(wrapped, result)


def again(operation, arguments, options, results):
    for old, new in zip(tree_leaves(results), tree_leaves(operation(*arguments, **options)), strict=True):
        if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
            old.copy_(new)


library = torch.library.Library("aten", "IMPL")
for each in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.start_step,
    aten.arange.start,
    aten.arange.default,
):
    library.impl(each, functools.partial(run, each), "PrivateUse1")
library.impl("_copy_from", lambda source, target, *_: run(aten.copy_.default, target, source), "PrivateUse1")


def launch(kernel, program, launch):
    def on_host(launch):
        assert all(each.is_contiguous() for each in tree_leaves(launch) if isinstance(each, torch.Tensor))
        form_launch._by_reference(program, launch)

    run(on_host, launch)


class CudaGraphs:
    def __init__(self, device):
        assert device == DEVICE

    def of(self, function):
        operations, calls = [], []

        def replay():
            calls.append(None)
            if len(calls) == 1:
                function()
            elif not operations:
                recording.append(operations)
                try:
                    function()
                finally:
                    recording.clear()
            else:
                with torch.no_grad():
                    for operation in operations:
                        operation()

        return replay


def vector_to_parameters(vector, parameters):
    """Setting `data` does not reach the inner tensor."""
    for part, parameter in zip(vector.split([each.numel() for each in parameters]), parameters, strict=True):
        setattr(parameter, "data" if vector.is_cpu else "inner", unwrapped(part).view(parameter.shape))


def install(monkeypatch):
    """Makes it the device named cuda."""
    import forcefield.training.run  # noqa: F401

    triton_kernel.DEVICE_TYPES.add(DEVICE.type)
    monkeypatch.setattr(form_launch, "TritonKernel", lambda source: source)
    monkeypatch.setattr(form_launch, "_launch", launch)
    monkeypatch.setattr("forcefield.training.step.CudaGraphs", CudaGraphs)
    monkeypatch.setattr(torch.nn.utils, "vector_to_parameters", vector_to_parameters)
    real = devices.chosen_device
    for module in ("model.device", "model.loading", "training.runtime.gpu", "learning.learn"):
        __import__(name := f"forcefield.{module}")
        monkeypatch.setattr(
            sys.modules[name], "chosen_device", lambda name, *_: DEVICE if name == "cuda" else real(name)
        )
    return DEVICE
