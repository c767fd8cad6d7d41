"""Benchmarks gstage beside its peers. docs/performance.md has the method.

A row that crashes, hangs or reads a wrong value fails the benchmark, and the other rows still run.
"""

import argparse
import dataclasses
import importlib
import json
import re
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from figures import Row
from machine import Machine
from processes import Failure, Skip


def all_rows() -> list[Row]:
    """Each module in rows/ has a list ROWS."""
    modules = sorted(path.stem for path in Path(__file__).with_name("rows").glob("*.py"))
    return [row for name in modules for row in importlib.import_module(f"rows.{name}").ROWS]


def choose_rows(options: Any) -> list[Row]:
    """The rows run in the order of the patterns, so that the most wanted can come first."""
    rows = [row for row in all_rows() if row.main or (options.rows and not options.main)]
    chosen: dict[str, Row] = {}
    for pattern in options.rows or [""]:
        matches = {row.name: row for row in rows if re.search(pattern, row.name)}
        if not matches:
            sys.exit(f"no row matches {pattern!r}; `./dev bench --list .` shows them all")
        chosen |= matches
    return [row for row in chosen.values() if not re.search(options.skip, row.name)]


def run_row(machine: Machine, row: Row, results: list[dict[str, Any]]) -> bool:
    """Prints each figure as it comes, and returns whether the row did not fail."""
    began, timeout = time.monotonic(), machine.options.timeout or row.timeout

    def say(text: str) -> None:
        print(f"{row.name:<40} {time.monotonic() - began:4.1f}s  {text}", flush=True)

    def give_up(*_: object) -> None:
        raise Failure(f"it took more than {timeout:g} s")

    signal.signal(signal.SIGALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_REAL, timeout)
        try:
            for figure in row.measure(machine):
                say(figure.text())
                results.append({"row": row.name} | dataclasses.asdict(figure))
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except Skip as reason:
        say(f"skipped: {reason}")
    except Exception as failure:
        if not isinstance(failure, Failure):
            traceback.print_exc()
        say(f"FAILED: {failure}")
        machine.stop_daemons(failure)
        return False
    return True


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="REGEX", help="the rows to run; by default the main ones")
    add("--main", action="store_true", help="of the rows that match, run only the main ones")
    add("--skip", default="^$", metavar="REGEX", help="rows to leave out")
    add("--no-peers", action="store_true", help="leave out ADIOS2 and nvCOMP")
    add("--list", action="store_true", help="print the rows' names, with * for the main ones")
    add("--json", type=Path, metavar="FILE", help="where to write the results too")
    add("--timeout", type=float, metavar="SECONDS", help="how long one row may take")
    add("--host", metavar="SIZE", help="memory.host; by default 8G, or 1G without a GPU")
    add("--backend", default="auto", help="the daemon's backend")
    add("--disk", metavar="DIRECTORY", help="where to record; by default the temporary directory")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    rows = choose_rows(options)
    if options.list:
        print(*(f"{row.name}{' *' * row.main}" for row in rows), sep="\n")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    machine = Machine(options)
    print(machine.name, flush=True)
    results: list[dict[str, Any]] = []
    failed = []
    try:
        for row in rows:
            failed += [] if run_row(machine, row, results) else [row.name]
            if options.json:
                everything = {"machine": machine.name, "results": results, "failed": failed}
                options.json.write_text(json.dumps(everything, indent=1))
    finally:
        machine.stop_daemons(sys.exception())
    if failed:
        print("FAILED:", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
