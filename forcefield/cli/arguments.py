"""Arguments that several commands share."""

import argparse
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_frames, said_once, sources_of
from forcefield.data.settings import Source
from forcefield.data.writing import check_xyz_output
from forcefield.errors import InputError
from forcefield.storage.files import real_path


def add_model_and_inputs(parser: argparse.ArgumentParser, inputs_help: str) -> None:
    _add_model(parser)
    add_inputs(parser, inputs_help)


def add_bridge_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32", help="of the network")


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, type=Path, metavar="FILE", help="a trained model")
    parser.add_argument(
        "--device", default="auto", metavar="NAME", help="auto, cpu, cuda or cuda:N (default: auto)"
    )


def add_inputs(parser: argparse.ArgumentParser, inputs_help: str, count: int | str = "+") -> None:
    parser.add_argument("inputs", nargs=count, type=Path, metavar="INPUT", help=inputs_help)


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def add_reader_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading data")
    for option in dataclasses.fields(ReadOptions):
        flag, description = f"--{option.name.replace('_', '-')}", option.metadata["help"]
        if option.default is False:
            group.add_argument(flag, action="store_true", default=None, help=description)
        else:
            group.add_argument(flag, metavar=option.name.rpartition("_")[2].upper(), help=description)


def input_frames(arguments: argparse.Namespace) -> Iterator[Frame]:
    """For a command that needs no labels. The options are checked at once, and the files as they are read."""
    sources = sources_of(arguments.inputs, reader_flags(arguments))

    def frames() -> Iterator[Frame]:
        with said_once():
            for each in sources:
                yield from iter_frames(each, labels_used=False)

    return frames()


def input_paths(arguments: argparse.Namespace) -> list[Path]:
    """With the model, and with globs expanded."""
    return [*(each.path for each in sources_of(arguments.inputs, {}) if each.path), arguments.model]


def check_output_for_labelling(path: Path, arguments: argparse.Namespace) -> None:
    """Users label such a file in place, and then repeat the command."""
    check_xyz_output(path, input_paths(arguments))
    if (target := real_path(path)).is_file():
        try:
            is_spare = all(
                each.energy is None and each.forces is None and each.stress is None
                for each in iter_frames(Source(target, ReadOptions()))
            )
        except InputError:
            is_spare = not target.stat().st_size
        if not is_spare:
            raise InputError(
                f"{path} holds more than unlabelled frames, and is not replaced. Name another file."
            )


def reader_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """The reader's options that were given."""
    values = {option.name: getattr(arguments, option.name) for option in dataclasses.fields(ReadOptions)}
    return {name: value for name, value in values.items() if value is not None}
