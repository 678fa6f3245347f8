"""Describe a model file: its elements, cutoff, size, provenance and errors."""

import argparse
import json
import textwrap
from pathlib import Path

from forcefield.analysis.metrics import format_table
from forcefield.cli.arguments import add_json_flag
from forcefield.model.states import State
from forcefield.storage.yamlfile import format_yaml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file")
    add_json_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    from forcefield.model.loading import info as describe

    facts = describe(arguments.model)
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    print(f"Elements:   {', '.join(facts['elements'])}")
    print(f"Cutoff:     {facts['cutoff']:g} Å")
    print(f"Parameters: {facts['parameters']:,}")
    print(f"States:     {'; '.join(str(State(each['charge'], each['excess'])) for each in facts['states'])}")
    print(f"Format:     version {facts['format_version']}")
    for title, key in [
        ("Settings", "settings"),
        ("Reference energies, eV", "reference_energies"),
        ("Provenance", "provenance"),
    ]:
        print(f"\n{title}\n{textwrap.indent(format_yaml(facts[key]), '  ')}", end="")
    print(
        f"\n{format_table(facts['errors'])}"
        if facts["errors"]
        else "\nNo errors are recorded: the run did not finish."
    )
