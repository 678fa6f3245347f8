"""Plant each kind of fault in the public sets, and print the share that the audit finds.

A fault of whole files is planted in --trials random draws of --frames frames. It counts as found if the audit
gives an error of whole files. Such an error names the right option, only wrong ones, or none. A fault of
single frames is planted in every tenth frame of a draw, and counts for each that a finding of its kind names.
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
from forcefield.data.options import ReadOptions, remedy, switch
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
    return replace(frame, forces=np.asarray(frame.forces) + 0.3 * np.cross([0.6, 0.0, 0.8], arms))


def shifted(per_atom: float) -> Spoil:
    return lambda frame: replace(frame, energy=frame.label("energy") + per_atom * len(frame.numbers))


PRESSURE = switch("pressure")
# By title: the fault, and the remedies that are right.
WHOLE: dict[str, tuple[Spoil, *tuple[str, ...]]] = {
    "Bohr": (scaled(1 / units.Bohr, forces=units.Bohr, stress=units.Bohr**3), remedy("length_unit", "Bohr")),
    "nm": (scaled(0.1, forces=10, stress=1000), remedy("length_unit", "nm")),
    "kcal/mol": (in_unit(KCAL), remedy("energy_unit", "kcal/mol")),
    "Hartree": (in_unit(units.Hartree), remedy("energy_unit", "Hartree")),
    "Gradients": (scaled(forces=-1), switch("gradients")),
    "Forces in Ha/Bohr": (scaled(forces=units.Bohr / units.Hartree), remedy("forces_unit", "Hartree/Bohr")),
    "Stress negated": (
        scaled(stress=-1),
        f"{PRESSURE}, or {switch('flip_virial')} if the file holds a virial",
    ),
    "Stress in kbar": (
        scaled(stress=10 / units.GPa),
        remedy("stress_unit", "kbar"),
        f"{remedy('stress_unit', 'kbar')} with {PRESSURE} if compression is positive",
    ),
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


def whole_errors(frames: Sequence[Frame]) -> list[audit.Finding]:
    return [each for each in findings(frames) if each.severity == "error" and each.whole_files]


def whole_trials(frames: list[Frame]) -> Iterator[tuple[str, bool]]:
    yield "No fault", bool(whole_errors(frames))
    for title, (spoil, *right) in WHOLE.items():
        if "Stress" in title and all(each.stress is None for each in frames):
            continue
        errors = whole_errors([*map(spoil, frames)])
        yield title, bool(errors)
        if errors:
            named = [{*each.remedies} for each in errors if each.remedies]
            yield "Right option", any(each & {*right} for each in named)
            yield "Wrong option", any(not each & {*right} for each in named)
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
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--frames", type=int, default=150)
    arguments = parser.parse_args()
    headers = [["No fault", *WHOLE, "Right option", "Wrong option", "Offset of 2 eV/atom", "Leak"], [*SINGLE]]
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
