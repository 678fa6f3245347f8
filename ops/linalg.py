"""Solving linear systems. LAPACK factorises once, and derivatives of every order reuse the factors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ops.arguments import check_alike
from ops.core.primitive import Primitive, batch_first

_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def solve(a: Tensor, b: Tensor, left: bool = True) -> Tensor:
    """The x with a @ x = b, or with x @ a = b if not `left`. `a` is [..., n, n], and batches broadcast.

    With `left`, `b` is a vector if it is 1-D or shaped `a.shape[:-1]`; otherwise it is a matrix.
    """
    check_alike(a, b, "a", "b")
    if a.dtype not in _DTYPES:
        raise TypeError(f"solve needs float32, float64, complex64 or complex128, not {a.dtype}")
    shapes = (
        f"a has shape {list(a.shape)} and b has {list(b.shape)}"
        if not torch.compiler.is_compiling()
        else "a and b"
    )
    if a.dim() < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"{shapes}, but a must be square matrices")
    is_vector = left and (b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1]))
    if is_vector:
        b = b[..., None]
    if b.dim() < 2 or b.shape[-2 if left else -1] != a.shape[-1]:
        raise ValueError(f"{shapes}, but b must have one {'row' if left else 'column'} per row of a")
    if not left:
        a, b = a.mT, b.mT
    rank = max(a.dim(), b.dim())
    a, b = (each.reshape((*[1] * (rank - each.dim()), *each.shape)) for each in (a, b))
    if any(
        one != other and one != 1 and other != 1
        for one, other in zip(a.shape[:-2], b.shape[:-2], strict=True)
    ):
        raise ValueError(f"{shapes}, whose batches do not broadcast")

    shape = _solution_shape(a, b)
    if any(size == 0 for size in shape):
        x = b.expand(shape) + a.sum()  # empty, but tied to both inputs so that their gradients are zeros
    else:
        x = _substitute(a, b, *_factorize(a.detach()), False)
    return x[..., 0] if is_vector else x if left else x.mT


def _solution_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    return (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    with torch._C._DisableAutocast():  # the factors keep their precision, so this must too
        return left @ right


class _Factorize:
    """The transposed LU factors, which are contiguous that way round, and the pivots."""

    schema = "factorize(Tensor a) -> (Tensor, Tensor)"

    @staticmethod
    def compute(a: Tensor) -> tuple[Tensor, Tensor]:
        factors, pivots, zero_pivots = torch.linalg.lu_factor_ex(a)
        if zero_pivots.any():
            place = zero_pivots.nonzero()[0].tolist() if zero_pivots.dim() else ""
            raise torch.linalg.LinAlgError(f"the matrix a{place} is singular")
        return factors.mT.contiguous(), pivots.contiguous()

    @staticmethod
    def describe(a: Tensor) -> tuple[Tensor, Tensor]:
        return a.new_empty(a.shape), a.new_empty(a.shape[:-1], dtype=torch.int32)

    @staticmethod
    def batch(size: int, axes: Sequence[Any], a: Tensor) -> tuple[Tensor, Tensor]:
        return _factorize(a.movedim(axes[0], 0))


class _Substitute:
    """Solves with `a`, or with its adjoint, through its factors. `a` itself only carries derivatives."""

    schema = "substitute(Tensor a, Tensor b, Tensor factors, Tensor pivots, bool adjoint) -> Tensor"

    @staticmethod
    def compute(a: Tensor, b: Tensor, factors: Tensor, pivots: Tensor, adjoint: bool) -> Tensor:
        return torch.linalg.lu_solve(factors.mT, pivots, b, adjoint=adjoint).resolve_conj().contiguous()

    @staticmethod
    def describe(a: Tensor, b: Tensor, *_: Any) -> Tensor:
        return b.new_empty(_solution_shape(a, b))

    @staticmethod
    def batch(
        size: int, axes: Sequence[Any], a: Tensor, b: Tensor, factors: Tensor, pivots: Tensor, adjoint: bool
    ) -> Tensor:
        # `a` can have a batch axis that its factors lack, or the reverse; `b` gives the result its own.
        a, factors, pivots = (
            batch_first(*pair, 1) for pair in [(a, axes[0]), (factors, axes[2]), (pivots, axes[3])]
        )
        return _substitute(a, batch_first(b, axes[1], size), factors, pivots, adjoint)

    @staticmethod
    def keep(x: Tensor, a: Tensor, b: Tensor, factors: Tensor, pivots: Tensor, adjoint: bool) -> tuple:
        return (x, a, factors, pivots), (b.shape, adjoint)

    @staticmethod
    def backward(
        gradient: Tensor,
        wanted: Sequence[bool],
        kept: Sequence[Tensor],
        b_shape: Sequence[int],
        adjoint: bool,
    ) -> tuple:
        x, a, factors, pivots = kept
        for_b, for_a = _substitute(a, gradient, factors, pivots, not adjoint), None
        if wanted[0]:
            for_a = -(_matmul(x, for_b.mH) if adjoint else _matmul(for_b, x.mH)).sum_to_size(a.shape)
        return for_a, for_b.sum_to_size(b_shape), None, None, None

    @staticmethod
    def push_forward(
        tangents: Sequence[Any], kept: Sequence[Tensor], b_shape: Sequence[int], adjoint: bool
    ) -> Tensor:
        x, a, factors, pivots = kept
        of_a, change, *_ = tangents
        if of_a is not None:
            moved = _matmul(of_a.mH if adjoint else of_a, x)
            change = -moved if change is None else change - moved
        return _substitute(a, change, factors, pivots, adjoint)


_factorize = Primitive(_Factorize)
_substitute = Primitive(_Substitute)
