#!/usr/bin/env python3
"""Fails if files of the product call or import each other in a circle.

Usage: .ci/cycles.py [BUILD_DIRECTORY], after a build. A compiled file depends on the files of its
target that define the symbols which it uses. A Python module depends on every module that it
imports, also inside a function or for type checking only.
"""

import ast
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PRODUCT = ("client", "common", "daemon", "plugins")
PACKAGE = ROOT / "client/python/gstage"

# For each file, the files that it depends on, each with one of the names that it uses.
Graph = dict[Path, dict[Path, str]]


def symbols(object_file: Path) -> Iterator[tuple[str, str]]:
    """Yields the name and nm's type letter of each external symbol."""
    listing = subprocess.check_output(["nm", "-P", "-g", object_file], text=True)
    for line in listing.splitlines():
        name, letter, *_ = line.split()
        yield name, letter


def call_graphs(build: Path) -> Iterator[Graph]:
    """Yields one graph for each target."""
    targets: dict[str, dict[Path, dict[str, str]]] = defaultdict(dict)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, output = Path(entry["file"]).resolve(), build / entry["output"]
        if any(source.is_relative_to(ROOT / part) for part in PRODUCT) and output.exists():
            targets[entry["output"].partition(".dir/")[0]][source] = dict(symbols(output))
    if not targets:
        sys.exit(f"cycles: nothing has been built in {build}")
    for files in targets.values():
        home = {name: file for file in files for name in files[file] if files[file][name] in "BDRT"}
        yield {
            file: {home[name]: name for name in own if own[name] == "U" and name in home}
            for file, own in files.items()
        }


def dotted(module: Path) -> tuple[str, ...]:
    """The parts of the name by which a file is imported."""
    parts = module.relative_to(PACKAGE.parent).with_suffix("").parts
    return parts[:-1] if parts[-1] == "__init__" else parts


def imported(module: Path) -> Iterator[tuple[str, ...]]:
    """Yields the parts of the full name of each thing that a module imports."""
    folder = module.parent.relative_to(PACKAGE.parent).parts
    for node in ast.walk(ast.parse(module.read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = folder[: len(folder) + 1 - node.level] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
            yield from ((*base, alias.name) for alias in node.names)


def import_graph() -> Graph:
    modules = {dotted(file): file for file in PACKAGE.rglob("*.py*") if file.suffix != ".pyc"}
    graph: Graph = {file: {} for file in modules.values()}
    for file, uses in graph.items():
        for name in imported(file):
            if homes := [name[:end] for end in range(len(name) + 1) if name[:end] in modules]:
                uses[modules[homes[-1]]] = name[-1]
    return graph


def cycles(graph: Graph) -> Iterator[str]:
    """Describes a cycle, removes one of its edges, and goes on until there is none."""
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            edges = list(pairwise(reversed(error.args[1])))
        yield "\n".join(
            f"  {user.relative_to(ROOT)} uses {graph[user][used]} of {used.relative_to(ROOT)}"
            for user, used in edges
        )
        user, used = edges[0]
        del graph[user][used]


def main() -> int:
    build = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "build"
    found = [text for graph in (*call_graphs(build), import_graph()) for text in cycles(graph)]
    for text in found:
        print(f"These files depend on each other in a circle:\n{text}")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
