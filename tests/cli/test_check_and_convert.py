import json

import ase.io
import numpy as np
import pytest

from forcefield.data import read
from tests.data.writers import FORMATS, assert_same, waters
from tests.support import SAMPLES, sample, tiny_config


@pytest.fixture
def spoilt(tmp_path):
    frames = sample("ethanol_test", ":30")
    frames[2].calc.results["forces"][4, 1] = np.nan
    frames[7].calc.results["energy"] += 100
    ase.io.write(tmp_path / "spoilt.xyz", frames)
    return tmp_path / "spoilt.xyz"


def test_clean_data_pass_with_a_summary(command):
    status, output, _ = command("check", SAMPLES / "ethanol_train.xyz", SAMPLES / "ethanol_test.xyz")
    assert status == 0 and output.endswith("0 error(s), 0 warning(s).\n")
    assert "403 (0 periodic, 3 isolated atoms)" in output and "H-O 0." in output


def test_errors_fail_the_check_and_name_their_place_and_remedy(command, spoilt):
    status, output, _ = command("check", spoilt, SAMPLES / "ethanol_test.xyz", "--json")
    findings = {each["kind"]: each for each in json.loads(output)["findings"]}
    assert status == 1 and json.loads(output)["files"][str(spoilt)]["frames"] == 30
    assert [findings["not_finite"][key] for key in ("file", "frames", "atom")] == [str(spoilt), [2], 4]
    assert findings["energy_outlier"]["frames"] == [7] and len(findings["leak"]["frames"]) == 29
    output = command("check", spoilt)[1]
    assert f"error: {spoilt}, frame 2, atom 4: the force 'forces' is not finite" in output
    assert output.count("data.on_error=drop") == 2 and output.count("data.on_error=ignore") == 1


def test_a_wrong_sign_is_shown_by_convert_and_evaluate_and_fails_the_stores_check(
    command, molecule_model, tmp_path
):
    source, store = SAMPLES / "ethanol_test.xyz", tmp_path / "a.store"
    assert command("convert", source, "--gradients", "--output", store, "--drop")[0] == 2
    for arguments in (
        ["convert", source, "--gradients", "--output"],
        ["evaluate", "--model", molecule_model],
    ):
        status, _, messages = command(*arguments, store)
        assert status == 0 and "uphill" in messages
    status, output, _ = command("check", store)
    assert status == 1 and "uphill" in output


@pytest.mark.parametrize(("energy", "status"), [("nan", 1), ("-1.0", 0)])
@pytest.mark.parametrize("atoms", [["H 0 0 0"], ["H 0 0 0", "H 0 0 0.75"]])
def test_a_single_frame_is_checked(command, tmp_path, atoms, energy, status):
    (tmp_path / "a.xyz").write_text("\n".join([str(len(atoms)), f"energy={energy}", *atoms, ""]))
    assert command("check", tmp_path / "a.xyz")[0] == status


