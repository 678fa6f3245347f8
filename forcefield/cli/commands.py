"""Each command's arguments, and what it prints of the result of its function in `forcefield`."""

import itertools
import textwrap
import zlib
from collections.abc import Callable
from contextlib import suppress
from json import dumps
from pathlib import Path
from typing import Any

import forcefield
from forcefield.analysis.metrics import format_table
from forcefield.cli.parsing import READER, Arguments, Command, argument, switch
from forcefield.errors import InputError, RunError, UncertaintyError
from forcefield.model.states import State
from forcefield.storage.yamlfile import format_yaml
from forcefield.training.runtime.launch import rank_and_size

COMMANDS: dict[str, Command] = {}

_MODEL = argument(
    "--model", "MODEL", "a model file, or a pretrained model such as nequix-oam-1", required=True
)
_DISPERSION = argument("--dispersion", "XC", "add D3(BJ) for this functional, such as pbe")
_DEVICE = argument("--device", "NAME", "auto, cpu, cuda or cuda:N (default: auto)")
_DTYPE = argument("--dtype", "{float32,float64}", "of the network", choices=["float32", "float64"])
_GUARD = argument("--max-uncertainty", "X", "of a force: in eV/Å, or auto or none (default: auto)")
_JSON = switch("--json", "print JSON instead of a table")


def _data(description: str, count: int | str = "+") -> Arguments:
    return argument("data", "INPUT", description, nargs=count) | READER


def _guarded(function: Callable[..., Any], max_uncertainty: str = "auto", **arguments: Any) -> None:
    """A shell cannot reach into an error, so the structure that stops `function` goes to a file."""
    limit: Any = None if max_uncertainty.lower() == "none" else max_uncertainty
    with suppress(TypeError, ValueError):
        limit = float(limit)
    try:
        function(max_uncertainty=limit, **arguments)
    except UncertaintyError as error:
        # Named by its content, so that all ranks agree on it and no other structure is replaced.
        path = Path(f"uncertain-{zlib.crc32(error.atoms.positions.tobytes()):08x}.xyz")
        error.atoms.arrays["force_uncertainty"] = error.uncertainty
        message = str(error).replace("max_uncertainty=None", "--max-uncertainty none")
        with suppress(InputError, OSError):  # the stop is what matters
            forcefield.convert(error.atoms, output=path)
            message = message.replace("the error's `atoms`", str(path))
        raise RunError(message) from None


def _new_file(stem: str, suffix: str) -> Path:
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path(name + suffix)).exists())


def _command(*arguments: Arguments) -> Callable[[Callable[..., None]], Command]:
    joined = {name: keywords for each in arguments for name, keywords in each.items()}
    return lambda run: COMMANDS.setdefault(run.__name__, Command(run, joined))


@_command(
    argument("--config", "FILE", "YAML with at least data.train and output", required=True),
    argument("overrides", "KEY=VALUE", "replace a setting, such as training.minutes=2", nargs="*"),
    switch("--resume", "continue the run that is in the output folder"),
    switch("--overwrite", "replace that run"),
    READER,
)
def train(**arguments: Any) -> None:
    """Train a model on labelled structures."""
    try:
        _print_outcome(forcefield.train(**arguments))
    except forcefield.TrainingError as error:
        _print_outcome(error.outcome)
        raise


def _print_outcome(outcome: Any) -> None:
    if rank_and_size()[0] == 0:
        print(f"{format_table(outcome.errors)}\n\nModel: {outcome.model_path}\nReport: {outcome.report_path}")


@_command(
    _MODEL | _DEVICE | _GUARD | _DISPERSION | _data("files of structures"),
    argument("--output", "FILE", "extended XYZ to write (default: standard output)", default="-"),
    switch("--uncertainty", "refuse a model that has no uncertainty"),
    switch("--relative-energies", "also give the energies that the training data fix only up to a constant"),
)
def predict(**arguments: Any) -> None:
    """Predict energies, forces and, for periodic frames, stress."""
    _guarded(forcefield.predict, **arguments)


@_command(
    _MODEL | _DEVICE | _DISPERSION | _data("files of labelled structures; each gets a row") | _JSON,
    argument("--report", "FILE", "an HTML page of plots and tables to write"),
)
def evaluate(json: bool = False, **arguments: Any) -> None:
    """Measure a model's errors against labelled structures."""
    errors = forcefield.evaluate(**arguments)
    print(dumps(errors, indent=2) if json else format_table(errors))


@_command(argument("model", "MODEL", "a model file, or the name of a pretrained model"), _JSON)
def info(model: str, json: bool = False) -> None:
    """Describe a model file: its elements, cutoff, size, provenance and errors."""
    facts = forcefield.info(model)
    if json:
        print(dumps(facts, indent=2))
        return
    print(f"Elements:   {', '.join(facts['elements'])}")
    print(f"Cutoff:     {facts['cutoff']:g} Å")
    print(f"Parameters: {facts['parameters']:,}")
    print(f"States:     {'; '.join(str(State(each['charge'], each['excess'])) for each in facts['states'])}")
    if facts["dispersion"]:
        print(f"Dispersion: D3(BJ) for {facts['dispersion']}")
    print(f"Format:     version {facts['format_version']}\n")
    titles = {
        "settings": "Settings",
        "reference_energies": "Reference energies, eV",
        "provenance": "Provenance",
    }
    for key, title in titles.items():
        print(f"{title}\n{textwrap.indent(format_yaml(facts[key]), '  ')}")
    if errors := facts["errors"]:
        print(format_table(errors))
    elif "pretrained" not in facts["provenance"]:
        print("No errors are recorded: the run did not finish.")


