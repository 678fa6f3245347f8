"""Plant each kind of fault in the public sets, and print the share that the audit finds.

A fault of whole files is planted in --trials random draws of --frames frames. It counts as found if the audit
gives an error of its kind whose remedies include the right one. A fault of single frames is planted in every
tenth frame of such a draw, and counts for each frame that a finding of its kind names.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import sets
from ase import units

from forcefield.data import Frame, audit, read
from forcefield.data.options import ReadOptions
from forcefield.data.settings import Source

SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "acac": ("acac/train_300K.xyz", {}),
    "aspirin": ("rmd17/rmd17_aspirin_train_01.npz", {}),
    "ethanol": ("rmd17/rmd17_ethanol_train_01.npz", {}),
    "g2": ("g2/train.xyz.xz", {}),
    "solvent": ("solvent/train_200.xyz.xz", {}),
    "ag3": ("ag3/ag3.xyz.xz", {}),
    "carbon_chain": ("carbon_chain/input.data", {"energy_unit": "Hartree", "length_unit": "Bohr"}),
    "water": ("water", {}),
    "Li": ("mlearn/Li_train.xyz.xz", {}),
    "Si": ("mlearn/Si_train.xyz.xz", {}),
    "pbte": ("pbte/train.xyz.xz", {}),
    "nbmotaw": ("nbmotaw/train.xyz.xz", {}),
    "wbe": ("wbe/train.xyz.xz", {}),
    "mpf-TP": ("mattersim/mpf-TP.xyz.xz", {}),
    "mpf-alkali-TP": ("mattersim/mpf-alkali-TP.xyz.xz", {}),
    "mptrj": ("mattersim/mptrj-random-1k.xyz.xz", {}),
}
KCAL = units.kcal / units.mol
Spoil = Callable[[Frame], Frame]


def scaled(length: float = 1.0, **factors: float) -> Spoil:
    def spoil(frame: Frame) -> Frame:
        labels = {
            name: frame.label(name) * by for name, by in factors.items() if frame.label(name) is not None
        }
        return replace(frame, positions=frame.positions * length, cell=frame.cell * length, **labels)

    return spoil


def in_unit(size: float) -> Spoil:
    return scaled(energy=1 / size, forces=1 / size, stress=1 / size)


def moved(distance: float) -> Spoil:
    def spoil(frame: Frame) -> Frame:
        positions = frame.positions.copy()
        positions[1] = positions[0] + [distance, 0, 0]
        return replace(frame, positions=positions)

    return spoil


def pulled(frame: Frame) -> Frame:
    forces = frame.label("forces").copy()
    forces[:2, 0] += [100, -100]
    return replace(frame, forces=forces)


def twisted(frame: Frame) -> Frame:
    arms = frame.positions - frame.positions.mean(axis=0)
    return replace(frame, forces=frame.forces + 0.3 * np.cross([0.6, 0.0, 0.8], arms))


def shifted(per_atom: float) -> Spoil:
    return lambda frame: replace(frame, energy=frame.label("energy") + per_atom * len(frame.numbers))


# By title: the kind, the remedy and the fault.
WHOLE: dict[str, tuple[str, str, Spoil]] = {
    "Bohr": ("length_unit", "Bohr", scaled(1 / units.Bohr, forces=units.Bohr, stress=units.Bohr**3)),
    "nm": ("length_unit", "nm", scaled(0.1, forces=10, stress=1000)),
    "kcal/mol": ("energy_unit", "--energy-unit kcal/mol", in_unit(KCAL)),
    "Hartree": ("energy_unit", "--energy-unit Hartree", in_unit(units.Hartree)),
    "Gradients": ("force_sign", "--gradients", scaled(forces=-1)),
    "Forces in Ha/Bohr": ("forces_unit", "Hartree/Bohr", scaled(forces=units.Bohr / units.Hartree)),
    "Stress negated": ("stress_sign", "--pressure", scaled(stress=-1)),
    "Stress in kbar": ("stress_unit", "kbar", scaled(stress=10 / units.GPa)),
}
SINGLE: dict[str, tuple[str, Spoil]] = {
    "Same point": ("geometry", moved(0.0)),
    "0.2 Å apart": ("overlap", moved(0.2)),
    "+2 eV/atom": ("energy_outlier", shifted(2)),
    "+10 eV/atom": ("energy_outlier", shifted(10)),
    "100 eV/Å": ("force_outlier", pulled),
    "Stress in kbar": ("stress_outlier", scaled(stress=10 / units.GPa)),
    "Net force": ("net_force", lambda frame: replace(frame, forces=frame.label("forces") + 0.3)),
    "Torque": ("net_torque", twisted),
    "Energy 0": ("placeholder_energy", scaled(energy=0)),
    "Forces 0": ("zero_forces", scaled(forces=0)),
    "Stress 0": ("zero_stress", scaled(stress=0)),
}


def findings(*files: Sequence[Frame]) -> list[audit.Finding]:
    sources = {Source(Path(str(at)), ReadOptions()): frames for at, frames in enumerate(files)}
    report = audit.audit([*sources], sources.__getitem__)
    return [*report.findings, *audit.offset_findings([report]), *audit.repeat_findings(report, True)]


def can_have(kind: str, frame: Frame) -> bool:
    """A frame without forces, as a perfect crystal is, cannot lose them."""
    if "stress" in kind:
        return frame.stress is not None
    if kind == "zero_forces":
        return bool(np.abs(frame.label("forces")).max() > 0.01)
    return len(frame.numbers) > 1 and not (kind == "net_torque" and frame.pbc.any())


def whole_trials(frames: list[Frame]) -> Iterator[tuple[str, bool]]:
    yield (
        "None (false alarms)",
        any(each.severity == "error" and each.whole_files for each in findings(frames)),
    )
    for title, (kind, remedy, spoil) in WHOLE.items():
        if any(can_have(kind, each) for each in frames):
            found = findings([*map(spoil, frames)])
            yield title, any(each.kind == kind and remedy in each.message for each in found)
    third = len(frames) // 3
    found = findings(frames[third:], [*map(shifted(2), frames[:third]), frames[-1]])
    yield "Offset of 2 eV/atom", any(each.kind == "energy_offset" for each in found)
    yield "Leak", any(each.kind == "leak" and len(frames) in each.frames for each in found)


def single_trials(frames: list[Frame]) -> Iterator[tuple[str, bool]]:
    for title, (kind, spoil) in SINGLE.items():
        if planted := [at for at in range(0, len(frames), 10) if can_have(kind, frames[at])]:
            found = findings([spoil(each) if at in planted else each for at, each in enumerate(frames)])
            yield from (
                (title, any(each.kind == kind and at in each.frames for each in found)) for at in planted
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*SETS], metavar="SET")
    sets.add_folders(parser)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--frames", type=int, default=100)
    arguments = parser.parse_args()
    headers = [["None (false alarms)", *WHOLE, "Offset of 2 eV/atom", "Leak"], [*SINGLE]]
    tables: list[list[list[str]]] = [[], []]
    for name in arguments.names:
        frames, rng = read(arguments.data / SETS[name][0], **SETS[name][1]), np.random.default_rng(0)
        frames = [each for each in frames if not each.is_isolated_atom]
        orders = (rng.permutation(len(frames))[: arguments.frames] for _ in range(arguments.trials))
        draws = [[frames[at] for at in order] for order in orders]
        for trials, header, rows in zip((whole_trials, single_trials), headers, tables, strict=True):
            results = [each for draw in draws for each in trials(draw)]
            outcomes = ([found for key, found in results if key == title] for title in header)
            rows.append([name, *(f"{100 * np.mean(each):.0f}" if each else "–" for each in outcomes)])
    for header, rows in zip(headers, tables, strict=True):
        print(sets.table(["Set", *header], rows), end="\n\n")


if __name__ == "__main__":
    main()
