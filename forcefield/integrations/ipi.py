"""A trained model as a client of i-PI."""

import logging
import time
from contextlib import closing
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.socketio import SocketClient, actualunixsocketname
from scipy.spatial import KDTree

from forcefield.data.neighbors import find_neighbors
from forcefield.data.options import ReadOptions
from forcefield.data.reading import Data, iter_frames, sources_of
from forcefield.data.structure import frame_of
from forcefield.errors import InputError, RunError, refuse_unknown
from forcefield.integrations.ase import Calculator
from forcefield.model.guard import MaxUncertainty
from forcefield.model.loading import ModelLike, Precision

logger = logging.getLogger(__name__)

_PATIENCE = 30.0  # seconds for i-PI to start
_DENSEST = 0.3  # atoms per Å³, well above diamond; a smaller cell is a placeholder
_SAME_SITE = 0.01  # Å
_LONGEST_ADDRESS = 90  # bytes, which a Unix socket's path leaves


def ipi(
    model: ModelLike,
    data: Data,
    address: str,
    *,
    dtype: Precision = "float32",
    device: str = "auto",
    max_uncertainty: MaxUncertainty = "auto",
    dispersion: str | None = None,
    **options: Any,
) -> int:
    """`serve` i-PI for the first structure in `data`. The `options` are those of `data.read`."""
    refuse_unknown(options, ipi, ReadOptions)
    frame = next(iter_frames(sources_of(data, options, "data")[0], labels_used=False))
    if not frame.pbc.any():
        logger.info("%s is not periodic, so i-PI's cell is ignored and it gets no stress.", frame.origin)
    settings: Any = {"dtype": dtype, "device": device, "max_uncertainty": max_uncertainty}
    calls = serve(model, frame.to_atoms(), address, dispersion=dispersion, **settings)
    logger.info("i-PI has ended, after %d calls.", calls)
    return calls


def serve(
    model_path: ModelLike,
    atoms: Atoms,
    address: str,
    *,
    dtype: Precision = "float32",
    device: str = "auto",
    max_uncertainty: MaxUncertainty = "auto",
    dispersion: str | None = None,
    **unknown: Any,
) -> int:
    """Answer i-PI on the Unix socket of that `address` until it ends, and return the number of calls.

    i-PI sends only positions and a cell. The elements, the periodicity and the charge are those of `atoms`.
    """
    refuse_unknown(unknown, serve)
    if not isinstance(atoms, Atoms):
        raise InputError(
            f"atoms must be ASE Atoms, not {type(atoms).__name__}. Read a file with ase.io.read."
        )
    if not isinstance(address, str) or not 0 < len(address.encode()) <= _LONGEST_ADDRESS:
        raise InputError(
            f"address must be i-PI's <address>, of 1 to {_LONGEST_ADDRESS} bytes, not {address!r:.99}."
        )
    calculator = Calculator(
        model_path, dtype, device, max_uncertainty, relative_energies=True, dispersion=dispersion
    )
    own = atoms.copy()
    calculator.potential.check_atoms(frame_of(own, "atoms"))
    own.calc, own.constraints = calculator, []
    client, calls = _connect(address), 0
    receive, may_fold = client.protocol.recvposdata, not own.pbc.all()

    def checked_receive() -> tuple:
        nonlocal may_fold
        cell, inverse, positions = receive()
        if len(positions) != len(own):
            raise InputError(
                f"i-PI has {len(positions)} atoms, but the structure {len(own)}. Give both the same."
            )
        if not calls:
            _check_order(positions, atoms)
        if may_fold:
            may_fold = _check_open_faces(positions, cell, own.pbc, calculator.potential.cutoff)
        return cell, inverse, positions

    client.protocol.recvposdata = checked_receive  # type: ignore[method-assign]
    with closing(client):
        for _ in client.irun(own, use_stress=bool(own.pbc.any())):
            calls += 1
    return calls


def _check_order(positions: np.ndarray, atoms: Atoms) -> None:
    """Refuse i-PI's first `positions` if they are those of `atoms`, with the elements in another order.

    The guard would not see that in an alloy whose every order the model knows.
    """
    sites, given = atoms.positions, positions
    box, tolerance = None, _SAME_SITE
    if atoms.pbc.all():
        sites, given = (atoms.cell.scaled_positions(each) % 1 % 1 for each in (sites, given))
        box, tolerance = 1, _SAME_SITE / atoms.cell.lengths().max()
    gaps, nearest = KDTree(sites, boxsize=box).query(given)
    if gaps.max() < tolerance and (wrong := np.flatnonzero(atoms.numbers[nearest] != atoms.numbers)).size:
        raise InputError(
            f"i-PI has the atoms in another order: its atom {wrong[0]} lies where the structure has "
            f"{atoms.symbols[nearest[wrong[0]]]}, not {atoms.symbols[wrong[0]]}. Give both the same file."
        )


def _check_open_faces(positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray, cutoff: float) -> bool:
    """Refuse atoms that belong together across a face of i-PI's `cell` that the structure leaves open.

    Returns whether i-PI may be folding them, which it does into a cell around the origin.
    """
    if not abs(np.linalg.det(cell)) > len(positions) / _DENSEST:
        return False
    inverse = np.linalg.inv(cell)
    fractions = (positions @ inverse)[:, ~pbc]
    if np.ptp(fractions, axis=0).max() > 0.5:
        near = find_neighbors(positions, cell, np.ones(3, bool), cutoff)
        shifts = np.round((near.vectors - positions[near.senders] + positions[near.receivers]) @ inverse)
        direct = near.vectors - (shifts * ~pbc) @ cell
        if (np.linalg.norm(near.vectors, axis=1) < np.linalg.norm(direct, axis=1)).any():
            raise InputError(
                f"The structure has pbc {pbc.tolist()}, but its atoms meet across the faces of i-PI's cell. "
                'If that cell is meant, give the structure a Lattice and pbc="T T T". Otherwise set '
                'pbc="false" in <ffsocket>, and make the cell twice as wide as the structure.'
            )
    return bool(np.abs(fractions).max() <= 0.5 + 1e-9)


def _connect(address: str) -> SocketClient:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return SocketClient(unixsocket=address)
        except (FileNotFoundError, ConnectionRefusedError):
            if time.monotonic() > deadline:
                raise RunError(
                    f"Nothing listens at {actualunixsocketname(address)}. Start i-PI with <ffsocket "
                    f"mode='unix'> and <address>{address}</address>."
                ) from None
            time.sleep(0.1)
