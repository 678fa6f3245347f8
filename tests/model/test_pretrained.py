import functools
import http.server
import json
import re
import shutil
import threading

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

import forcefield
from forcefield.model.pretrained import catalogue
from tests.model.nqx import write_nqx
from tests.support import SAMPLES, assert_relative, relabelled, sample

NAME = "nequix-oam-1"
# What nequix 0.4.5 gives for `crystal`: the energy, the forces and the stress.
OF_RANDOM_WEIGHTS = [
    -23.72684,
    [
        [0.10804, -0.0254, -1.15794],
        [1.11859, -0.58588, -0.75245],
        [-0.38511, 0.26972, 1.10488],
        [-0.84152, 0.34156, 0.80551],
    ],
    [0.285586, 0.264415, 0.251073, -0.14222, 0.127133, -0.02119],
]
OF_THE_PUBLISHED_FILE = [
    -20.30198,
    [
        [-5.84149, 0.62466, 1.81187],
        [1.19079, 3.24484, 9.52755],
        [2.73665, -1.2489, -10.46318],
        [1.91405, -2.6206, -0.87624],
    ],
    [-0.581766, -0.421577, -0.674223, -0.146621, 0.229934, 0.004406],
]


def crystal():
    atoms = bulk("MgO", "rocksalt", 4.3) * (2, 1, 1)
    atoms.numbers = [12, 8, 92, 1]
    atoms.rattle(0.2, seed=1)
    return atoms


def assert_gives(model, energy, forces, stress):
    atoms = crystal()
    atoms.calc = forcefield.Calculator(model)
    assert atoms.get_potential_energy() == pytest.approx(energy, abs=2e-4)
    np.testing.assert_allclose(atoms.get_forces(), forces, rtol=0, atol=1e-3)
    np.testing.assert_allclose(atoms.get_stress(), stress, rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    return write_nqx(tmp_path_factory.mktemp("nequix") / "random.nqx")


def test_random_weights_give_what_the_authors_package_does(full_size):
    assert_gives(full_size, *OF_RANDOM_WEIGHTS)
    assert "unknown" in forcefield.info(full_size)["provenance"]["pretrained"]["licence"]


def test_the_published_file_gives_what_the_authors_package_does(shared, command, monkeypatch):
    assert_gives(shared / "pretrained" / f"{NAME}.nqx", *OF_THE_PUBLISHED_FILE)
    monkeypatch.setenv(catalogue.FOLDER_VARIABLE, str(shared / "pretrained"))
    status, printed, _ = command("info", NAME)
    assert status == 0 and all(each in printed for each in ("Koker", "MIT", "PBE", "OMat24", "Pu"))
    assert "did not finish" not in printed


@pytest.mark.slow
def test_the_published_shape_passes_the_checks(full_size):
    forcefield.check_model(full_size)


def test_the_reference_back_end_agrees_with_the_kernels(full_size):
    potential = forcefield.load(full_size)
    potential.use_backend("reference")
    assert_gives(potential, *OF_RANDOM_WEIGHTS)


def test_a_neighbour_leaves_smoothly(small_nequix):
    calculator = forcefield.Calculator(NAME, dtype="float64")
    near, far = (Atoms("CO", [[0, 0, 0], [each, 0, 0]]) for each in (4 - 1e-4, 4 + 1e-4))
    assert calculator.get_potential_energy(near) == pytest.approx(
        calculator.get_potential_energy(far), abs=1e-10
    )
    assert 0 < np.abs(calculator.get_forces(near)).max() < 1e-6


def test_it_is_saved_as_an_ordinary_model_file(small_nequix, tmp_path):
    forcefield.load(NAME).save(path := tmp_path / "copy.safetensors")
    first, second = (forcefield.predict(each, sample("crystal_test"))[0] for each in (NAME, path))
    assert first.get_potential_energy() == second.get_potential_energy()
    assert forcefield.info(path)["provenance"] == forcefield.info(NAME)["provenance"]


def test_the_commands_take_its_name(small_nequix, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = SAMPLES / "crystal_test.xyz"
    assert command("predict", "--model", NAME, data, "--output", "out.xyz")[0] == 0
    errors = np.concatenate(
        [each.get_forces() - each.arrays["REF_forces"] for each in ase.io.read("out.xyz", ":")]
    )
    status, printed, _ = command("evaluate", "--model", NAME, data, "--json", "--report", "page.html")
    (found,) = json.loads(printed).values()
    assert status == 0 and found["forces"]["mae"] == pytest.approx(1000 * np.abs(errors).mean())
    ase.io.write("start.xyz", sample("crystal_test"))
    facts = json.loads(command("assess", "--model", NAME, "start.xyz", "--seconds", 0, "--json")[1])
    assert facts["pairs"] == 3 and facts["trajectories"][0]["extrapolating"] is None
    status, _, message = command("select", "--model", NAME, data, "--count", 1, "--output", "picks.xyz")
    assert status == 2 and "Fine-tune it" in message
    status, _, message = command("info", "nequix-oam")
    assert status == 2 and f"Did you mean '{NAME}'" in message


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stored: stored[:-20], "cut off"),
        (lambda stored: b"", "no Nequix file"),
        (lambda stored: b"<!DOCTYPE html>\n", "no Nequix file"),
        (lambda stored: b"[1]\n", "no Nequix file"),
        (lambda stored: stored.replace(b"'<f4'", b"'|O' ", 1), "asks for floats"),
        (lambda stored: stored.replace(b"8x0e", b"9x0e"), "asks for floats"),
        (lambda stored: stored.replace(b"4x1o", b"4x1e"), "another design"),
        (lambda stored: stored.replace(b'"n_layers": 2', b'"n_layers": 999'), "between 2 and 8"),
        (lambda stored: stored[:-4] + np.float32("nan").tobytes(), "not finite"),
    ],
)
def test_a_damaged_file_is_refused(small_nequix, damage, message):
    small_nequix.write_bytes(damage(small_nequix.read_bytes()))
    with pytest.raises(forcefield.InputError, match=f"{small_nequix.name}.*{message}"):
        forcefield.load(small_nequix)


