"""Generated source as a Triton kernel. The only importer of Triton, which is an extra."""

import functools
import hashlib
import linecache
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ops.kernels.compiling import compiling

DEVICE_TYPES = {"cuda"}  # whose chains run as Triton kernels


class Source(NamedTuple):
    """A function named `kernel`, in which `tl` is Triton's language."""

    text: str
    signature: Mapping[str, str]  # each argument's type, in Triton's notation
    warps: int


@functools.cache
@compiling()
def obstacle() -> str | None:
    """Why no kernel can run on this machine's GPUs, if none can."""
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except ModuleNotFoundError as error:
        return f'{error.name} is not installed: pip install ".[gpu]"'
    except Exception as error:  # it builds its launcher, which fails in many ways
        return f"Triton does not start. It needs a C compiler and Python's headers. ({str(error)[-300:]})"
    return None


@contextmanager
def without_coalescing() -> Iterator[None]:
    """For whatever compiles within the block, leave out Triton's pass that chooses each access's layout.

    With one value per thread it has nothing to choose, yet it takes minutes for thousands of operations.
    """
    from triton._C.libtriton import passes

    original, passes.ttgpuir.add_coalesce = passes.ttgpuir.add_coalesce, lambda manager: None
    try:
        yield
    finally:
        passes.ttgpuir.add_coalesce = original


class TritonKernel:
    """It is compiled on its first launch, or interpreted if TRITON_INTERPRET was set."""

    def __init__(self, source: Source) -> None:
        import triton

        self._source = source
        # Triton asks `inspect` for the text, which finds it here without a file.
        name = f"ops-kernel-{hashlib.sha256(source.text.encode()).hexdigest()[:16]}.py"
        linecache.cache[name] = (len(source.text), None, source.text.splitlines(keepends=True), name)
        scope: dict[str, Any] = {"tl": triton.language, "__name__": __name__}
        exec(compile(source.text, name, "exec"), scope)
        # One binary serves all counts and alignments, so the one that was checked is the one that runs.
        self._function = triton.jit(scope["kernel"], do_not_specialize=[*source.signature])

    def launch(self, blocks: int, arguments: Sequence[Tensor | int], device: torch.device) -> None:
        # The interpreter computes masked lanes with numpy, which would warn of what they hold.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), np.errstate(all="ignore"):
            self._function[(blocks,)](*arguments, num_warps=self._source.warps)

    def assembly(self, capability: int) -> Mapping[str, Any]:
        """Each stage of its compilation for such a GPU, as 90 for sm_90. It needs none at hand."""
        import triton
        from triton.backends.compiler import GPUTarget

        source = triton.compiler.ASTSource(self._function, dict(self._source.signature))
        return triton.compile(
            source, GPUTarget("cuda", capability, 32), {"num_warps": self._source.warps}
        ).asm
