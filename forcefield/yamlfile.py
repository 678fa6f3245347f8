"""Reading YAML as people mean it: `1e-3` is a number, `No` is nobelium, and a repeated key is a mistake."""

import codecs
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from forcefield.compression import READ_FAILURES, open_file
from forcefield.errors import InputError

MAX_BYTES = 1_000_000
MAX_NODES = 100_000  # with aliases expanded

# The scalars of YAML 1.2. PyYAML follows 1.1, where 010 is eight and 1:30 is ninety.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]{1,100}",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eEdD][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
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


def _real(loader: _Loader, node: yaml.ScalarNode) -> float:
    node.value = node.value.lower().replace("d", "e")  # Fortran's exponent
    return loader.construct_yaml_float(node)


_Loader.add_constructor("tag:yaml.org,2002:float", _real)


def read_yaml(path: Path) -> Any:
    try:
        with open_file(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except READ_FAILURES as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES} bytes, the limit for a config.")
    return parse_yaml(_without_tabs(_decoded(content), path), str(path))


def _decoded(content: bytes) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _without_tabs(text: str, path: Path) -> str:
    """YAML forbids tabs, but their meaning is plain unless other lines are indented with spaces."""
    indents = [re.search(rf"(?m)^{blank}[ \t]*[^\s#]", text) for blank in (r" *\t", " ")]
    if all(indents):
        line = 1 + text.count("\n", 0, max(each.start() for each in indents if each))
        raise InputError(f"{path}, line {line}: tabs and spaces are both used to indent. Use spaces.")
    return text.expandtabs()


def parse_yaml(content: str, name: str) -> Any:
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
        raise InputError(f"{name}{line} is not valid YAML: {error.problem}.") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{name} is not text in UTF-8 or UTF-16 (at character {error.position}).") from error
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
