"""A trained model as a client of i-PI."""

import os
import time

from ase import Atoms
from ase.calculators.socketio import SocketClient, actualunixsocketname

from forcefield.errors import InputError, RunError
from forcefield.integrations.ase import Calculator, as_frame
from forcefield.integrations.loading import Precision, fixed_potential

__all__ = ["serve"]

_PATIENCE = 30.0  # seconds for i-PI to start


def serve(
    model_path: str | os.PathLike[str],
    atoms: Atoms,
    address: str,
    *,
    dtype: Precision = "float32",
    device: str = "auto",
) -> int:
    """Answer i-PI on the Unix socket of that `address` until it ends, and return the number of calls.

    i-PI sends only positions and a cell. The elements, the periodicity and the charge are those of `atoms`.
    """
    fixed_potential(model_path, dtype, "cpu").check_atoms(as_frame(atoms))
    own = atoms.copy()
    own.calc, own.constraints = Calculator(model_path, dtype, device), []
    client, calls = _connect(address), 0
    receive = client.protocol.recvposdata

    def checked_receive() -> tuple:
        cell, inverse, positions = receive()
        if len(positions) != len(own):
            raise InputError(
                f"i-PI has {len(positions)} atoms, but the structure {len(own)}. Give both the same."
            )
        return cell, inverse, positions

    client.protocol.recvposdata = checked_receive  # type: ignore[method-assign]
    for _ in client.irun(own, use_stress=bool(own.pbc.any())):
        calls += 1
    return calls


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
