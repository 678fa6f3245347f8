"""One small, smooth use of each op: a function of float64 tensors and of integer tensors."""

from typing import Any, NamedTuple

import torch

import ops

REDUCTIONS = ["assign", "sum", "prod", "mean", "amax", "amin"]


class Example(NamedTuple):
    function: Any  # (*floats, *indices) -> tensor
    shapes: Any  # size -> the floats' shapes
    index: Any = None  # size -> (the index's shape, its bound)

    def inputs(self, size=3, seed=0, dtype=torch.float64):
        generator = torch.Generator().manual_seed(seed)
        floats = tuple(torch.randn(shape, generator=generator, dtype=dtype) for shape in self.shapes(size))
        if self.index is None:
            return floats, ()
        shape, bound = self.index(size)
        return floats, (torch.randint(-bound, bound, shape, generator=generator),)


def _reducing(reduce, include_self):
    return Example(
        lambda x, src, index: ops.scatter_reduce(x, -1, index, src, reduce, include_self),
        lambda n: [(2, n), (2, n + 3)],
        lambda n: ((2, n + 2), n),
    )


def _solving(left, a_batch, b_shape):
    def function(a, b):
        return ops.solve(a + 4 * torch.eye(a.shape[-1], dtype=a.dtype, device=a.device), b, left)

    return Example(function, lambda n: [(*a_batch, n, n), b_shape(n)])


def _rows(function):
    return Example(function, lambda n: [(n, 2), (n + 1, 2)], lambda n: ((n + 1,), n))


EXAMPLES = {
    "scatter_nd_add": _rows(lambda x, updates, index: ops.scatter_nd_add(x, index[:, None], updates)),
    "scatter_nd": Example(
        lambda updates, index: ops.scatter_nd(index, updates, (3, updates.shape[0])),
        lambda n: [(n + 2,)],
        lambda n: ((n + 2, 2), 2),
    ),
    "gather_nd": Example(ops.gather_nd, lambda n: [(n, n, 2)], lambda n: ((2, n + 1, 2), n)),
    "scatter": _rows(lambda x, updates, index: ops.scatter(x, index, updates)),
    "scatter adding": _rows(lambda x, updates, index: ops.scatter(x, index, updates, overwrite=False)),
    "scatter_add": _rows(lambda x, src, index: ops.scatter_add(x, 0, index[:, None].expand_as(src), src)),
    "put_along_axis": _rows(lambda x, values, index: ops.put_along_axis(x, index[:, None], values, 0, "mul")),
    "put_along_axis scalar": Example(
        lambda x, index: ops.put_along_axis(x, index, 1.5, 1, "add"),
        lambda n: [(2, n)],
        lambda n: ((1, n + 1), n),
    ),
    "take_along_axis": Example(
        lambda x, index: ops.take_along_axis(x, index, 1), lambda n: [(2, n)], lambda n: ((1, n + 1), n)
    ),
    "in place": _rows(lambda x, src, index: ops.scatter_reduce_(2 * x, 0, index[:, None], src, "prod")),
    **{
        f"{name} {'with' if own else 'without'} self": _reducing(name, own)
        for name in REDUCTIONS
        for own in (True, False)
    },
    "cummax": Example(lambda x: ops.cummax(x, 1)[0], lambda n: [(2, n)]),
    "cummin": Example(lambda x: ops.cummin(x)[0], lambda n: [(2, n)]),
    "solve vector": _solving(True, (), lambda n: (n,)),
    "solve broadcast": _solving(True, (2, 1), lambda n: (2, n, 2)),
    "solve right": _solving(False, (2,), lambda n: (2, n)),
}
