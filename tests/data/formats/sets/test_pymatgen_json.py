import json
import tracemalloc

import numpy as np
import pytest
from ase import units
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.data.formats.sets import json_stream
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_frames
from forcefield.data.settings import Source
from forcefield.errors import FrameError, InputError
from tests.data.formats.sets.layouts import KBAR, mptrj_record, structure, write_mptrj
from tests.data.writers import assert_same, waters
from tests.support import read_labelled

FRAMES = waters()


def labels(frame):
    return {"energy": frame.energy, "forces": frame.forces.tolist()}


def matpes(frame):
    voigt = (-frame.to_atoms().get_stress() / KBAR).tolist()
    others = {"matpes_id": "a", "abs_forces": [1.0] * 6, "cohesive_energy_per_atom": -1.0, "stress": voigt}
    return {"structure": structure(frame), **labels(frame), **others}


def ionic_step(frame):
    energies = {"e_fr_energy": frame.energy, "e_0_energy": 0.0, "electronic_steps": [{"e_fr_energy": 1.0}]}
    tables = {"forces": frame.forces.tolist(), "stress": (-frame.stress / KBAR).tolist()}
    return {"structure": structure(frame), **energies, **tables}


def entry(frame):
    crystal = structure(frame)
    for site, force in zip(crystal["sites"], frame.forces.tolist(), strict=True):
        site["properties"] = {"forces": force, "charge": 5.2}
        del site["xyz"]
    others = {"@class": "ComputedStructureEntry", "correction": -1.0, "data": {"energy_total": 0.0}}
    return {"structure": crystal, "energy": frame.energy, **others}


def per_atom(frame):
    data = {"energy_per_atom": frame.energy / 6, "forces": frame.forces.tolist()}
    return {"structure": structure(frame), "data": data}


@pytest.fixture
def write(tmp_path):
    def write(value, name="a.json"):
        (tmp_path / name).write_text(value if isinstance(value, str) else json.dumps(value, indent=1))
        return tmp_path / name

    return write


@pytest.mark.parametrize("limit", [json_stream.MAX_PIECE, 6000])
@pytest.mark.parametrize(
    ("content", "has_stress"),
    [
        ({"mp-1": {str(number): mptrj_record(each) for number, each in enumerate(FRAMES)}}, True),
        ([matpes(each) for each in FRAMES], True),
        ("".join(json.dumps(matpes(each)) + "\n" for each in FRAMES), True),
        ({"run": [{"steps": [ionic_step(each) for each in FRAMES], "ENMAX": 500}]}, True),
        ({"entries": [entry(each) for each in FRAMES]}, False),
        ([per_atom(each) for each in FRAMES], False),
    ],
    ids=["mptrj", "matpes", "lines", "ionic steps", "entries", "per atom"],
)
def test_layouts_read_alike_whole_and_in_pieces(write, monkeypatch, caplog, content, has_stress, limit):
    monkeypatch.setattr(json_stream, "MAX_PIECE", limit)
    frames = read_labelled(write(content))
    assert_same(frames, FRAMES, has_stress)
    assert frames[0].label("charges") is None and not caplog.text


def test_columns_beside_a_list_of_structures(write):
    records = [mptrj_record(each) for each in FRAMES]
    columns = {key: [each[key] for each in records] for key in records[0]}
    assert_same(read(write(columns)), FRAMES)
    with pytest.raises(InputError, match="'force' must be numbers, with one entry for each structure"):
        read(write(columns | {"force": columns["force"][1:]}))


def test_a_stress_of_no_known_layout_needs_its_unit(write, caplog):
    frame = FRAMES[0]
    path = write([{"structure": structure(frame), "stress": (frame.stress / units.GPa).tolist()}] * 2)
    assert read(path)[0].stress is None and caplog.text.count("--stress-unit") == 1
    assert_allclose(read(path, stress_unit="GPa")[0].stress, frame.stress)


def test_mlearns_stress_is_left_unread_and_not_advised(write, caplog):
    outputs = labels(FRAMES[0]) | {"virial_stress": [1, 2, 3, 4, 5, 6]}
    [frame] = read_labelled(write([{"structure": structure(FRAMES[0]), "outputs": outputs}]))
    assert (frame.energy, frame.stress) == (FRAMES[0].energy, None)
    assert "order of its shear" in caplog.text and "--" not in caplog.text


def test_a_molecule_has_its_state(write):
    sites = [{"species": [{"element": "O", "occu": 1}], "xyz": [0, 0, z]} for z in (0, 1.2)]
    [frame] = read(write({"molecule": {"charge": -1, "spin_multiplicity": 2, "sites": sites}, "energy": -1}))
    assert (frame.charge, frame.spin, frame.pbc.any()) == (-1, 2, False)


def test_null_is_a_missing_label_and_nan_a_bad_frame(write):
    record = mptrj_record(FRAMES[0])
    [frame] = read(write([record | {"uncorrected_total_energy": None, "stress": None}]))
    assert frame.energy is frame.stress is None
    with pytest.raises(FrameError, match=r"frame 1.*not finite"):
        read(write([record, record | {"uncorrected_total_energy": np.nan}]))


def test_records_that_do_not_fit_are_refused(write, monkeypatch):
    record = mptrj_record(FRAMES[0])
    with pytest.raises(InputError, match="each of the 6 atoms"):
        read(write([record | {"force": record["force"][1:]}]))
    record["structure"]["sites"][2]["species"][0]["occu"] = 0.5
    with pytest.raises(InputError, match="atom 2: the site is partly occupied"):
        read(write([record]))
    monkeypatch.setattr(json_stream, "MAX_PIECE", 6000)
    with pytest.raises(InputError, match="more than 6,000 characters"):
        read(write([record | {"note": "x" * 20_000}]))


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_PIECE", 10_000)
    write_mptrj(tmp_path / "a.json", FRAMES * 100)
    tracemalloc.start()
    count = sum(1 for _ in iter_frames(Source(tmp_path / "a.json", ReadOptions())))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 300 and peak < (tmp_path / "a.json").stat().st_size / 2
