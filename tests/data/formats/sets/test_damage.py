"""A damaged file of a public set gives the right frames, or says what is wrong."""

import logging

import numpy as np
import pytest

from forcefield.data.formats.sets import json_stream
from forcefield.errors import InputError
from tests.data.formats.sets.layouts import write_lmdb, write_mptrj, write_spice
from tests.data.formats.test_damage import cut, smudge
from tests.data.writers import assert_same, waters
from tests.support import read_labelled

TRIALS = 150
WRITERS = {"a.json": write_mptrj, "a.hdf5": write_spice, "a.aselmdb": write_lmdb}


@pytest.mark.parametrize(
    ("name", "damage", "piece"),
    [
        *(("a.json", damage, piece) for damage in (cut, smudge) for piece in (3000, json_stream.MAX_PIECE)),
        ("a.hdf5", cut, None),
        ("a.aselmdb", cut, None),
        ("a.aselmdb", smudge, None),
    ],
)
def test_damage_is_never_silent(tmp_path, caplog, monkeypatch, name, damage, piece):
    monkeypatch.setattr(json_stream, "MAX_PIECE", piece or json_stream.MAX_PIECE)
    path, rng, refusals = tmp_path / name, np.random.default_rng(0), 0
    WRITERS[name](path, waters())
    truth, content = read_labelled(path), path.read_bytes()
    for _ in range(TRIALS):
        path.write_bytes(damage(content, rng))
        caplog.clear()
        try:
            found = read_labelled(path)
        except InputError as error:
            assert name in str(error)
            refusals += 1
        else:
            if not any(each.levelno >= logging.WARNING for each in caplog.records):
                assert_same(found, truth)
    assert refusals > TRIALS / 10
