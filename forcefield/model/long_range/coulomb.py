"""The energy of charges that interact as erf(r / width) / r: Coulomb's law, screened at short range.

That interaction is smooth, so a crystal needs no sum in real space. Small cells sum over wave vectors as
Ewald did, and large ones spread their charges on a mesh. A charged cell has a neutralising background.

Positions and cells are float64, and the rest has the charges' precision.
"""

import math

import numpy as np
import torch
from ase import units
from torch import Tensor

import ops
from forcefield.errors import InputError

COULOMB = units.Hartree * units.Bohr  # e² / 4πε₀, eV Å
MOST_OPEN_ATOMS = 5000  # of a frame without periodicity, whose pairs are all summed
MOST_MESH_POINTS = 30_000_000

_SMALLEST_TERM = 1e-7  # of the Gaussian in reciprocal space, where the sum fades out
_EWALD_WORK = 3e6  # atoms times wave vectors, up to which that sum beats the mesh
_SPACING, _ORDER = 0.25, 6  # of the mesh, in widths; and of its B-splines


def open_energies(charges: Tensor, positions: Tensor, pairs: Tensor, width: float) -> Tensor:
    """[atoms] eV: half the energy of each of the `pairs` [pairs, 2] goes to either atom."""
    start, end = ops.gather_nd(positions, pairs[..., None]).unbind(dim=1)
    distances = torch.linalg.vector_norm((end - start).to(charges.dtype), dim=1)
    first, second = ops.gather_nd(charges, pairs[..., None]).unbind(dim=1)
    halves = first * second * torch.erf(distances / width) / distances * (COULOMB / 2)
    return ops.scatter_nd_add(torch.zeros_like(charges), pairs[..., None], halves[:, None].expand(-1, 2))


def periodic_energies(charges: Tensor, positions: Tensor, cell: Tensor, width: float) -> Tensor:
    """[atoms] eV, of one crystal."""
    inverse, volume = torch.linalg.inv(cell), torch.linalg.det(cell).abs()
    fractions, lengths = positions @ inverse, np.linalg.norm(cell.detach().cpu().numpy(), axis=1)
    fractions = fractions - fractions.detach().floor()
    inverse, volume, fractions = (each.to(charges.dtype) for each in (inverse, volume, fractions))
    highest = np.floor(2 * math.sqrt(-math.log(_SMALLEST_TERM)) / width * lengths / (2 * math.pi)).astype(int)
    if len(charges) * 4 * np.prod(highest + 1.0) < _EWALD_WORK:
        potentials = _by_waves(charges, fractions, inverse, width, highest.tolist())
    else:
        potentials = _by_mesh(charges, fractions, inverse, width, mesh_shape(lengths, width))
    background = math.pi * width**2 * charges.sum()
    own = 2 / (math.sqrt(math.pi) * width) * charges
    return COULOMB / 2 * charges * ((potentials - background) / volume - own)


def mesh_shape(lengths: np.ndarray, width: float) -> list[int]:
    """For lattice vectors of these `lengths` [3]. Each count has small factors, which the transform likes."""
    needed = np.maximum(lengths / (_SPACING * width), _ORDER)
    if needed.prod() > MOST_MESH_POINTS:
        raise InputError(
            f"the cell is too large for electrostatics: its mesh would pass {MOST_MESH_POINTS:,} points. "
            "Take out vacuum, or set pbc to false"
        )
    return [
        min(odd * 2 ** max(math.ceil(math.log2(each / odd)), 0) for odd in (1, 3, 5, 9, 15))
        for each in needed
    ]


