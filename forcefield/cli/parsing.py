"""From the words of a command line to the keyword arguments of a function."""

import argparse
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from forcefield.data.options import ReadOptions
from forcefield.errors import suggest
from forcefield.version import __version__

Arguments = dict[str, dict[str, Any]]  # by name or flag, the keywords of argparse's `add_argument`


def argument(name: str, metavar: str | tuple[str, ...], description: str, **keywords: Any) -> Arguments:
    return {name: {"metavar": metavar, "help": description, **keywords}}


def switch(flag: str, description: str) -> Arguments:
    return {flag: {"action": "store_true", "default": None, "help": description}}


def _flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def _reader_flag(option: dataclasses.Field[Any]) -> Arguments:
    if option.default is False:
        return switch(_flag(option.name), option.metadata["help"])
    return argument(_flag(option.name), option.name.rpartition("_")[2].upper(), option.metadata["help"])


READER = {
    flag: each for field in dataclasses.fields(ReadOptions) for flag, each in _reader_flag(field).items()
}


class Command(NamedTuple):
    run: Callable[..., None]  # its docstring is the command's help
    arguments: Arguments

    def naming_the_flag(self, message: str) -> str:
        """The library begins with a keyword where its value is wrong."""
        keyword, must, rest = message.partition(" must ")
        return _flag(keyword) + must + rest if _flag(keyword) in self.arguments.keys() - READER else message


def parse(commands: Mapping[str, Command], argv: list[str]) -> tuple[Command, dict[str, Any]]:
    """Only the arguments that were given, so that the defaults are the library's."""
    description = "Train molecular force fields, and predict with them."
    parser = argparse.ArgumentParser(prog="forcefield", description=description)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (run, arguments) in commands.items():
        own = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        reading = own.add_argument_group("reading data")
        for flag, keywords in sorted(arguments.items(), key=lambda each: each[0] in READER):
            (reading if flag in READER else own).add_argument(flag, **keywords)
    if not argv or argv[0] not in commands:
        parser.parse_args(argv[:1])  # prints the help, the version or the mistake, and exits

    # Only a command's own parser can take options between its positional arguments.
    command, own = commands[argv[0]], subparsers.choices[argv[0]]
    given, unknown = own.parse_known_intermixed_args(argv[1:])
    if unknown:
        flags = [each for each in command.arguments if each.startswith("--")]
        own.error(f"unknown argument '{unknown[0]}'. {suggest(unknown[0], flags)}")
    return command, {name: value for name, value in vars(given).items() if value is not None}
