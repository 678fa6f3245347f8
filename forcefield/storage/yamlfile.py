"""Reading YAML as people mean it: `1e-3` is a number, `No` is nobelium, and a key or a name stays text."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from forcefield.errors import InputError
from forcefield.storage.compression import READ_FAILURES, open_text

MAX_CHARACTERS = 1_000_000
MAX_NODES = 100_000  # with aliases expanded

# Whether a scalar is text whatever it looks like, from the keys above it ("" for a list) and its spelling.
IsText = Callable[[tuple[str, ...], str], bool]

_MAX_DEPTH = 20
_TAG = "tag:yaml.org,2002:"
_WITH_EXPONENT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+\.?[0-9]*)[eEdD][-+]?[0-9]+")  # also Fortran's


def read_yaml(path: Path, is_text: IsText | None = None) -> Any:
    try:
        with open_text(path, errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except READ_FAILURES as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} is longer than {MAX_CHARACTERS} characters, the limit for a config.")
    return parse_yaml(_without_tabs(text, path), str(path), is_text)


def _without_tabs(text: str, path: Path) -> str:
    """YAML forbids tabs, but their meaning is plain unless other lines are indented with spaces."""
    indents = [re.search(rf"(?m)^{blank}[ \t]*[^\s#]", text) for blank in (r" *\t", " ")]
    if all(indents):
        line = 1 + text.count("\n", 0, max(each.start() for each in indents if each))
        raise InputError(f"{path}, line {line}: tabs and spaces are both used to indent. Use spaces.")
    return text.expandtabs()


def parse_yaml(content: str, name: str, is_text: IsText | None = None) -> Any:
    """The value that `content` spells. `name` says where it came from, for messages."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = _MAX_DEPTH
    try:
        root = yaml.compose(content)
        if root is None:
            return None
        _settle_types(root, is_text)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Replace its non-breaking spaces with plain ones." * ("\N{NO-BREAK SPACE}" in content)
        raise InputError(f"{name}{line} is not valid YAML: {error.problem}.{hint}") from error
    except ReaderError as error:
        raise InputError(f"{name} is not text in UTF-8 or UTF-16 (at character {error.position}).") from error
    except (RecursionError, AssertionError, LookupError, TypeError, ValueError) as error:  # from odd tags
        raise InputError(f"{name} is not usable YAML: {error}.") from error


def format_yaml(value: Any) -> str:
    """Spelt so that readers of YAML 1.1, such as PyYAML, find the same values."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version, yaml.default_flow_style, yaml.width = (1, 1), False, MAX_CHARACTERS
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(value, stream)
    return stream.getvalue().removeprefix("%YAML 1.1\n---").lstrip()


def _settle_types(root: Node, is_text: IsText | None) -> None:
    """Visits each value as often as aliases repeat it, which bounds the work that follows."""
    waiting: list[tuple[tuple[str, ...], Node]] = [((), root)]
    for keys, node in waiting:
        if isinstance(node, MappingNode):
            _settle_keys([key for key, _ in node.value])
            waiting += [
                (keys if key.tag == f"{_TAG}merge" else (*keys[:_MAX_DEPTH], key.value), child)
                for key, child in node.value
            ]
        elif isinstance(node, SequenceNode):
            waiting += [((*keys[:_MAX_DEPTH], ""), child) for child in node.value]
        elif isinstance(node, ScalarNode):
            _check_decoded(node)
            if str(node.tag).startswith(_TAG) and is_text and is_text(keys, node.value):
                node.tag = f"{_TAG}str"
            elif not node.style and _WITH_EXPONENT.fullmatch(node.value):
                node.tag, node.value = f"{_TAG}float", node.value.lower().replace("d", "e")
        if len(waiting) > MAX_NODES:
            raise MarkedYAMLError(problem=f"it expands to more than {MAX_NODES} values")


def _settle_keys(keys: list[Node]) -> None:
    names = set()
    for key in keys:
        if not isinstance(key, ScalarNode):
            raise MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
        if key.value in names:
            raise MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
        _check_decoded(key)
        names.add(key.value)
        if key.tag != f"{_TAG}merge":
            key.tag = f"{_TAG}str"


def _check_decoded(node: Node) -> None:
    """A few words do not tell one code page from another, so only comments may be in one."""
    if "\N{REPLACEMENT CHARACTER}" in node.value:
        problem = f"'{node.value}' is not in UTF-8. Save the file as UTF-8"
        raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
