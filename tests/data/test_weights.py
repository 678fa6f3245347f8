import ase.io
import numpy as np
import pytest
from ase.build import fcc111
from ase.constraints import FixAtoms, FixCartesian, FixedPlane, FixScaled
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.data.frame import Frame
from forcefield.data.properties import Prediction
from forcefield.data.writing import write_frames, write_predictions
from forcefield.errors import InputError
from tests.support import read_labelled, relabelled

CUBE = 'Lattice="2 0 0 0 2 0 0 0 2"'
FORCES = "forces:R:3", "1 2 3", "4 5 6"


def slab(constraint, applied=True, orthogonal=True):
    atoms = fcc111("Cu", (1, 2, 2), vacuum=4, orthogonal=orthogonal)
    atoms.info = {}
    forces = np.random.default_rng(0).normal(size=(4, 3))
    if applied:
        constraint.adjust_forces(atoms, forces)
    atoms.set_constraint(constraint)
    return relabelled(atoms, energy=-1.0, forces=forces)


@pytest.mark.parametrize(
    ("constraint", "expected", "suffixes"),
    [
        (FixAtoms([1]), [0, 0, 0], ["xyz", "traj", "db"]),
        (FixCartesian([1], [False, False, True]), [1, 1, 0], ["xyz", "traj", "db"]),
        (FixScaled([1], [True, True, True]), [0, 0, 0], ["traj", "db"]),
        (FixScaled([1], [True, False, False]), [0, 1, 1], ["traj", "db"]),
        (FixedPlane([1], [1, 1, 0]), [0, 0, 0], ["traj"]),
    ],
)
def test_only_what_a_constraint_has_removed_is_no_label(tmp_path, constraint, expected, suffixes):
    for path in (tmp_path / f"slab.{suffix}" for suffix in suffixes):
        ase.io.write(path, [slab(constraint), slab(constraint, applied=False)])
        zeroed, raw = read(path)
        assert zeroed.component_weights.tolist() == [[1, 1, 1], expected, [1, 1, 1], [1, 1, 1]]
        assert zeroed.force_weights.tolist() == [1, 0, 1, 1]
        assert (raw.component_weights == 1).all()


def test_a_force_projected_along_a_skewed_cell_is_no_label(tmp_path):
    ase.io.write(tmp_path / "a.traj", slab(FixScaled([1], [True, False, False]), orthogonal=False))
    assert read(tmp_path / "a.traj")[0].force_weights.tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize(
    ("column", "first", "second", "expected"),
    [
        ("move_mask:I:1", "0", "0", [0, 1]),
        ("selective_dynamics:S:3", "F F F", "T T T", [0, 1]),
        ("fixed:L:1", "T", "F", [0, 1]),
        ("move_mask:L:1", "T", "T", [1, 1]),
        ("weight:R:1", "0.5", "2", [0.5, 2]),
        ("Force_weights:R:3", "1 0 1", "3 3 3", [0, 3]),
    ],
)
def test_columns_that_weigh_or_fix_atoms(xyz, column, first, second, expected):
    [frame] = read(xyz(("", f"forces:R:3:{column}", f"0 0 0 {first}", f"0 0 1 {second}")))
    assert frame.force_weights.tolist() == expected


@pytest.mark.parametrize("name", ["b.xyz", "b.store", "predicted.xyz"])
def test_masks_weights_and_placeholders_survive_writing(xyz, tmp_path, name):
    frames = read(
        xyz(
            ("energy=-1 energy_weight=3", "forces:R:3:move_mask:L:1:weight:R:1", "0 0 0 F 1", "4 5 6 T 2"),
            ("energy=-2 config_forces_weight=0", *FORCES),
            ("energy=-3 config_energy_weight=0", *FORCES),
        )
    )
    if name == "predicted.xyz":
        result = Prediction(energy=7.0, energies=np.zeros(2), forces=np.ones((2, 3)), stress=None)
        write_predictions(tmp_path / name, [(frame, result) for frame in frames])
        found = read(tmp_path / name, energy_key="REF_energy")
    else:
        write_frames(tmp_path / name, frames)
        found = read(tmp_path / name)
    assert [each.force_weights.tolist() for each in found] == [[0, 2], [0, 0], [1, 1]]
    assert [(each.energy, each.weight_of("energy")) for each in found] == [(-1, 3), (-2, 1), (None, 0)]
    assert found[1].forces is None and found[1].arrays["unused_forces"].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert found[2].info["unused_energy"] == -3