def _kernel(indices: list[Tensor], inverse: Tensor, width: float) -> Tensor:
    """4π exp(−k² width² / 4) / k² on the grid of these indices along each axis, and zero at k = 0."""
    metric = (2 * math.pi) ** 2 * inverse.T @ inverse
    a, b, c = indices[0][:, None, None], indices[1][:, None], indices[2]
    squares = a * (a * metric[0, 0] + 2 * b * metric[0, 1]) + b * b * metric[1, 1]
    squares = squares + c * (2 * (a * metric[0, 2] + b * metric[1, 2])) + c * c * metric[2, 2]
    beyond = -4.1 * math.log(_SMALLEST_TERM) / width**2
    squares = torch.where(squares > 0, squares, beyond).clamp(max=beyond)
    gaussian = torch.exp(squares * (-(width**2) / 4))
    # Fading out on a sphere keeps the sum smooth in the cell, and the same for every choice of it.
    return 4 * math.pi * gaussian * (1 - _SMALLEST_TERM / gaussian).clamp(min=0) ** 3 / squares


def _by_waves(
    charges: Tensor, fractions: Tensor, inverse: Tensor, width: float, highest: list[int]
) -> Tensor:
    """[atoms]: the potential times the volume. A wave's phase is a product of one factor per axis."""
    starts = (-highest[0], -highest[1], 0)
    indices = [torch.arange(start, end + 1).to(charges) for start, end in zip(starts, highest, strict=True)]
    angles = fractions @ (2 * math.pi * torch.block_diag(*indices))
    x, y, z = torch.complex(angles.cos(), angles.sin()).split([*map(len, indices)], dim=1)
    kernel = _kernel(indices, inverse, width) * torch.where(indices[2] > 0, 2, 1)  # for the mirror images
    planes = (y[:, :, None] * z[:, None]).flatten(1)
    amplitudes = ((charges[:, None] * x).T @ planes) * kernel.flatten(1)
    return ((planes @ amplitudes.mH) * x).real.sum(dim=1)


def _by_mesh(charges: Tensor, fractions: Tensor, inverse: Tensor, width: float, shape: list[int]) -> Tensor:
    """The same, by particle-mesh Ewald with B-splines."""
    counts = torch.tensor(shape, device=charges.device)
    scaled = fractions * counts
    corners = scaled.detach().floor()
    x, y, z = _spline_weights(scaled - corners).unbind(dim=1)
    a, b, c = ((corners.long()[..., None] - torch.arange(_ORDER).to(counts)) % counts[:, None]).unbind(dim=1)
    points = (((a[:, :, None] * shape[1] + b[:, None]) * shape[2]).flatten(1)[:, :, None] + c[:, None])[
        ..., None
    ]
    planes = (x[:, :, None] * y[:, None]).flatten(1)
    spread = torch.bmm(planes[:, :, None], (charges[:, None] * z)[:, None])
    mesh = ops.scatter_nd_add(charges.new_zeros(math.prod(shape)), points, spread).view(shape)

    indices = [
        torch.fft.fftfreq(each, 1 / each, dtype=charges.dtype, device=charges.device) for each in shape
    ]
    indices[2] = indices[2][: shape[2] // 2 + 1].abs()
    # Dividing by the splines' own transform leaves no bias, only a ripple with the atoms' places on the mesh.
    u, v, w = (torch.sinc(each / count) ** (-2 * _ORDER) for each, count in zip(indices, shape, strict=True))
    kernel = _kernel(indices, inverse, width) * (u[:, None, None] * v[:, None] * w)
    field = torch.fft.irfftn(torch.fft.rfftn(mesh) * kernel, shape, norm="forward")
    return (torch.bmm(planes[:, None], ops.gather_nd(field.flatten(), points))[:, 0] * z).sum(dim=1)


def _spline_weights(offsets: Tensor) -> Tensor:
    """[..., _ORDER]: the cardinal B-spline at `offsets` [...] from 0 to 1, plus 0, 1, 2 and so on."""
    weights = torch.ones_like(offsets)[..., None]
    for degree in range(1, _ORDER):
        rising = (offsets[..., None] + torch.arange(degree + 1, device=offsets.device)) / degree
        pad = torch.nn.functional.pad
        weights = rising * pad(weights, (0, 1)) + ((degree + 1) / degree - rising) * pad(weights, (1, 0))
    return weights