@pytest.fixture
def server(small_nequix, tmp_path, monkeypatch):
    """Serves the folder of `small_nequix` on loopback, to an empty cache."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            running.requests += 1

    handler = functools.partial(Handler, directory=small_nequix.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        running.requests, running.address = 0, f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        monkeypatch.setenv(catalogue.ADDRESS_VARIABLE, running.address)
        monkeypatch.setenv(catalogue.FOLDER_VARIABLE, str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield running
        running.shutdown()


def test_a_name_is_downloaded_once_and_again_if_it_is_damaged(server, small_nequix, tmp_path, capsys):
    assert (
        forcefield.load(NAME).digest()
        == forcefield.load(NAME).digest()
        == forcefield.load(small_nequix).digest()
    )
    assert server.requests == 1 and "100%" in capsys.readouterr().err
    (cached := tmp_path / "cache" / small_nequix.name).write_bytes(b"damaged")
    forcefield.load(NAME)
    assert server.requests == 2 and cached.read_bytes() == small_nequix.read_bytes()


def test_a_download_with_another_checksum_is_not_kept(server, small_nequix, tmp_path):
    small_nequix.write_bytes(small_nequix.read_bytes()[:-1])
    with pytest.raises(forcefield.InputError, match="another checksum"):
        forcefield.load(NAME)
    assert not [*(tmp_path / "cache").iterdir()]


def test_offline_the_error_says_which_file_to_put_where(server, small_nequix, command):
    server.shutdown(), server.server_close()
    status, _, message = command("info", NAME)
    assert status == 2 and f"Get {server.address}/{NAME}.nqx" in message
    shutil.copy(small_nequix, re.search(r"save it as (.*nqx)\.", message)[1])
    assert command("info", NAME)[0] == 0


def tuned(folder, frames, start=NAME, resume=False, **sections):
    training = {"start_from": start, "epochs": 2} | sections.pop("training", {})
    config = {"data": {"train": frames}, "training": training, "output": folder, **sections}
    return forcefield.train(config, resume=resume).model_path


def labelled_by(model, frames, shifts=(), factor=1.0):
    """With the energies of another level of theory: moved by so much per atom of each element."""
    return [
        relabelled(
            atoms,
            energy=factor * found.get_potential_energy()
            + sum(dict(shifts).get(each, 0) for each in atoms.symbols),
            forces=factor * found.get_forces(),
        )
        for atoms, found in zip(frames, forcefield.predict(model, frames), strict=True)
    ]


def test_fine_tuning_realigns_the_energies_and_keeps_the_elements_of_its_data(small_nequix, tmp_path):
    frames = labelled_by(NAME, sample("crystal_train", ":5"), {"Si": -7800, "C": -1030})
    path = tuned(tmp_path / "first", frames, training={"learning_rate": 1e-9}, model={"dispersion": "none"})
    child, (errors,) = forcefield.load(path), forcefield.evaluate(path, frames).values()
    assert errors["energy_per_atom"]["mae"] < 0.1 and errors["forces"]["mae"] < 0.1
    assert child.provenance["frames"] == 4
    assert child.elements == ["C", "Si"] and not child.is_pretrained
    assert forcefield.predict(path, frames[0])[0].arrays["force_uncertainty"].min() > 0

    grandchild = forcefield.info(tuned(tmp_path / "second", frames, child))
    assert "Koker" in grandchild["provenance"]["training"]["start_from"]["pretrained"]["credit"]
    with pytest.raises(forcefield.InputError, match=r"have H, O, but this model kept only C, Si"):
        tuned(tmp_path / "third", sample("ethanol_test", ":5"), path)


def test_fine_tuning_learns_and_resumes(small_nequix, tmp_path):
    frames = labelled_by(NAME, sample("crystal_train", ":6"), factor=1.3)
    tuned(tmp_path, frames)
    written = (tmp_path / "config.yaml").read_text()
    assert f"start_from: {NAME}\n" in written and "channels" not in written
    small_nequix.unlink()
    (after,) = forcefield.evaluate(
        tuned(tmp_path, frames, resume=True, training={"epochs": 40}), frames
    ).values()
    before = 1000 * 0.3 / 1.3 * np.abs(np.concatenate([each.get_forces() for each in frames])).mean()
    assert after["forces"]["mae"] < before / 3


def test_fine_tuning_takes_free_atoms_and_charges(small_nequix, tmp_path):
    molecules = labelled_by(NAME, sample("ethanol_test", ":6"), {"H": -13, "C": -1020, "O": -2040})
    ions = [
        relabelled(each, energy=each.get_potential_energy() + 10, forces=each.get_forces())
        for each in molecules
    ]
    for each in ions:
        each.info["charge"] = 1
    free = {"H": -13.5, "C": -1021.0, "O": -2041.0}
    atoms = [relabelled(Atoms(symbol), energy=energy) for symbol, energy in free.items()]
    calculator = forcefield.Calculator(
        tuned(tmp_path, [*molecules, *ions, *atoms], training={"learning_rate": 1e-9}), max_uncertainty=None
    )
    assert_relative([calculator.get_potential_energy(each) for each in atoms], [*free.values()], 1e-9)
    for each in (molecules[0], ions[0]):
        assert calculator.get_potential_energy(each) == pytest.approx(each.get_potential_energy(), abs=0.01)


@pytest.mark.parametrize(
    ("frames", "model", "message"),
    [
        (lambda: sample("crystal_train", ":5"), {"preset": "fast"}, "leave out model.preset"),
        (lambda: [relabelled(Atoms("N2", [[0, 0, 0], [1.1, 0, 0]]), energy=-3.0)], {}, "have N, which"),
    ],
)
def test_what_fine_tuning_refuses(small_nequix, tmp_path, frames, model, message):
    with pytest.raises(forcefield.InputError, match=message):
        tuned(tmp_path, frames(), model=model)
