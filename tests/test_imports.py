"""Imports run one way."""

import ast
import re

import pytest

from tests.support import ROOT, python

# A module may import only from its own part or from lines further down.
LAYERS = [
    ["forcefield.__main__"],
    ["forcefield.cli"],
    ["forcefield"],
    ["forcefield.learning"],
    ["forcefield.training", "forcefield.integrations"],
    ["forcefield.modelfile", "forcefield.analysis", "forcefield.hessian"],
    ["forcefield.potential"],
    ["forcefield.prediction"],
    ["forcefield.model", "forcefield.tensors"],
    ["forcefield.graph"],
    ["forcefield.data"],
    ["forcefield.device"],
    [
        "forcefield.extras",
        "forcefield.locking",
        "forcefield.neighbors",
        "forcefield.result",
        "forcefield.schema",
        "forcefield.tensorfile",
        "forcefield.yamlfile",
    ],
    ["forcefield.compression", "forcefield.errors", "forcefield.files", "forcefield.version"],
    ["ops.forms"],
    ["ops"],
    ["ops.core"],
    ["ops.kernels"],
]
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


@pytest.mark.parametrize(
    ("library", "importers"),
    [
        ("vesin", {"forcefield.neighbors"}),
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