def test_a_store_that_holds_placeholders_as_labels_comes_right(tmp_path):
    def stored(**entries):
        return Frame(np.array([8, 1]), np.eye(3)[:2], np.zeros((3, 3)), np.zeros(3, bool), -1.0, **entries)

    ion = stored(info={"energy_weight": 0}, arrays={"initial_charges": np.array([-1.0, 0])})
    write_frames(tmp_path / "a.store", [ion, stored(info={"energy_weight": "high"})])
    first, second = read(tmp_path / "a.store")
    assert (first.energy, first.info["unused_energy"], first.charge, second.energy) == (None, -1, -1, -1)


def test_placeholders_need_not_be_finite(xyz):
    nans = "forces:R:3", "nan nan nan", "nan nan nan"
    labels = f'{CUBE} energy=nan stress="nan 0 0 0 0 0"'
    *muted, partial = read(
        xyz(
            (f"{labels} config_energy_weight=0 force_weight=0 config_virials_weight=0", *nans),
            (f"{labels} config_weight=0", *nans),
            ("", "forces:R:3:weight:R:1", "nan nan nan 0", "1 2 3 1"),
        )
    )
    assert all(each.energy is each.forces is each.stress is None for each in muted)
    assert partial.forces.tolist() == [[0, 0, 0], [1, 2, 3]] and partial.force_weights.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("entries", "weight"),
    [
        ('stress="1 1 1 0 0 0" config_stress_weight=2 config_virials_weight=0', 2),
        ('virial="-8 -8 -8 0 0 0" config_stress_weight=0 config_virials_weight=2', 2),
        ('stress="1 1 1 0 0 0" virial="0 0 0 0 0 0" config_virials_weight=0', 1),
        ('stress="0 0 0 0 0 0" virial="-8 -8 -8 0 0 0" config_stress_weight=0 weight=3', 3),
    ],
)
def test_the_weight_of_the_tensor_that_is_read_applies(xyz, tmp_path, entries, weight):
    write_frames(tmp_path / "b.xyz", read(xyz((f"{CUBE} {entries}", ""))))
    [frame] = read(tmp_path / "b.xyz")
    assert_allclose(frame.stress, np.eye(3))
    assert frame.weight_of("stress") == weight


def test_dipoles_and_charges_of_weight_zero_are_no_labels(xyz):
    [frame] = read(xyz(('dipole="0 0 1" config_dipole_weight=0 charges_weight=0', "charges:R:1", "1", "-1")))
    assert frame.label("dipole") is frame.label("charges") is None


def test_weights_of_deepmd_and_mtp(tmp_path):
    (folder := tmp_path / "system").mkdir()
    files = {"type": "0 0", "type_map": "H", "coord": "0 0 0 0 0 1", "force": "1 2 3 4 5 6"}
    for name, text in (files | {"atom_pref": "0 2", "numb_copy": "3"}).items():
        (folder / f"{name}.raw").write_text(f"{text}\n")
    (folder / "nopbc").touch()
    [frame] = read(folder)
    assert (frame.force_weights.tolist(), frame.weight_of("forces")) == ([0, 2], 3)
    (tmp_path / "a.cfg").write_text(
        "BEGIN_CFG\nSize\n1\nAtomData: id type cartes_x cartes_y cartes_z fx fy fz\n1 0 0 0 0 1 2 3\n"
        "Energy\n-1\nFeature energy_weight 0\nFeature weight 2\nEND_CFG\n"
    )
    [frame] = read(tmp_path / "a.cfg", species="H")
    assert (frame.energy, frame.weight_of("forces")) == (None, 2)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (("energy=1 config_energy_weight=-1", ""), "frame 0: 'config_energy_weight' is -1"),
        (("force_weight=high", *FORCES), "'force_weight' must be one number, not 'high'"),
        (("energy=1 energy_weight=1 config_energy_weight=0", ""), "disagree about the weight of the energy"),
        (("", "forces:R:3:weight:R:1", "1 2 3 1", "1 2 3 nan"), "atom 1: 'weight' is nan"),
        (("", "forces:R:3:weight:R:2", "1 2 3 1 1", "1 2 3 1 1"), "one or three numbers for each atom"),
    ],
)
def test_bad_weights_are_refused(xyz, frame, message):
    with pytest.raises(InputError, match=message):
        read(xyz(frame))


def test_a_placeholder_energy_is_no_misspelt_label(tmp_path):
    (tmp_path / "a.xyz").write_text(
        "2\nProperties=species:S:1:pos:R:3:forces:R:3 energy=0 free_energy=0.0 config_energy_weight=0\n"
        "H 0 0 0 1 0 0\nH 0.7 0 0 -1 0 0\n"
    )
    assert read_labelled(tmp_path / "a.xyz")[0].energy is None


@pytest.mark.parametrize("key", ["atomic_weight", "atomic_weights"])
def test_a_column_of_masses_weighs_no_force(key):
    atoms = slab(FixAtoms([]))
    atoms.new_array(key, atoms.get_masses())
    assert (read(atoms)[0].component_weights == 1).all()
