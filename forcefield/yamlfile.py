"""Reading YAML as people mean it: `1e-3` is a number, `No` is nobelium, and a repeated key is a mistake."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from forcefield.errors import InputError

MAX_BYTES = 1_000_000
MAX_NODES = 100_000  # with aliases expanded

# The scalars of YAML 1.2. PyYAML follows 1.1, where 010 is eight and 1:30 is ninety.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]{1,100}",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]


class _Dumper(yaml.SafeDumper):
    """Quotes text that either version of YAML would take for something else."""


for _name, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_name}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES} bytes, the limit for a config.")
    return parse_yaml(content, str(path))


def parse_yaml(content: str | bytes, name: str) -> Any:
    """The value that `content` spells. `name` says where it came from, for messages."""
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_tree(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{name}{line} is not valid YAML: {error.problem}.{hint}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{name} is not text in UTF-8 or UTF-16 (at byte {error.position}).") from error
    except (
        RecursionError,
        ValueError,
        KeyError,
        AttributeError,
    ) as error:  # the last three from explicit tags
        raise InputError(f"{name} is not usable YAML: {error}.") from error


def format_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _check_tree(root: yaml.Node) -> None:
    waiting, seen = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.SequenceNode):
            children = node.value
        elif isinstance(node, yaml.MappingNode):
            children = [part for pair in node.value for part in pair]
            _check_keys_differ([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        else:
            continue
        seen += len(children)
        if seen > MAX_NODES:
            raise yaml.MarkedYAMLError(problem=f"it expands to more than {MAX_NODES} values")
        waiting += children


def _check_keys_differ(keys: list[yaml.ScalarNode]) -> None:
    names = set()
    for key in keys:
        if key.value in names:
            raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
        names.add(key.value)
