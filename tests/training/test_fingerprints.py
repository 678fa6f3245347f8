import numpy as np
import pytest

from forcefield.data import read
from forcefield.data.options import ReadOptions
from forcefield.data.settings import DataSettings, Source
from forcefield.errors import InputError
from forcefield.training.runtime.fingerprints import DataRecord, Fingerprint, Fingerprinter


@pytest.mark.parametrize(
    ("comment", "column", "digest"),  # the digests are those that run state 1 holds
    [
        (
            'REF_energy=-1.0 REF_dipole="0 0 1" total_spin=4',
            "REF_charges",
            "06ac37f905333b1e12d54a9439f65531658c73f244925ccddc9d20b50f7ad13c",
        ),
        (
            'dft_energy=-1.0 dft_dipole="0 0 1" dipole="0 0 2" charge_spin="1 3"',
            "charges",
            "e6eaa2d8a1932a28c2942c403d6a650fb4099d72ecb6efa9e84a919807f6615e",
        ),
        (
            'Lattice="2 0 0 0 2 0 0 0 2" energy=-1.0 free_energy=-1.05 total_spin=4',
            "charges",
            "0becc3fd03b0d67d104c3f460dd1bb9ae5c0fda7386797dd19569226d2663815",
        ),
    ],
)
def test_a_released_run_knows_its_data_although_more_keys_are_read(tmp_path, comment, column, digest):
    path = tmp_path / "a.xyz"
    text = f"2\nProperties=species:S:1:pos:R:3:{column}:R:1 {comment}\nO 0 0 0 -0.5\nH 0 0 1 0.5\n"
    record = DataRecord({"data.train": [Fingerprint("a.xyz", 1, digest, covers_weights=False)]}, np.zeros(0))

    def resume(content):
        path.write_text(content)
        settings = DataSettings([Source(path, ReadOptions())], 0.1, {}, [], None, "stop", ReadOptions())
        return [*Fingerprinter(settings, record, ()).watch("data.train", settings.train[0], read(path))]

    assert resume(text)[0].spin > 2
    with pytest.raises(InputError, match="data have changed"):
        resume(text.replace("-1.0", "-1.1"))
