"""Running a graph of forms on tensors, as a single node of torch's autograd.

Small batches spend most of their time between kernels if each form is a node. A chain's gradient is
another chain, built once, which reuses what its parent computed.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ops.arguments import checked_index
from ops.forms.cpu.plan import Workspace, dense
from ops.forms.cpu.replay import Replay
from ops.forms.cpu.tiling import Tiling
from ops.forms.flow import Buffer, Index, Key, Size, Step, is_input, read_by, steps_for
from ops.forms.gpu.plan import Placement
from ops.forms.gradient import Gradient
from ops.forms.passes import Pass, apply
from ops.kernels.triton_kernel import DEVICE_TYPES
from ops.kernels.writer import FLOAT_TYPES

Function = Callable[[Mapping[Key, Tensor]], tuple[Tensor, ...]]


class Chain:
    """Computes `outputs`."""

    def __init__(self, outputs: Sequence[Buffer]) -> None:
        self._outputs, self._steps = list(outputs), steps_for(outputs)
        read = read_by(self._steps)
        if len(set(outputs)) < len(outputs) or any(each in read or not each.writers for each in outputs):
            raise ValueError("the outputs must be distinct results that no step of the chain reads")
        written = dict.fromkeys(buffer for step in self._steps for buffer in step.outputs)
        self._sizes = list(dict.fromkeys(key.rows for key in [*read, *written]))
        self._inputs = [key for key in read if is_input(key)]
        tiled = [key for key in read if isinstance(key, Index) and key.sorted_into in self._sizes]
        if len(tiled) > 1:
            raise ValueError("a chain can have only one sorted index")
        self._sorted = tiled[0] if tiled else None
        self._pass = Pass(outputs, done=())
        self._known: dict[Size, int] = {size: size for size in self._sizes if isinstance(size, int)}
        self._splits: dict[frozenset[Key], tuple[Pass, Pass]] = {}

    def __call__(
        self, tensors: Mapping[Key, Tensor], sizes: Mapping[str, int] | None = None, reference: bool = False
    ) -> tuple[Tensor, ...]:
        """The outputs.

        `tensors` holds a value for each input and index; `sizes`, the named sizes that they don't show.
        Generated kernels run on the CPU and with CUDA; elsewhere, or with `reference`, torch operations do.
        """
        inputs = _checked(self._inputs, tensors)
        like = _common_type(inputs)
        resolved = self._all_sizes(inputs, {**(sizes or {}), **self._known})  # type: ignore[dict-item]
        if reference or not _has_kernels(like):
            return self._run_reference(inputs, resolved)
        return self._run(self._pass, Workspace(), inputs, resolved, like)

    def frozen(self, tensors: Mapping[Key, Tensor]) -> Function:
        """A function of the other inputs. It holds copies of these, and has done what they suffice for."""
        fixed = self._copies(tensors)
        like, known = _common_type(fixed), _with_rows(fixed, self._known)
        return self._of_others(fixed, *self._begun(fixed, known, like) if _has_kernels(like) else ())

    def bound(self, tensors: Mapping[Key, Tensor]) -> Function:
        """A function of the other inputs. It reads these anew at each call, so they may change in place."""
        given = _checked([key for key in self._inputs if key in tensors], tensors)
        return self._of_others({key: each.detach() for key, each in given.items()})

    def replay(self, tensors: Mapping[Key, Tensor]) -> Replay:
        """The same on NumPy's arrays or on addresses, for `tensors` on the CPU. It has no derivatives."""
        fixed = self._copies(tensors)
        like, known = _common_type(fixed), _with_rows(fixed, self._known)
        rest, workspace = self._begun(fixed, known, like)
        free = [key for key in self._inputs if key not in fixed]
        plans = functools.partial(rest.plan, (*free, *fixed), workspace, self._sizes, like.dtype, False)
        tiler = rest.tiler(self._sizes, like.dtype, self._sorted)
        return Replay(functools.cache(plans), tiler, free, fixed, workspace, known)

    def _of_others(
        self, fixed: dict[Key, Tensor], rest: Pass | None = None, begun: Workspace | None = None
    ) -> Function:
        """It checks the `fixed` inputs once, and keeps its memory from call to call."""
        like, known = _common_type(fixed), _with_rows(fixed, self._known)
        if not _has_kernels(like):
            return lambda others: self({**others, **fixed})
        part, workspace = rest or self._pass, begun or Workspace()
        free, sample = [key for key in self._inputs if key not in fixed], {Buffer(0, ()): like}

        def run(others: Mapping[Key, Tensor]) -> tuple[Tensor, ...]:
            inputs = _checked(free, others)
            _common_type({**inputs, **sample})  # type: ignore[dict-item]
            return self._run(part, workspace, inputs | fixed, self._all_sizes(inputs, known), like)

        return run

    def _copies(self, tensors: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
        with torch.inference_mode(False):
            given = _checked([key for key in self._inputs if key in tensors], tensors)
            return {key: dense(tensor.detach().clone()) for key, tensor in given.items()}

    def _begun(
        self, fixed: Mapping[Key, Tensor], known: Mapping[Size, int], like: Tensor
    ) -> tuple[Pass, Workspace]:
        """What is left to do beyond the `fixed` inputs, and what they suffice for."""
        before, rest = self._split(frozenset(fixed), known)
        tiling = self._tile(before, {**dict.fromkeys(self._sizes, 0), **known}, fixed, like)
        return rest, before.run([fixed[key] for key in before.inputs], tiling, Workspace(), keep=True)[1]

    def _run(
        self,
        part: Pass,
        earlier: Workspace,
        inputs: Mapping[Key, Tensor],
        sizes: Mapping[Size, int],
        like: Tensor,
    ) -> tuple[Tensor, ...]:
        tiling = self._tile(part, sizes, inputs, like)
        return apply(part, tiling, earlier, [inputs[key] for key in part.inputs])

    def _split(self, fixed: frozenset[Key], known: Mapping[Size, int]) -> tuple[Pass, Pass]:
        """The pass that needs only the `fixed` inputs, and the rest."""
        if fixed not in self._splits:
            constants = [
                key
                for key in read_by(self._steps)
                if isinstance(key, Buffer) and key.writers and self._is_constant(key, fixed, known)
            ]
            self._splits[fixed] = Pass([], (), also=constants), Pass(self._outputs, steps_for(constants))
        return self._splits[fixed]

    def _is_constant(self, buffer: Buffer, fixed: frozenset[Key], known: Mapping[Size, int]) -> bool:
        """Whether the steps for `buffer` need only the `fixed` inputs, and can finish all that they write."""
        steps = steps_for([buffer])
        written = [each for step in steps for each in step.outputs]
        return all(key in fixed for key in read_by(steps) if is_input(key)) and all(
            each.rows in known and each not in self._outputs and set(each.writers) <= set(steps)
            for each in written
        )

    def _all_sizes(self, inputs: Mapping[Key, Tensor], known: Mapping[Size, int]) -> dict[Size, int]:
        sizes = _with_rows(inputs, known)
        for size in self._sizes:
            if not 0 <= sizes.get(size, -1) < 2**40:
                raise ValueError(f"the size '{size}' must be given as a count, not {sizes.get(size)}")
        return sizes

    def _tile(
        self, part: Pass, sizes: Mapping[Size, int], inputs: Mapping[Key, Tensor], like: Tensor
    ) -> Tiling | Placement:
        if like.device.type in DEVICE_TYPES:
            return Placement(sizes, like.dtype, like.device)
        tiler = part.tiler(self._sizes, like.dtype, self._sorted)
        index = dense(inputs[tiler.index]) if tiler.index else None
        return tiler([sizes[size] for size in self._sizes], 0 if index is None else index.data_ptr())

    def _run_reference(self, values: dict[Key, Tensor], sizes: Mapping[Size, int]) -> tuple[Tensor, ...]:
        keep_graph = torch.is_grad_enabled() and any(each.requires_grad for each in values.values())
        written = (buffer for step in self._steps for buffer in step.outputs)
        varied = {each.by for each in written if isinstance(each, Gradient)}

        def value(key: Key) -> Tensor:
            if key not in values and isinstance(key, Gradient):
                (values[key],) = torch.autograd.grad(value(key.of).sum(), values[key.by], create_graph=True)
            elif key not in values and isinstance(key, Buffer):
                values[key] = functools.reduce(torch.add, (written_by(step)[key] for step in key.writers))
            return values[key]

        @functools.cache
        def written_by(step: Step) -> dict[Buffer, Tensor]:
            results = step.run_reference([*map(value, step.inputs)], [*map(value, step.indices)], sizes)
            return dict(zip(step.outputs, results, strict=True))

        with torch.set_grad_enabled(keep_graph or bool(varied)):
            for key in varied:
                if not values[key].requires_grad:
                    values[key] = values[key].detach().requires_grad_()
            outputs = tuple(map(value, self._outputs))
        values.clear()  # `value` refers to itself, so it would hold them until the next garbage collection
        written_by.cache_clear()
        return outputs if keep_graph else tuple(output.detach() for output in outputs)


def _has_kernels(like: Tensor) -> bool:
    return like.is_cpu or like.device.type in DEVICE_TYPES


def _with_rows(inputs: Mapping[Key, Tensor], known: Mapping[Size, int]) -> dict[Size, int]:
    """The `known` sizes, and those that `inputs` show."""
    sizes = dict(known)
    for key, tensor in inputs.items():
        if sizes.setdefault(key.rows, tensor.shape[0]) != tensor.shape[0]:
            raise ValueError(f"{key} needs {sizes[key.rows]} rows, not {tensor.shape[0]}")
    return sizes


def _checked(keys: Sequence[Key], tensors: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
    """Kernels trust what passes here and `_common_type`."""
    inputs = {}
    for key in keys:
        tensor = tensors.get(key)
        if tensor is None:
            raise ValueError(f"no tensor is given for {key}")
        shape = tensor.shape
        if not shape or shape[1:] != getattr(key, "row_shape", ()):
            raise ValueError(f"a tensor of shape {list(shape)} does not fit {key}")
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError("forms have no forward mode: use torch.autograd.grad")
        if isinstance(key, Index) and tensor.dtype is not torch.int64:
            tensor = checked_index(tensor, tensor).long()
        inputs[key] = tensor
    return inputs


def _common_type(inputs: Mapping[Key, Tensor]) -> Tensor:
    """One of the floating-point `inputs`, after checking that the others agree with it."""
    floats = {tensor.dtype: tensor for key, tensor in inputs.items() if isinstance(key, Buffer)}
    devices = {tensor.device for tensor in inputs.values()}
    if len(floats) != 1 or not floats.keys() <= FLOAT_TYPES.keys() or len(devices) != 1:
        raise TypeError(
            f"inputs must be all float32 or all float64, on one device, not {[*floats]} on {devices}"
        )
    return floats.popitem()[1]
