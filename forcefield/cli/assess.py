"""Say whether a model is fit for dynamics from these structures."""

import argparse
import dataclasses
import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING

from forcefield.cli.arguments import (
    add_json_flag,
    add_model_and_inputs,
    add_reader_flags,
    check_output_for_labelling,
    input_frames,
)
from forcefield.data.writing import write_frames
from forcefield.errors import RunError
from forcefield.storage.schema import convert

if TYPE_CHECKING:
    from forcefield.analysis.assess import Assessment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_inputs(parser, "files of starting structures")
    parser.add_argument("--temperature", type=float, default=500, metavar="K", help="default: 500")
    parser.add_argument(
        "--seconds", type=float, default=40, metavar="S", help="to spend at most (default: 40)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="for the offending frames (default: a new offending*.xyz)"
    )
    add_json_flag(parser)
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    frames, output = input_frames(arguments), arguments.output or _free_name()
    check_output_for_labelling(output, arguments)
    seconds = convert(arguments.seconds, float, "--seconds", (0, 1e6))
    seed = convert(arguments.seed, int, "--seed", (0, 2**63 - 1))

    from forcefield.analysis.assess import assess
    from forcefield.analysis.dynamics import TEMPERATURES

    temperature = convert(arguments.temperature, float, "--temperature", TEMPERATURES)
    found = assess(arguments.model, frames, temperature, seconds, seed, arguments.device)
    if arguments.json:
        facts = dataclasses.asdict(dataclasses.replace(found, offending=[]))
        print(
            json.dumps(
                {"fit": not found.reasons, **facts, "offending": str(output) if found.reasons else None},
                indent=2,
            )
        )
    else:
        print(_format(found))
    if found.reasons:
        write_frames(output, found.offending)
        raise RunError(
            f"the model is unfit. The offending frames are in {output}: label some, and train on them."
        )


def _free_name() -> Path:
    names = itertools.chain(["offending.xyz"], (f"offending-{number}.xyz" for number in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def _format(found: "Assessment") -> str:
    def number(value: float | None, scale: float = 1) -> str:
        return "-" if value is None else f"{scale * value:.3g}"

    headings = ["ps", "uncertainty, meV/Å", "extrapolating", "broken bonds", "drift, meV/atom/ps"]
    lines = [
        f"Holes in {found.pairs} pairs of elements: {found.holes}",
        "",
        f"{'':2}{headings[0]:>8}  " + "  ".join(headings[1:]) + "  from",
    ]
    for at, each in enumerate(found.trajectories):
        cells = [
            number(each.uncertainty, 1000),
            f"{each.extrapolating:.1%}",
            str(each.broken_bonds),
            number(each.drift),
        ]
        padded = (cell.rjust(len(heading)) for cell, heading in zip(cells, headings[1:], strict=True))
        lines.append(f"{at:2}{each.picoseconds:8.2f}  {'  '.join(padded)}  {each.structure}")
    verdict = f"{'Unfit' if found.reasons else 'Fit'} for dynamics at {found.temperature:g} K."
    return "\n".join([*lines, "", *found.notes, verdict, *(f"- {each}" for each in found.reasons)])
