"""Making one function work under autograd, forward mode, torch.func, tracing and compilation alike.

torch's own helpers each cover a part. A `custom_op` gives silent zeros in forward mode, and Dynamo refuses
a `Function` that has a `jvp`. So a primitive is a registered operator, which every tracer takes as it is,
and its kernels for autograd and for torch.func hand over to a `Function`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as _under_torch_func
from torch._C import _dispatch_keys
from torch._C import _has_torch_function as _overridden
from torch._C import _is_tracing as _jit_tracing
from torch._C import _len_torch_dispatch_stack as _dispatch_modes
from torch.autograd import forward_ad
from torch.compiler import is_compiling

NAMESPACE = "forcefield_ops"  # exported programs name their operators by it, so it never changes
_LIBRARY = torch.library.Library(NAMESPACE, "DEF")


def _plain_key_sets() -> set[int]:
    found = set()
    for inference in (False, True):
        with torch.inference_mode(inference):
            found.add(torch._C._dispatch_keys(torch.empty(0, device="cpu")).raw_repr())
    return found


_PLAIN_KEY_SETS = _plain_key_sets()


def are_traced(tensors: Sequence[Tensor]) -> bool:
    return bool(
        is_compiling() or _under_torch_func() or _dispatch_modes() or _overridden(tensors) or _jit_tracing()
    )


def are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether these are ordinary CPU tensors, whose memory holds their values, and nothing is tracing."""
    if are_traced(tensors):
        return False
    for tensor in tensors:  # noqa: SIM110 - a generator would double the cost
        if _dispatch_keys(tensor).raw_repr() not in _PLAIN_KEY_SETS:
            return False
    return True


def need_derivatives(tensors: Sequence[Tensor]) -> bool:
    return forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)
    )


class Primitive:
    """`rules` is a class of static methods. Gradients, tangents and batch axes have one entry per argument.

    - `schema`: the operator's signature, in torch's notation.
    - `compute(*arguments)`: the result, contiguous, from real tensors.
    - `describe(*arguments)`: an empty tensor like the result.
    - `batch(size, axes, *arguments)`: the result for a batch, with the batch on its first axis.

    A differentiable one has three more. They use primitives and torch operations, so every order follows.

    - `keep(result, *arguments)`: the tensors and the constants that the other two need.
    - `backward(gradient, wanted, tensors, *constants)`: the arguments' gradients.
    - `push_forward(tangents, tensors, *constants)`: the result's tangent.
    """

    def __init__(self, rules: Any) -> None:
        name = _LIBRARY.define(rules.schema, tags=(torch.Tag.pt2_compliant_tag,))
        self._operator = getattr(getattr(torch.ops, NAMESPACE), name).default
        self._compute = rules.compute
        _LIBRARY.impl(name, rules.compute, "CompositeExplicitAutograd")
        torch.library.register_fake(self._operator, rules.describe, lib=_LIBRARY)

        def batch(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
            result = rules.batch(info.batch_size, axes, *arguments)
            return result, 0 if isinstance(result, Tensor) else (0,) * len(result)

        self._record: Any = None
        if hasattr(rules, "backward"):
            direct, transformable = _functions(name, self._value, rules, batch)
            # The base class's `apply` skips what `Function` does for torch.func.
            self._record = super(torch.autograd.Function, direct).apply  # type: ignore[misc]
            _LIBRARY.impl(name, functools.partial(direct.apply, self._value), "Autograd")
            _LIBRARY.impl(name, transformable.apply, "FuncTorchDynamicLayerFrontMode")
        else:
            torch.library.register_vmap(self._operator, batch, lib=_LIBRARY)

    def __call__(self, *arguments: Any) -> Any:
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        if not are_plain(tensors):
            return self._operator(*arguments)
        # A trip through the dispatcher and back into Python would cost more than a small call's work.
        if self._record and need_derivatives(tensors):
            return self._record(self._compute, *arguments)
        return self._compute(*arguments)

    def _value(self, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self._operator(*arguments)


def batch_first(tensor: Tensor, axis: int | None, size: int) -> Tensor:
    """`tensor` with its batch axis in front; if it has none, repeated `size` times without a copy."""
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def _functions(name: str, value: Callable, rules: Any, batch: Callable) -> tuple[Any, Any]:
    """Two `Function`s: the kind that torch.func needs costs several times as much to call."""

    def remember(ctx: Any, arguments: Sequence[Any], result: Tensor) -> None:
        tensors, constants = rules.keep(result, *arguments)
        ctx.constants = constants
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    def backward(ctx: Any, gradient: Tensor | None, wanted: Sequence[bool]) -> tuple:
        if gradient is None:
            return (None,) * len(wanted)
        return rules.backward(gradient, wanted, ctx.saved_tensors, *ctx.constants)

    def push_forward(ctx: Any, tangents: Sequence[Tensor | None]) -> Tensor:
        # torch turns forward mode off in here, which silently drops the tangents of outer levels. So it is
        # turned on again, and this level's tangents are taken off instead.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [torch._unpack_dual(each, 0)[0] for each in ctx.saved_tensors]
            return rules.push_forward(tangents, primals, *ctx.constants)

    def forward(ctx: Any, compute: Callable, *arguments: Any) -> Tensor:
        result = compute(*arguments)
        remember(ctx, arguments, result)
        return result

    direct: dict[str, Callable] = {
        "forward": forward,
        "backward": lambda ctx, gradient: (None, *backward(ctx, gradient, ctx.needs_input_grad[1:])),
        "jvp": lambda ctx, _, *tangents: push_forward(ctx, tangents),
    }
    transformable: dict[str, Callable] = {
        "forward": value,
        "setup_context": remember,
        "backward": lambda ctx, gradient: backward(ctx, gradient, ctx.needs_input_grad),
        "jvp": lambda ctx, *tangents: push_forward(ctx, tangents),
        "vmap": batch,
    }
    first, second = (
        type(
            name.title().replace("_", ""),
            (torch.autograd.Function,),
            {key: staticmethod(each) for key, each in methods.items()},
        )
        for methods in (direct, transformable)
    )
    return first, second
