"""Writing a few frames in each format, as other programs do and with none of the project's own writers."""

import ase.db
import ase.io
import h5py
import numpy as np
from ase import units
from numpy.testing import assert_allclose

from forcefield.data import Frame

SYMBOLS = {8: "O", 1: "H"}


def waters(count=3):
    """Periodic frames with made-up labels. Six atoms make a row of stress look like a column of atoms."""
    rng = np.random.default_rng(0)

    def frame():
        stress = rng.normal(0, 0.01, (3, 3))
        labels = rng.normal(-28, 1), rng.normal(size=(6, 3)), stress + stress.T
        cell = 6 * np.eye(3) + rng.uniform(0, 1, (3, 3))
        return Frame(np.array([8, 1, 1] * 2), rng.uniform(0, 6, (6, 3)), cell, np.ones(3, bool), *labels)

    return [frame() for _ in range(count)]


def assert_same(found, expected, stress=True):
    assert len(found) == len(expected)
    for frame, truth in zip(found, expected, strict=True):
        assert (frame.numbers.tolist(), frame.pbc.tolist()) == (truth.numbers.tolist(), truth.pbc.tolist())
        for name in ("positions", "cell", "energy", "forces", *["stress"] * stress):
            if getattr(truth, name) is None or getattr(frame, name) is None:
                assert getattr(frame, name) is getattr(truth, name), name
            else:
                assert_allclose(getattr(frame, name), getattr(truth, name), rtol=0, atol=1e-9, err_msg=name)


def row(*values):
    return " ".join(f"{each:.12e}" for each in np.concatenate(values, axis=None))


def virial(frame):
    return -frame.stress * abs(np.linalg.det(frame.cell))


def write_extxyz(path, frames):
    lines = []
    for frame in frames:
        lines += [
            str(len(frame.numbers)),
            f'Lattice="{row(frame.cell)}" Properties=species:S:1:pos:R:3:forces:R:3 '
            f'energy={row(frame.energy)} stress="{row(frame.stress)}" pbc="T T T" note=plain',
        ]
        atoms = zip(frame.numbers, frame.positions, frame.forces, strict=True)
        lines += [f"{SYMBOLS[number]} {row(*vectors)}" for number, *vectors in atoms]
    path.write_text("\n".join([*lines, ""]))


def write_n2p2(path, frames):
    lines = []
    for frame in frames:
        lines += ["begin", "comment plain", *(f"lattice {row(each / units.Bohr)}" for each in frame.cell)]
        atoms = zip(
            frame.numbers,
            frame.positions / units.Bohr,
            frame.forces * units.Bohr / units.Hartree,
            strict=True,
        )
        lines += [
            f"atom {row(place)} {SYMBOLS[number]} 0.1 0.0 {row(force)}" for number, place, force in atoms
        ]
        lines += [f"energy {row(frame.energy / units.Hartree)}", "charge 0.0", "end"]
    path.write_text("\n".join([*lines, ""]))


def write_mtp(path, frames, cell="Supercell", stress="PlusStress:"):
    lines = []
    for frame in frames:
        lines += ["BEGIN_CFG", " Size", str(len(frame.numbers)), f" {cell}", *map(row, frame.cell)]
        lines += [" AtomData: id type cartes_x cartes_y cartes_z fx fy fz"]
        atoms = enumerate(zip(frame.numbers, frame.positions, frame.forces, strict=True), start=1)
        lines += [f"{at} {int(number == 1)} {row(*vectors)}" for at, (number, *vectors) in atoms]
        lines += [" Energy", row(frame.energy), f" {stress} xx yy zz xy yz xz"]
        lines += [
            row(virial(frame)[[0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]]),
            " Feature EFS_by plain",
            "END_CFG",
            "",
        ]
    path.write_text("\n".join(lines))


def write_old_mtp(path, frames):
    write_mtp(path, frames, "SuperCell", "Stress:")


def _deepmd_tables(path, frames):
    path.mkdir(parents=True)
    (path / "type.raw").write_text("".join(f"{int(each == 1)}\n" for each in frames[0].numbers))
    (path / "type_map.raw").write_text("O\nH\n")
    names = {"coord": "positions", "box": "cell", "energy": "energy", "force": "forces"}
    tables = {
        key: np.array([np.ravel(getattr(each, name)) for each in frames]) for key, name in names.items()
    }
    return tables | {"virial": np.array([virial(each).ravel() for each in frames])}


def write_deepmd_raw(path, frames):
    for key, table in _deepmd_tables(path, frames).items():
        np.savetxt(path / f"{key}.raw", table)


def write_deepmd_npy(path, frames):
    for key, table in _deepmd_tables(path, frames).items():
        for name, part in (("set.000", table[:2]), ("set.001", table[2:])):
            (path / name).mkdir(exist_ok=True)
            np.save(path / name / f"{key}.npy", part[:, 0] if key == "energy" else part)


def write_ani(path, frames):
    with h5py.File(path, "w") as file:
        group = file.create_group("set/water")
        group["species"] = np.array([SYMBOLS[each] for each in frames[0].numbers], dtype="S")
        group["coordinates"], group["cell"] = (
            [each.positions for each in frames],
            [each.cell for each in frames],
        )
        group["energies"] = [each.energy / units.Hartree for each in frames]
        group["forces"] = [each.forces / units.Hartree for each in frames]


def write_aimnet(path, frames):
    names = {
        "numbers": "numbers",
        "coord": "positions",
        "cell": "cell",
        "energy": "energy",
        "forces": "forces",
    }
    with h5py.File(path, "w") as file:
        for key, name in names.items():
            file[f"006/{key}"] = [getattr(each, name) for each in frames]
        file["006/stress"] = [each.to_atoms().get_stress() for each in frames]


def write_traj(path, frames):
    ase.io.write(path, [each.to_atoms() for each in frames])


def write_db_with_data(path, frames):
    with ase.db.connect(path) as database:
        for frame in frames:
            data = {"energy": np.array([frame.energy]), "forces": frame.forces, "stress": frame.stress[None]}
            database.write(frame.to_atoms().copy(), data=data)


ATOMIC = {"energy_unit": "Hartree", "length_unit": "Bohr"}
# By file name: the writer, the options that reading needs, and whether it holds the stress.
FORMATS = {
    "a.xyz": (write_extxyz, {}, True),
    "input.data": (write_n2p2, ATOMIC, False),
    "train.cfg": (write_mtp, {"species": "O,H"}, True),
    "old.cfgs": (write_old_mtp, {"species": "O,H", "virial_key": "virial"}, True),
    "raw": (write_deepmd_raw, {}, True),
    "npy": (write_deepmd_npy, {}, True),
    "ani.h5": (write_ani, {}, False),
    "aimnet.hdf5": (write_aimnet, {}, True),
    "a.traj": (write_traj, {}, True),
    "results.db": (write_traj, {}, True),
    "data.db": (write_db_with_data, {}, True),
}
TEXT_FORMATS = ["a.xyz", "input.data", "train.cfg", "raw"]


def files_of(path):
    return sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
