"""Runs of run state 1 know their data, although more keys are read now."""

from dataclasses import replace

import ase.io
import numpy as np
import pytest

from forcefield.data import read
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_frames
from forcefield.data.settings import DataSettings, Source
from forcefield.data.store import write_store
from forcefield.errors import InputError
from forcefield.training.runtime.fingerprints import DataRecord, Fingerprint, Fingerprinter
from tests.data.formats.codes import outputs


def xyz(comment, column="tag"):
    columns = f"Properties=species:S:1:pos:R:3:forces:R:3:{column}:R:1"
    return {"a.xyz": f"2\n{columns} {comment}\nO 0 0 0 0 0 1 2\nH 0 0 1 0 0 -1 1\n"}


def deepmd(**more):
    files = {"type": "0 1", "type_map": "O H", "coord": "0 0 0 0 0 1", "box": "9 0 0 0 9 0 0 0 9"}
    return {f"a/{name}.raw": f"{text}\n" for name, text in (files | {"energy": -1.0} | more).items()}


MTP = (
    "BEGIN_CFG\nSize\n2\nAtomData: id type cartes_x cartes_y cartes_z\n1 0 0 0 0\n2 1 0 0 1\nEnergy\n-1.0\n"
    "Feature weight 3\nFeature energy_weight 0\nEND_CFG\n"
)
OLD_STRESS = "Supercell\n9 0 0\n0 9 0\n0 0 9\nStress: xx yy zz yz xz xy\n1 1 1 0 0 0\nEnergy"
# The digests that run state 1 holds.
PLAIN = "201562dccbd483777d3b334309349deda25ed6a9c6761ebcd9e233c9c4fb0159"
POLAR = "2805f9e65119192a5df8db271ff8fc4bbc3a2e240f859b87ae16ff3471aba5b1"
RY_BOHR = "a1e54b17a31bc4a9176204deac06c0ef79e3dcdb35ee176facae0babc0a0081e"
RY = "16da071fb85fa6a6158aa49078d9a26b6641135799dede2e21921765d7fd88b1"
BOXED = "d0dcf0e42231f0124c651f2ae7bc28e8436877000821e3699b9b0d3449d1807c"
HALF = "0089e7f26abc2d412aab10159116b851d493f72d7ee183a3b271387e31d9cf7f"
BARE = "06ac37f905333b1e12d54a9439f65531658c73f244925ccddc9d20b50f7ad13c"
SMEARED = "9cf3ec25d32fa1cf1e8179ad08a66a99f60b5f57cca9f4d003bb7edbcff0c367"
STRESSED = "de84b4558780ccc9c3a9dbb623b534ab1a3dc2898e17b9260d5af865f631333c"
CASES = {
    "charges": (xyz("energy=-1.0", "initial_charges"), PLAIN),
    "moments": (xyz("energy=-1.0", "initial_magmoms"), PLAIN),
    "alias": (xyz('REF_energy=-1.0 REF_dipole="0 0 1" total_spin=4', "REF_charges"), PLAIN),
    "dipole": (xyz('energy=-1.0 dipole="0 0 2" dipole_unit=Debye charge_spin="1 3"', "charges"), POLAR),
    "other dipole": (xyz('dft_energy=-1.0 dft_dipole="0 0 1" dipole="0 0 2"', "charges"), POLAR),
    "forces_unit": (xyz("energy=-1.0 forces_unit=Hartree/Bohr"), PLAIN),
    "units": (xyz("energy=-1.0 units=Hartree"), PLAIN),
    "obeyed units": (xyz("energy=-1.0 Energy_Units=Ry length_unit=Bohr pos_unit=nm"), RY_BOHR),
    "word": (xyz("energy=-1.0 ecutwfc=80 Ry"), RY),
    "comment": (xyz('energy=-1.0 comment="forces in Hartree/Bohr"'), PLAIN),
    "term": (xyz("dispersion_energy=-1.0"), PLAIN),
    "numb_copy": (deepmd(numb_copy=3), BOXED),
    "prob": (deepmd(prob=0.5), BOXED),
    "own weight": (deepmd(prob=0.5, weight=0.5), HALF),
    "smearing": (xyz('Lattice="2 0 0 0 2 0 0 0 2" energy=-1.0 free_energy=-1.05'), SMEARED),
    "old stress": ({"a.cfg": MTP.replace("Energy", OLD_STRESS)}, STRESSED),
    "mtp": ({"a.cfg": MTP}, BARE),
}


def written(folder, files, energy="-1.0"):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text.replace("-1.0", energy))
    return folder / name.split("/")[0]


def resume(path, digest):
    options = ReadOptions(species=("O", "H") if path.suffix == ".cfg" else None)
    record = DataRecord({"data.train": [Fingerprint("a", 1, digest, covers_weights=False)]}, np.zeros(0))
    source = Source(path, options, is_of_version_1=record.is_of_version_1)
    settings = DataSettings([source], 0.1, {}, [], None, "stop", ReadOptions())
    prints = Fingerprinter(settings, record, ())
    [frame] = prints.watch("data.train", source, iter_frames(source))
    assert prints.files["data.train"][0].digest == digest  # for the next start
    return frame


@pytest.mark.parametrize("name", CASES)
def test_the_data_are_known_and_a_change_is_refused(tmp_path, name):
    files, digest = CASES[name]
    frame = resume(written(tmp_path, files), digest)
    assert (frame.charge, frame.spin) == (0, None)  # the only state that its model has
    with pytest.raises(InputError, match="data have changed"):
        resume(written(tmp_path, files, "-1.1"), digest)


def test_a_store_implies_no_state_either(tmp_path):
    files, digest = CASES["charges"]
    with (tmp_path / "a.store").open("wb") as file:
        write_store(file, [replace(read(written(tmp_path, files))[0], charge=0)])
    assert read(tmp_path / "a.store")[0].charge == 3
    assert resume(tmp_path / "a.store", digest).charge == 0


def test_a_programs_output_keeps_the_frames_and_the_state_that_ase_found(tmp_path):
    path = tmp_path / "OUTCAR"
    path.write_text(outputs.outcar(outputs.crystals(), bad=[1]))
    assert len(read(path)) == 2
    frames = iter_frames(Source(path, ReadOptions(), is_of_version_1=True))
    expected = [each.calc.results["free_energy"] for each in ase.io.read(path, ":")]
    assert [each.energy for each in frames] == expected and len(expected) == 3


def test_labels_under_several_conditions_go_on(tmp_path):
    (path := tmp_path / "a.xyz").write_text("".join(xyz(f"energy=-1 fparam={n}")["a.xyz"] for n in (1, 2)))
    assert len([*iter_frames(Source(path, ReadOptions(), is_of_version_1=True))]) == 2
