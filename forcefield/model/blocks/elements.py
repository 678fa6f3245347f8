"""Tabulated facts of the elements, and the descriptors through which elements share what they learn.

Each table is indexed by atomic number.
"""

import numpy as np
from ase.data import chemical_symbols
from ase.data.cohesive_energies import cohesive_energy_kittel2005

from forcefield.model.settings import MOST_DESCRIPTORS

_LENGTH = 1.0  # over which likeness falls off, in the units of `_PLACES`
_COMMON, _UNIQUE = 0.3, 0.05  # the likeness that all elements have, and that which one has only to itself

_NUMBERS = np.arange(len(chemical_symbols))
_PERIOD_ENDS = np.array([0, 2, 10, 18, 36, 54, 86, 118])


def _table(text: str) -> np.ndarray:
    """Elements past the last listed take its value, and the dummy takes hydrogen's."""
    values = np.array(text.split(), float)
    return values[(_NUMBERS - 1).clip(0, len(values) - 1)]


# Å, of single bonds: Pyykkö and Atsumi, Chem. Eur. J. 15, 186 (2009). Unlike ASE's, they suit metals too.
RADII = 0.01 * _table("""
    32 46
    133 102 85 75 71 63 64 67
    155 139 126 116 111 103 99 96
    196 171 148 136 134 122 119 116 111 110 112 118 124 121 121 116 114 117
    210 185 163 154 147 138 128 125 125 120 128 136 142 140 140 136 133 131
    232 196 180 163 176 174 173 172 168 169 168 167 166 165 164 170
    162 152 146 137 131 129 122 123 124 133 144 144 151 145 147 142
    223 201 186 175 169 170 171 172 166 166
""")
# Pauling's scale, to one decimal. The light noble gases, which it lacks, have Allen's.
_ELECTRONEGATIVITIES = 0.1 * _table("""
    22 42
    10 16 20 26 30 34 40 48
    9 13 16 19 22 26 32 32
    8 10 14 15 16 17 16 18 19 19 19 17 18 20 22 26 30 30
    8 10 12 13 16 22 19 22 23 22 19 17 18 20 21 21 27 26
    8 9 11 11 11 11 11 12 12 12 12 12 12 12 13 11
    13 13 15 24 19 22 22 23 25 20 16 19 20 20 22 22
    7 9 11 13 15 14 14 13 13 13
""")
# eV per atom, from Kittel's table. Hydrogen has half of its molecule's, and the other gaps are guesses.
_GAPS = {"H": 2.3, "He": 0.0, "Pm": 3.0, "At": 1.0, "Fr": 0.8, "Pa": 6.0}
COHESIVE_ENERGIES = np.array(
    [
        _GAPS.get(symbol, 3.0) if energy is None else energy
        for symbol, energy in zip(chemical_symbols, cohesive_energy_kittel2005, strict=True)
    ]
)

_PERIODS = np.searchsorted(_PERIOD_ENDS, _NUMBERS).clip(min=1)
_HOLES, _ELECTRONS = _PERIOD_ENDS[_PERIODS] - _NUMBERS, _NUMBERS - _PERIOD_ENDS[_PERIODS - 1]
_GROUPS = np.where((_ELECTRONS <= 2) & (_PERIODS > 1), _ELECTRONS, np.maximum(18 - _HOLES, 3))
_F_ELECTRONS = np.where((_GROUPS == 3) & (_PERIODS > 5), _ELECTRONS - 3, 0)
# The neighbours with which an atom has its cohesive energy: 8 - N, or one for the diatomic gases. Four also
# gives a metal's dimer about its true strength.
VALENCES = np.where(np.isin(_NUMBERS, [7, 8]), 1, _HOLES.clip(1, 4))


_PLACES = np.column_stack(
    [
        _GROUPS / 4,
        _PERIODS / 3,
        _F_ELECTRONS / 14,
        np.log(RADII) / 0.35,
        _ELECTRONEGATIVITIES,
        COHESIVE_ENERGIES / 6,
    ]
)


def bond_lengths(numbers: np.ndarray) -> np.ndarray:
    """[elements, elements] Å, of single bonds."""
    return np.add.outer(RADII[numbers], RADII[numbers])


def descriptors(numbers: np.ndarray) -> np.ndarray:
    """[elements, at most MOST_DESCRIPTORS]: rows of unit length, whose products say how alike two are."""
    rows = _root(_likeness(numbers))[:, :MOST_DESCRIPTORS]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def more_descriptors(numbers: np.ndarray, is_old: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The same, with the `old` rows kept. A new element is a blend of its likes, and has new columns."""
    likeness = _likeness(numbers) / (1 + _COMMON + _UNIQUE)
    blends = np.linalg.solve(likeness[is_old][:, is_old], likeness[is_old]).T
    rest = _root(likeness - blends @ likeness[is_old]) * ~is_old[:, None]
    return np.hstack([blends @ old, rest])[:, : min(len(numbers), MOST_DESCRIPTORS)]


def _likeness(numbers: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(_PLACES[numbers, None] - _PLACES[numbers], axis=2) / _LENGTH
    return _COMMON + (1 + gaps) * np.exp(-gaps) + _UNIQUE * np.eye(len(numbers))


def _root(matrix: np.ndarray) -> np.ndarray:
    """Columns whose outer products sum to it, the largest first."""
    sizes, directions = np.linalg.eigh(matrix)
    return (directions * sizes.clip(min=0) ** 0.5)[:, ::-1]
