"""A damaged file gives the right frames, or says what is wrong."""

import dataclasses
import logging
import re
import sys

import numpy as np
import pytest

from forcefield.data import read
from forcefield.data.writing import write_frames
from forcefield.errors import InputError
from tests.data.formats.codes import outputs
from tests.data.writers import FORMATS, TEXT_FORMATS, assert_same, files_of, waters
from tests.support import ROOT, python, read_labelled

TRIALS = 250


def write_npz(path, frames):
    labels = {"E": [each.energy for each in frames], "F": [each.forces for each in frames]}
    np.savez(path, z=frames[0].numbers, R=[each.positions for each in frames], e_unit="eV", **labels)


OURS = FORMATS | {"a.store": (write_frames, {}, True), "a.npz": (write_npz, {}, False)}


def cut(content, rng):
    return content[: rng.integers(len(content))]


def smudge(content, rng):
    """With a byte that belongs in no number. Another digit would make another valid file."""
    at = rng.integers(len(content))
    return content[:at] + bytes([rng.choice([*b"\0,x*\xff"])]) + content[at + 1 :]


def flip(content, rng):
    at = rng.integers(len(content))
    return content[:at] + bytes([content[at] ^ 1 << rng.integers(8)]) + content[at + 1 :]


def swap_lines(content, rng):
    lines = content.splitlines(keepends=True)
    at = rng.integers(len(lines) - 1)
    return b"".join([*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]])


def repeat_line(content, rng):
    lines = content.splitlines(keepends=True)
    at = rng.integers(len(lines))
    return b"".join(lines[: at + 1] + lines[at:])


def rotate(content, rng):
    start, middle, stop = np.sort(rng.integers(len(content), size=3))
    return content[:start] + content[middle:stop] + content[start:middle] + content[stop:]


def in_order(frame):
    """Neither the order of the atoms nor that of the cell's vectors means anything."""
    order = frame.positions[:, 0].argsort()
    columns = {name: getattr(frame, name) for name in ("numbers", "positions", "forces")}
    columns = {name: None if column is None else column[order] for name, column in columns.items()}
    return dataclasses.replace(frame, cell=frame.cell[frame.cell[:, 0].argsort()], **columns)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, cut) for name in [*TEXT_FORMATS, "npy", "a.store", "a.npz", "ani.h5"]),
        *((name, smudge) for name in TEXT_FORMATS),
        *((name, swap_lines) for name in ("a.xyz", "input.data", "train.cfg")),
        *((name, repeat_line) for name in ("a.xyz", "train.cfg", "raw")),
        *((name, damage) for name in ("a.store", "a.npz") for damage in (flip, rotate)),
    ],
)
def test_damage_is_never_silent(tmp_path, caplog, name, damage):
    write, options, _ = OURS[name]
    write(tmp_path / name, waters())
    truth, rng, refusals = read_labelled(tmp_path / name, **options), np.random.default_rng(0), 0
    # Any list of symbols is a valid type map.
    paths = [
        each for each in files_of(tmp_path / name) if (each.name, damage) != ("type_map.raw", repeat_line)
    ]
    for _ in range(TRIALS):
        path = paths[rng.integers(len(paths))]
        content = path.read_bytes()
        path.write_bytes(damage(content, rng))
        caplog.clear()
        try:
            found = read_labelled(tmp_path / name, **options)
        except InputError as error:
            assert name in str(error)
            refusals += 1
        else:
            if not any(each.levelno >= logging.WARNING for each in caplog.records):
                expected = truth[: len(found)] if damage is cut else truth
                assert_same([*map(in_order, found)], [*map(in_order, expected)])
        path.write_bytes(content)
    assert refusals > TRIALS / 10


def smudge_number(content, rng):
    """A damaged word of a program's output is only a line that no rule knows."""
    digits = [at for each in re.finditer(rb"\d\.\d{14}", content) for at in range(*each.span())]
    at = rng.choice(digits)
    return content[:at] + smudge(content[at : at + 1], rng) + content[at + 1 :]


def drop_row(content, rng):
    row = rng.choice([*re.finditer(rb".*(?:\d\.\d{14}\b.*){3}\n", content)])
    return content[: row.start()] + content[row.end() :]


def is_at(frame, other):
    return np.allclose(frame.positions[0], other.positions[0])


@pytest.mark.parametrize("damage", [cut, smudge_number, drop_row])
@pytest.mark.parametrize("name", [*outputs.PROGRAMS, "water-pos-1.xyz"])
def test_damage_to_a_programs_output_is_never_silent(tmp_path, caplog, name, damage):
    if name in outputs.PROGRAMS:
        write, truth = outputs.PROGRAMS[name]
        files = {name: write(truth)}
    else:
        truth = outputs.crystals()
        files = outputs.cp2k_trajectory(truth) | {"water.out": outputs.cp2k(truth)}
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    rng, noticed, trials = np.random.default_rng(0), 0, 40
    for _ in range(trials):
        path = tmp_path / rng.choice([*files][:3])
        content = path.read_bytes()
        path.write_bytes(damage(content, rng))
        caplog.clear()
        try:
            found = (read if truth[0].energy is None else read_labelled)(tmp_path / name)
        except InputError as error:
            assert str(tmp_path) in str(error)
            noticed += 1
        else:
            is_warned = any(each.levelno >= logging.WARNING for each in caplog.records)
            noticed += is_warned
            # A warning may excuse a missing frame or stress, or a cut number, but no other wrong label.
            if "final newline" not in caplog.text:
                expected = truth[: len(found)] if damage is cut else truth
                if is_warned:
                    expected = [each for each in truth if any(is_at(each, other) for other in found)]
                assert_same(found, expected, stress=not is_warned)
        path.write_bytes(content)
    assert noticed > trials / 4


TINY_CELL = '2\nLattice="0.01 0 0 0 0.01 0 0 0 0.01" energy=-1.0\nH 0 0 0\nH 0 0 0.005\n'
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("command", "name", "text", "status", "message"),
    [
        ("check", "a.xyz", "1000000000\n\nH 0 0 0\n", 2, "the limit is 10,000,000"),
        ("check", "a.cfg", "BEGIN_CFG\nSize\n1000000000\nAtomData: type\n0\nEND_CFG\n", 2, "the limit is"),
        ("check", "a.xyz", TINY_CELL, 1, "too small"),
        ("train --config", "a.yaml", ALIASES, 2, "expands to more than"),
    ],
    ids=["atoms", "atoms in cfg", "cell", "aliases"],
)
def test_absurd_sizes_are_refused_in_little_memory(tmp_path, command, name, text, status, message):
    (tmp_path / name).write_text(text)
    measured = [ROOT / "scripts/benchmarks/peak_memory.py", sys.executable, "-m", "forcefield"]
    finished = python(*measured, *command.split(), tmp_path / name)
    assert finished.returncode == status and message in finished.stdout + finished.stderr
    assert float(finished.stdout.split()[-1]) < 1