@_command(
    _data("files of labelled structures; give training and test data together to find shared frames"), _JSON
)
def check(json: bool = False, **arguments: Any) -> None:
    """Summarise labelled data, and look for mistakes in them."""
    verdict = forcefield.check(by_file=json, **arguments)
    print(dumps(verdict.as_mapping(), indent=2) if json else verdict)
    if verdict.errors:
        raise RunError("the data did not pass the check.")


@_command(
    _data("files of structures, which are joined in this order"),
    argument("--output", "FILE", "ending in .xyz or .store", required=True),
    switch("--drop", "leave out the frames in which `check` finds an error"),
)
def convert(**arguments: Any) -> None:
    """Rewrite any readable data in eV and Å: as extended XYZ, or as a store that training streams from."""
    forcefield.convert(**arguments)


@_command(
    _MODEL | _DEVICE | _DISPERSION | _data("files of starting structures") | _JSON,
    argument("--temperature", "K", "default: 500", type=float),
    argument("--seconds", "S", "to spend at most (default: 40)", type=float),
    argument("--seed", "N", "default: 0", type=int),
    argument("--output", "FILE", "for the offending frames (default: a new offending*.xyz)", type=Path),
    argument(
        "--reference", "NAME", "a model or one of ASE's calculators, to compare crystals' properties with"
    ),
    argument("--report", "FILE", "the page of that comparison (default: a new properties*.html)"),
)
def assess(output: Path | None = None, json: bool = False, **arguments: Any) -> None:
    """Say whether a model is fit for dynamics from these structures."""
    output = output or _new_file("offending", ".xyz")
    if "reference" in arguments:
        arguments.setdefault("report", _new_file("properties", ".html"))
    found = forcefield.assess(output=output, **arguments)
    facts = found.as_mapping() | {"offending": None if found.fit else str(output)}
    print(dumps(facts, indent=2) if json else found)
    if "report" in arguments and not json:
        print(f"Report: {arguments['report']}")
    if not found.fit:
        advice = "label some, and train on them"
        raise RunError(f"the model is unfit. The offending frames are in {output}: {advice}.")


@_command(
    _MODEL | _DEVICE | _data("files of structures to pick from"),
    argument("--count", "N", "how many to pick", required=True, type=int),
    argument("--output", "FILE", "extended XYZ to write", required=True),
    argument("--max-uncertainty", "X", "pass over frames with a more uncertain force, in eV/Å", type=float),
)
def select(**arguments: Any) -> None:
    """Pick the frames that are most worth labelling."""
    for atoms in forcefield.select(**arguments):
        print(f"{atoms.arrays['force_uncertainty'].max():8.4f} eV/Å  {atoms.info['picked_from']}")


@_command(
    argument("--config", "FILE", "YAML with at least structures and reference", required=True),
    argument("overrides", "KEY=VALUE", "replace a setting, such as max_labels=100", nargs="*"),
)
def learn(**arguments: Any) -> None:
    """Explore, label and train in rounds, from a structure and no data. The same command continues it."""
    from forcefield.learning.config import arguments_of  # with torch

    outcome = forcefield.learn(**arguments_of(**arguments))
    if outcome.jobs:
        jobs = outcome.jobs[0].with_name(outcome.jobs[0].stem.rpartition("-")[0] + "-*.xyz")
        results = outcome.model_path.with_name("results")
        print(f"{len(outcome.jobs)} structures wait in {jobs}. Compute their energies, forces and stress,")
        print(f"put the outputs into {results}, and run this command again. Half of them are enough.")
        return
    ending = "the model is confident" if outcome.is_confident else "max_labels is reached"
    print(f"It has ended with {outcome.labels} labels, as {ending}.\n")
    print(f"Model: {outcome.model_path}\nLabels: {outcome.labels_path}")
    if outcome.properties_path:
        print(f"Properties: {outcome.properties_path}")


@_command(_MODEL | _DTYPE | argument("--output", "FILE", "to write, such as model.lmp", required=True))
def export(**arguments: Any) -> None:
    """Compile a model for LAMMPS's `pair_style forcefield`. Unlike a model file, it holds machine code."""
    forcefield.export(**arguments)


@_command(
    argument("--output", "DIR", "the folder for the plugin", required=True),
    argument("--lmp", "PROGRAM", "the LAMMPS to build for (default: lmp)"),
    argument(
        "--headers", "PATH", "its src folder, or PyPI's wheel of its release (default: beside the program)"
    ),
)
def plugin(**arguments: Any) -> None:
    """Build `pair_style forcefield` for your LAMMPS, with the C++ compiler in $CXX."""
    print(forcefield.plugin(**arguments))


@_command(
    _MODEL | _DEVICE | _DTYPE | _GUARD | argument("input", "INPUT", "a LAMMPS input script"),
    argument("--charge", "Q", "the total (default: that of the atoms)", type=float),
    argument("--spin", "M", "the multiplicity (default: the lowest)", type=int),
    argument("--log", "FILE", "default: log.lammps"),
    argument("--var", ("NAME", "VALUE"), "as in LAMMPS", nargs=2, action="append", default=[]),
)
def lammps(var: list[tuple[str, str]], **arguments: Any) -> None:
    """Run a LAMMPS input that says `pair_style ${forcefield}`. It also works under mpirun."""
    _guarded(forcefield.lammps, var=dict(reversed(var)), **arguments)  # LAMMPS takes the first of a name


@_command(
    _MODEL | _DEVICE | _DTYPE | _GUARD | _DISPERSION,
    _data("a file whose first frame gives the elements in i-PI's order, the periodicity and the charge", 1),
    argument("--address", "NAME", "as in i-PI's <address>", required=True),
)
def ipi(**arguments: Any) -> None:
    """Give a running i-PI its energies, forces and stress, through a Unix socket."""
    _guarded(forcefield.ipi, **arguments)
