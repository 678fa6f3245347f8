"""Running one form on a GPU, by a kernel that has first been compared with the reference there."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ops.core.bounds import new_flag
from ops.forms.flow import Launch
from ops.forms.gpu.form_kernel import items_per_block, triton_source
from ops.forms.program import Program
from ops.forms.reference import run_reference, spanned
from ops.kernels.compiling import compiling
from ops.kernels.triton_kernel import TritonKernel, without_coalescing
from ops.nd import scatter_nd

_TOLERANCES = {torch.float32: 1e-3, torch.float64: 1e-10}  # of an output's largest value
_TRIAL_ROWS = 5


class Variant(NamedTuple):
    """The arguments of `triton_source`."""

    program: Program
    overwrite: tuple[bool, ...]
    computed: tuple[bool, ...]
    dtype: torch.dtype


def launch_form(program: Program, launch: Launch) -> None:
    if torch.are_deterministic_algorithms_enabled() and any(
        each.index is not None for each in program.outputs
    ):
        return _launch_in_order(program, launch)
    computed, like = tuple(each.is_floating_point() for each in launch.indices), launch.outputs[0]
    kernel = _checked_kernel(Variant(program, launch.overwrite, computed, like.dtype), like.device)
    return _launch(kernel, program, launch) if kernel else _by_reference(program, launch)


def _launch(kernel: TritonKernel, program: Program, launch: Launch) -> None:
    tensors, operands = [*launch.inputs, *launch.outputs], program.inputs + program.outputs
    counts = [len(tensor) for tensor, each in zip(tensors, operands, strict=True) if each.index is not None]
    blocks = -(-launch.items // items_per_block(program.channels))
    kernel.launch(blocks, [launch.flag, launch.items, *tensors, *counts, *launch.indices], launch.flag.device)


def _row_numbers(launch: Launch) -> list[Tensor]:
    """Unlike the public ops, forms do not wrap negative ones."""
    indices = [each.flatten().nan_to_num().long() for each in launch.indices]
    for index in indices:
        launch.flag.bitwise_or_((index < 0).any())
    return indices


def _by_reference(program: Program, launch: Launch) -> None:
    rows, like = [*map(len, launch.outputs)], launch.outputs[0]
    results = run_reference(program, launch.inputs, _row_numbers(launch), launch.items, rows, like)
    for output, result, is_set in zip(launch.outputs, results, launch.overwrite, strict=True):
        (output.copy_ if is_set else output.add_)(result.reshape(output.shape))


def _launch_in_order(program: Program, launch: Launch) -> None:
    """Atomic sums come in any order. So each item's result is stored, and then scattered by torch."""
    spread = tuple(
        dataclasses.replace(each, segments=each.span * each.segments, index=None, span=1)
        for each in program.outputs
    )
    parts = [launch.outputs[0].new_zeros(launch.items, *each.row_shape(program.channels)) for each in spread]
    launch_form(
        dataclasses.replace(program, outputs=spread),
        launch._replace(outputs=parts, overwrite=(True,) * len(parts)),
    )
    indices = _row_numbers(launch)
    for operand, output, part, is_set in zip(
        program.outputs, launch.outputs, parts, launch.overwrite, strict=True
    ):
        if operand.index is not None:
            updates = part.view(launch.items, operand.span, *output.shape[1:])
            part = scatter_nd(spanned(operand, indices[operand.index]), updates, output.shape)
        (output.copy_ if is_set else output.add_)(part.view(output.shape))


@functools.cache
@compiling()
def _checked_kernel(variant: Variant, device: torch.device) -> TritonKernel | None:
    expected = _trial(variant, torch.device("cpu"))
    _by_reference(variant.program, expected)
    found = _trial(variant, device)
    try:
        kernel = TritonKernel(triton_source(*variant))
        with without_coalescing():
            _launch(kernel, variant.program, found)
    except ModuleNotFoundError as error:
        fault = f'{error.name} is not installed (pip install ".[gpu]")'
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton's compilers raise many kinds
        fault = f"a kernel failed to compile or start ({type(error).__name__}: {str(error)[-300:]})"
    else:
        if not found.flag and _agree(found.outputs, expected.outputs):
            return kernel
        fault = "a kernel's results differ from the reference's"
    warnings.warn(f"{fault}, so the slow reference takes its place on the GPU.", RuntimeWarning, stacklevel=1)
    return None


def _trial(variant: Variant, device: torch.device) -> Launch:
    """Always the same numbers, over more than one block. They are positive, as roots need."""
    program, generator = variant.program, torch.Generator().manual_seed(0)
    items, tensors = items_per_block(program.channels) + 3, []
    for operand in program.inputs + program.outputs:
        rows = items if operand.index is None else _TRIAL_ROWS + operand.span - 1
        values = torch.rand(
            rows, *operand.row_shape(program.channels), generator=generator, dtype=variant.dtype
        )
        tensors.append((values + 0.25).to(device))
    indices = [
        torch.randint(_TRIAL_ROWS, (items,), generator=generator).to(
            device, variant.dtype if is_float else None
        )
        for is_float in variant.computed
    ]
    inputs, outputs = tensors[: len(program.inputs)], tensors[len(program.inputs) :]
    for output, is_set in zip(outputs, variant.overwrite, strict=True):
        if is_set and program.guard is not None:  # skipped items are not written
            output.zero_()
    return Launch(items, inputs, outputs, indices, variant.overwrite, new_flag(device))


def _agree(found: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    for ours, theirs in zip(found, expected, strict=True):
        size = float(theirs.nan_to_num(0, 0, 0).abs().max()) + 1
        if not torch.allclose(
            ours.cpu(), theirs, rtol=0, atol=_TOLERANCES[theirs.dtype] * size, equal_nan=True
        ):
            return False
    return True