@pytest.mark.parametrize("output", ["b.xyz.gz", "b.store"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_converts(command, tmp_path, name, output):
    write, options, has_stress = FORMATS[name]
    write(tmp_path / name, waters())
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    assert command("convert", tmp_path / name, tmp_path / name, "--output", tmp_path / output, *flags)[0] == 0
    assert_same(read(tmp_path / output), 2 * waters(), has_stress)
    if "xyz" in output:
        atoms = ase.io.read(tmp_path / output)
        assert atoms.get_potential_energy() == pytest.approx(waters()[2].energy)
        np.testing.assert_allclose(atoms.get_forces(), waters()[2].forces, atol=1e-9)


def test_prediction_needs_no_finite_label(command, molecule_model, spoilt):
    assert (
        command("predict", "--model", molecule_model, spoilt, "--output", spoilt.with_name("b.xyz"))[0] == 0
    )
    atoms = ase.io.read(spoilt.with_name("b.xyz"), 2)
    assert np.isfinite(atoms.get_forces()).all() and np.isnan(atoms.arrays["REF_forces"][4, 1])


def test_convert_drops_frames_only_on_request(command, spoilt, tmp_path):
    status, _, messages = command("convert", spoilt, "--output", tmp_path / "a.store")
    assert status == 2 and "frame 2, atom 4" in messages and "--drop" in messages
    assert [*tmp_path.iterdir()] == [spoilt]
    assert command("convert", spoilt, "--output", tmp_path / "a.store", "--drop")[0] == 0
    kept = [each for at, each in enumerate(sample("ethanol_test", ":30")) if at not in (2, 7)]
    assert [each.energy for each in read(tmp_path / "a.store")] == [
        each.get_potential_energy() for each in kept
    ]


@pytest.mark.parametrize(("name", "message"), [("spoilt.xyz", "also an input"), ("a.traj", ".store")])
def test_convert_refuses_an_unsuitable_output(command, spoilt, name, message):
    status, _, messages = command("convert", spoilt, "--output", spoilt.with_name(name))
    assert status == 2 and message in messages


def test_a_store_is_evaluated_like_its_source(command, crystal_model, tmp_path):
    command("convert", SAMPLES / "crystal_test.xyz", "--output", tmp_path / "a.store")
    output = command(
        "evaluate", "--model", crystal_model, SAMPLES / "crystal_test.xyz", tmp_path / "a.store", "--json"
    )[1]
    source, store = json.loads(output).values()
    assert source == store


def one_frame_files(folder, frames):
    """Their keys make the reader say something of each."""
    for at, atoms in enumerate(frames):
        plain = atoms.copy()
        plain.info["REF_energy"] = atoms.get_potential_energy()
        plain.arrays["REF_forces"] = atoms.get_forces()
        ase.io.write(folder / f"frame{at:02}.xyz", plain)
    return sorted(folder.glob("frame*.xyz"))


def test_every_command_finds_gradients_in_files_of_one_frame(command, molecule_model, tmp_path):
    config = tiny_config(tmp_path, [], data={"train": "frame??.xyz", "gradients": True})
    (tmp_path / "frames.xyz").unlink()
    inputs = [*one_frame_files(tmp_path, sample("ethanol_test", ":30")), "--gradients"]
    output = ["--output", tmp_path / "a.store"]
    for status, arguments in (
        (1, ["check", *inputs]),
        (2, ["train", "--config", config]),
        (0, ["evaluate", "--model", molecule_model, *inputs]),
        (0, ["convert", *inputs, *output]),
        (2, ["convert", *inputs, *output, "--drop"]),
    ):
        found, *texts = command(*arguments)
        assert found == status and "".join(texts).count("(30 files): the forces point uphill") == 1
        assert texts[1].count("'REF_energy' as the energy") == 1 and "29 more file(s)" in texts[1]


def test_many_files_get_one_summary_and_lose_their_outliers(command, tmp_path):
    frames = sample("ethanol_test", ":30")
    frames[7].calc.results["energy"] += 100
    paths = one_frame_files(tmp_path, frames)
    status, output, messages = command("check", *paths)
    assert status == 1 and output.count("Frames") == 1 and len((output + messages).splitlines()) < 20
    found = json.loads(command("check", *paths, "--json")[1])
    assert [(name, each["frames"]) for name, each in found["files"].items()] == [(str(p), 1) for p in paths]
    assert [found["findings"][0][key] for key in ("file", "frames")] == [str(paths[7]), [0]]
    assert command("convert", *paths, "--drop", "--output", tmp_path / "a.store")[0] == 0
    assert len(read(tmp_path / "a.store")) == 29


def test_placeholder_energies_fail_the_check_and_are_not_scored(command, crystal_model, tmp_path):
    frames, path = sample("crystal_test", ":12"), tmp_path / "a.xyz"
    for atoms in frames:
        atoms.calc.results["energy"] = 0.0
    ase.io.write(path, frames)
    status, output, _ = command("check", path)
    assert status == 1 and "energy of exactly 0 eV is a placeholder" in output
    [errors] = json.loads(command("evaluate", "--model", crystal_model, path, "--json")[1]).values()
    assert "forces" in errors and "energy" not in errors
    assert command("convert", path, "--drop", "--output", tmp_path / "b.xyz")[0] == 0
    assert [each.energy for each in read(tmp_path / "b.xyz")] == [None] * 12
