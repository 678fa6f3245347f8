"""SOAP's matrices, stacked by shape, and what it remembers of each."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from forcefield.training.runtime.threads import one_thread

# The newest gradient's own weight in a step, as in Nesterov's method. It damps the swings of a momentum this
# long, which then speeds up the slow directions: the same error takes about a third of the steps.
LOOK_AHEAD = 0.012
VARIANCE_DECAY = 0.97
COVARIANCE_DECAY = 0.98  # per observation, which is every other step
EPSILON = 1e-9
REMEMBERED = ("momentum", "variance", "left", "right", "left_covariance", "right_covariance")  # by a stack

_USUAL_HEIGHT = 32
_LARGEST_SIDE = 128  # larger matrices are cut up, as their bases cost the cube of the side


class Blocks:
    """Of the flat `weights`, which hold tensors of `shapes` one after another.

    A tensor's last two axes form its matrices, which are cut into blocks `width` wide where that divides
    them. A vector is a matrix of one row.
    """

    def __init__(self, weights: Tensor, shapes: Sequence[torch.Size], width: int | None) -> None:
        places = _stacked_places(shapes, width or _LARGEST_SIDE)
        sizes, self.weights = [each.numel() for each in places], weights
        # In the order of the blocks. Both moments are kept in the eigenbases.
        self.work, self.momentum, self.variance = buffers = weights.new_zeros(3, sum(sizes))
        parts = zip(places, buffers.split(sizes, dim=1), strict=True)
        self.stacks = [Stack(each, *part.unflatten(1, each.shape)) for each, part in parts]


class Stack:
    """Views [blocks, rows, columns] of the optimiser's buffers, with a left and a right basis per block."""

    def __init__(self, places: Tensor, work: Tensor, momentum: Tensor, variance: Tensor) -> None:
        self.places, self.work, self.momentum, self.variance = places, work, momentum, variance
        blocks, *sides = work.shape
        self.left, self.right = (torch.eye(side).to(work).repeat(blocks, 1, 1) for side in sides)
        self.left_covariance, self.right_covariance = map(torch.zeros_like, (self.left, self.right))

    def refresh_bases(self) -> None:
        left, right = _eigenvectors(self.left_covariance), _eigenvectors(self.right_covariance)
        left_turn, right_turn = left.mT @ self.left, self.right.mT @ right
        self.momentum.copy_(left_turn @ self.momentum @ right_turn)
        # Without this the variances describe the old directions, and high rates do badly.
        self.variance.copy_(left_turn.square() @ self.variance @ right_turn.square())
        self.left.copy_(left)
        self.right.copy_(right)


def _stacked_places(shapes: Sequence[torch.Size], block_width: int) -> list[Tensor]:
    """For each shape of block, the places [blocks, rows, columns] of its entries among the weights.

    Matrices with few rows are joined and padded to the usual height. Rows of -1 are padding.
    """
    by_shape = defaultdict(list)
    sizes = [shape.numel() for shape in shapes]
    for places, shape in zip(torch.arange(sum(sizes)).split(sizes), shapes, strict=True):
        height, width = (1, 1, *shape)[-2:]
        if height < min(block_width, _USUAL_HEIGHT):
            height = min(block_width, _USUAL_HEIGHT)
            places = pad(places, (0, -len(places) % (height * width)), value=-1)
        columns = min(width if width % block_width else block_width, _LARGEST_SIDE)
        for rows in places.view(-1, height, width).split(_LARGEST_SIDE, dim=1):
            for blocks in rows.split(columns, dim=2):
                by_shape[blocks.shape[1:]].append(blocks)
    return [torch.cat(blocks) for blocks in by_shape.values()]


def _eigenvectors(covariances: Tensor) -> Tensor:
    scaled = covariances / (covariances.amax(dim=(1, 2), keepdim=True) + 1e-30)
    scaled.diagonal(dim1=1, dim2=2).add_(1e-6)
    with one_thread():  # several gain nothing at this size, and would change the result
        try:
            return torch.linalg.eigh(scaled).eigenvectors.contiguous()
        except torch.linalg.LinAlgError:  # float32 now and then fails to converge on repeated eigenvalues
            return torch.linalg.eigh(scaled.double()).eigenvectors.to(scaled.dtype).contiguous()
