"""Imports run one way."""

import ast
import graphlib
import re
from collections import Counter

import pytest

from tests.support import ROOT, python

# A module may import only from its own part or from lines further down.
LAYERS = [
    ["forcefield.__main__"],
    ["forcefield.cli"],
    ["forcefield"],
    ["forcefield.learning"],
    ["forcefield.training"],
    ["forcefield.analysis"],
    ["forcefield.integrations"],
    ["forcefield.model"],
    ["forcefield.data"],
    ["forcefield.storage"],
    ["forcefield.errors", "forcefield.version"],
    ["ops.forms"],
    ["ops"],
    ["ops.core"],
    ["ops.kernels"],
]
PRIVATE = r"network|references|uncertainty|_.*"
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path.read_text()
    for package in ("forcefield", "ops")
    for path in (ROOT / package).rglob("*.py")
}


def imports(module):
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names:
                yield (
                    f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in SOURCES else node.module
                )


def part_of(module):
    part = ".".join(module.split(".")[:2])
    return "ops" if part not in DEPTH and part.startswith("ops.") else part


def test_imports_go_down_only():
    upward = [
        f"{module} imports {target}"
        for module in SOURCES
        for target in imports(module)
        if target in SOURCES
        and part_of(target) != part_of(module)
        and DEPTH[part_of(target)] <= DEPTH[part_of(module)]
    ]
    assert not upward


def test_no_modules_import_each_other():
    graph = {module: {each for each in imports(module) if each in SOURCES} for module in SOURCES}
    assert [*graphlib.TopologicalSorter(graph).static_order()]  # which raises at a cycle


def test_no_folder_has_more_than_20_source_files():
    counts = Counter(
        path.parent for package in ("forcefield", "ops") for path in (ROOT / package).rglob("*.py")
    )
    assert max(counts.values()) <= 20


def private_parts_in(text):
    """The parts of a potential, and anything private of an object that is called one."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            is_potential = re.search(r"(potential|frozen|model)(\(\))?$", owner)
            if node.attr in ("priors", "builder") or (is_potential and re.fullmatch(PRIVATE, node.attr)):
                yield f"{owner}.{node.attr}"


def test_only_the_model_folder_reads_a_potentials_private_parts():
    assert (
        len([*private_parts_in("run.potential.network.priors, self._potential._like, potential.cutoff")]) == 3
    )
    outside = [each for each in SOURCES if not each.startswith(("forcefield.model", "ops"))]
    assert [(module, part) for module in outside for part in private_parts_in(SOURCES[module])] == []
    inner = ("forcefield.model.networks", "forcefield.model.blocks")
    assert [(module, each) for module in outside for each in imports(module) if each.startswith(inner)] == []


@pytest.mark.parametrize(
    ("library", "importers"),
    [
        ("vesin", {"forcefield.data.neighbors"}),
        ("triton", {"ops.kernels.triton_kernel"}),
        ("pickle", set()),
        ("multiprocessing", set()),
    ],
)
def test_who_imports(library, importers):
    assert {
        module for module in SOURCES if library in {name.split(".")[0] for name in imports(module)}
    } == importers


def test_the_model_uses_no_scatter_of_torch_and_nothing_uses_its_pickles():
    forbidden = re.compile(
        r"index_add|index_put|index_reduce|\.scatter(_add|_reduce)?_?\(|torch\.(save|load)\("
    )
    assert [
        module
        for module, text in SOURCES.items()
        if module.startswith("forcefield") and forbidden.search(text)
    ] == []


def test_ops_imports_alone():
    finished = python(
        "-c", "import sys, ops, ops.forms; print(sorted({'ase', 'forcefield', 'vesin'} & set(sys.modules)))"
    )
    assert finished.stdout.strip() == "[]", finished.stderr
