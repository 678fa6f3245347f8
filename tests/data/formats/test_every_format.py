"""Every format gives the same frames, however its file was saved."""

import re

import pytest

from forcefield.data import read
from forcefield.errors import InputError
from forcefield.storage.compression import open_file
from tests.data.writers import FORMATS, TEXT_FORMATS, assert_same, files_of, waters

DRESSES = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Latin-1": lambda text: text.replace("plain", "Ångström").encode("latin-1"),
    "blank lines": lambda text: ("\n" + re.sub(r"(?m)^(.*\..*\n)", r"\1 \n", text)).encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "upper case": lambda text: text.upper().encode(),
    "lower case": lambda text: text.lower().encode(),
    "Fortran": lambda text: re.sub(r"(?<=\d)e(?=[-+])", "D", text).encode(),
}


@pytest.fixture
def written(tmp_path, name):
    (tmp_path / "my data").mkdir()
    FORMATS[name][0](tmp_path / "my data" / name, waters())
    return tmp_path / "my data" / name


@pytest.mark.parametrize("suffix", ["", ".gz", ".xz", ".bz2"])
@pytest.mark.parametrize("name", FORMATS)
def test_plain_or_compressed(written, name, suffix):
    for path in files_of(written) if suffix else []:
        with open_file(path.with_name(path.name + suffix), "wb") as packed:
            packed.write(path.read_bytes())
        path.unlink()
    _, options, has_stress = FORMATS[name]
    assert_same(read(written if written.is_dir() else f"{written}{suffix}", **options), waters(), has_stress)


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_text_as_people_save_it(written, name, dress):
    for path in files_of(written):
        path.write_bytes(DRESSES[dress](path.read_text()))
    _, options, has_stress = FORMATS[name]
    assert_same(read(written, **options), waters(), has_stress)


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_decimal_commas_are_named_with_their_line(written, name):
    for path in files_of(written):
        path.write_text(path.read_text().replace(".", ","))
    with pytest.raises(InputError, match=r"line \d+: .*Write decimals with a point"):
        read(written, **FORMATS[name][1])
