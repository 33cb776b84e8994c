"""Imports point up the list of layers only."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import phimap

LAYERS = [
    ["__version__"],
    *(["compute"], ["data"], ["tables"], ["kernels"], ["features"]),
    *(["gp", "mcrbm"], ["workflows"], ["storage"], ["api", "report"], ["cli"]),
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}
SOURCE = Path(phimap.__file__).parent


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_from_a_later_layer_or_from_the_other_half():
    for path in SOURCE.glob("*/**/*.py"):
        own = path.relative_to(SOURCE).parts[0]
        for used in (n.split(".")[1] for n in imported_by(path) if n.startswith("phimap.")):
            assert used == own or RANKS[used] < RANKS[own], f"{path} imports phimap.{used}"


def test_nothing_comes_from_a_private_module_of_scikit_learn():
    names = [name for path in SOURCE.glob("*/**/*.py") for name in imported_by(path)]
    assert not [name for name in names if name.startswith("sklearn") and "._" in name]


@pytest.mark.parametrize("depth", [3, 4, 9])
def test_no_import_runs_in_a_circle(depth):
    """That holds between files, and between a package's folders with each top file on its own."""
    paths = {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in SOURCE.glob("**/*.py")
    }
    graph = defaultdict(set)
    for name, path in paths.items():
        for used in imported_by(path):
            used = used if used in paths else used.rpartition(".")[0]
            own, other = (".".join(each.split(".")[:depth]) for each in (name, used))
            # The top package gives the version, and imports its public names only when asked.
            graph[own] |= {other} - {own, "phimap"}
    TopologicalSorter(graph).prepare()
