"""A frozen chain on the CPU without torch: for calls that are short, and for other programs to run."""

import ctypes
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import Tensor

from ops.forms.cpu.plan import Plan, Run, Workspace
from ops.forms.cpu.tiling import Tiler
from ops.forms.flow import Index, Key, Size


class Replay:
    """`plans` gives the plan for a call that is large or not, whose inputs are the `free` and the `fixed`."""

    def __init__(
        self,
        plans: Callable[[bool], Plan],
        tiler: Tiler,
        free: Sequence[Key],
        fixed: Mapping[Key, Tensor],
        constants: Workspace,
        known: Mapping[Size, int],
    ) -> None:
        self.plans, self.tiler, self.free, self._fixed, self._constants = plans, tiler, free, fixed, constants
        self.open_sizes = [size for size in tiler.sizes if size not in known]
        self.counts = [known.get(size, 0) for size in tiler.sizes]
        self.outputs, self.dtype = plans(False).outputs, np.dtype(f"f{tiler.dtype.itemsize}")
        self._open = [(tiler.sizes.index(size), size) for size in self.open_sizes]
        self._index = free.index(tiler.index) if tiler.index else None
        self._addresses = [each.data_ptr() for each in fixed.values()]

    def __call__(
        self, arrays: Mapping[Key, np.ndarray], exchange: Callable[[np.ndarray], None] | None = None
    ) -> list[np.ndarray]:
        """The outputs. `exchange` may change each buffer [rows, width] before it is read across tiles."""
        sizes: dict[Size, int] = {}
        inputs = []
        for key in self.free:
            dtype, width = (np.dtype(np.int64), 1) if isinstance(key, Index) else (self.dtype, key.width)
            inputs.append(given := np.ascontiguousarray(arrays[key], dtype))
            if given.size != width * sizes.setdefault(key.rows, len(given)):
                raise ValueError(f"an array of shape {[*given.shape]} does not fit {key}")
        outputs = [np.empty((sizes[each.rows], each.width), self.dtype) for each in self.outputs]
        run = self.at([each.ctypes.data for each in inputs], [each.ctypes.data for each in outputs], exchange)
        run(sizes)
        return outputs

    def constant(self, key: Key) -> bytes:
        """The content of a fixed input, or of a buffer that follows from those alone."""
        if key in self._fixed:
            return self._fixed[key].numpy().tobytes()
        address = self._constants.addresses[self._constants.buffers.index(key)]
        rows = self.counts[self.tiler.sizes.index(key.rows)]
        return ctypes.string_at(address, rows * self.plans(False).tables.row_bytes(key))

    def at(
        self,
        inputs: Sequence[int],
        outputs: Sequence[int],
        exchange: Callable[[np.ndarray], None] | None = None,
    ) -> Callable[[Mapping[Size, int]], None]:
        """A function of the open sizes, for one thread at a time.

        It takes the `free` inputs and the outputs at these addresses, and trusts them to have room.
        """
        addresses, counts = [*inputs, *self._addresses, *outputs], self.counts.copy()
        index = 0 if self._index is None else inputs[self._index]
        last: Run | None = None

        def run(sizes: Mapping[Size, int]) -> None:
            nonlocal last
            for at, size in self._open:
                counts[at] = sizes[size]
            tiling = self.tiler(counts, index, last.tiling if last else None)
            if not last or tiling is not last.tiling:
                last = Run(self.plans(tiling.is_large), addresses, tiling, self._constants)
            if last(exchange) is None:
                raise IndexError("an index is out of bounds")

        return run
