import pickle
import sys
from pathlib import Path

import pytest

from forcefield.data import read
from forcefield.errors import InputError
from tests.data.formats.sets.layouts import write_lmdb
from tests.data.writers import assert_same, waters


def test_a_read_only_folder_of_shards_is_read_and_untouched(tmp_path):
    frames = waters()
    write_lmdb(tmp_path / "data0.aselmdb", frames[:2], spin=0, nl_energy=1.5)
    write_lmdb(tmp_path / "data1.aselmdb", frames[2:], charge=-1, spin=2)
    (tmp_path / "metadata.npz").touch()
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    tmp_path.chmod(0o555)
    try:
        assert_same(found := read(tmp_path), frames)
    finally:
        tmp_path.chmod(0o755)
    assert [(each.charge, each.spin) for each in found] == [(0, None), (0, None), (-1, 2)]
    assert_same(read(tmp_path / "data1.aselmdb"), frames[2:])
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_a_database_of_pickles_is_refused(tmp_path):
    pytest.importorskip("ase_db_backends")
    lmdb = pytest.importorskip("lmdb")
    with lmdb.open(str(tmp_path / "a.lmdb"), subdir=False) as database, database.begin(write=True) as rows:
        rows.put(b"0", pickle.dumps({"y": 1.0}))
    with pytest.raises(InputError, match="pickles"):
        read(tmp_path / "a.lmdb")


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    write_lmdb(tmp_path / "a.aselmdb", waters())
    read(tmp_path / "a.aselmdb")  # so that all else is imported
    monkeypatch.delitem(sys.modules, "ase_db_backends.aselmdb", raising=False)
    monkeypatch.setattr(
        sys, "path", [each for each in sys.path if not Path(each, "ase_db_backends").exists()]
    )
    monkeypatch.delitem(sys.modules, "ase_db_backends", raising=False)
    with pytest.raises(InputError, match="pip install ase-db-backends"):
        read(tmp_path / "a.aselmdb")
