"""Starts the benchmark's programs and daemons, and notices when they fail."""

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SKIPPED = 77

Words = Sequence[str | Path]


class Skip(Exception):
    """The machine lacks what a measurement needs."""


class Failure(Exception):
    """A program crashed, hung or read wrong values."""


def need_program(name: str | Path) -> None:
    if not shutil.which(name):
        raise Skip(f"needs {name}")


def pinned(cpus: Sequence[int]) -> list[str]:
    """A prefix that holds a command to these CPUs."""
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


def stop(process: subprocess.Popen[Any]) -> None:
    """It asks first, so that mpiexec takes its ranks along."""
    process.terminate()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def run_together(
    commands: Sequence[Words], environment: dict[str, str] | None = None
) -> list[list[dict[str, Any]]]:
    """Returns the lines of JSON that each printed. If one fails, the others are stopped."""
    processes: list[subprocess.Popen[str]] = []
    try:
        for command in commands:
            processes.append(
                subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True)
            )
        while None in (codes := [p.poll() for p in processes]) and not any(codes):
            time.sleep(0.02)
        if set(codes) - {None, 0, SKIPPED}:
            raise Failure(f"the programs ended with {codes}")
        if SKIPPED in codes:
            raise Skip("a program cannot run here")
        outputs = [process.communicate()[0].splitlines() for process in processes]
        return [[json.loads(line) for line in lines if line.startswith("{")] for lines in outputs]
    finally:
        for process in processes:
            stop(process)


def json_lines(*command: str | Path) -> list[dict[str, Any]]:
    need_program(command[0])
    return run_together([command])[0]


class Daemon:
    """A gstaged with this configuration, which a `with` block stops."""

    def __init__(
        self, directory: str | Path, config: dict[str, Any], node: str = "bench", prefix: Words = ()
    ) -> None:
        self.directory = Path(directory)
        self.environment = os.environ | {"GSTAGE_DIR": str(directory), "GSTAGE_NODE": node}
        path = self.directory / "gstage.yaml"
        path.write_text(json.dumps({"log": "warning", "drain_timeout": 0} | config))
        self.process = subprocess.Popen(
            [*prefix, "gstaged", "--config", path], env=self.environment
        )
        try:
            while not (self.directory / f"{node}.contact").exists():
                if self.process.poll() is not None:
                    raise Failure("the daemon did not start")
                time.sleep(0.02)
        except BaseException:
            stop(self.process)
            raise

    def status(self) -> dict[str, Any]:
        return dict(
            json.loads(
                subprocess.check_output(["gstage", "status", "--json"], env=self.environment)
            )
        )

    def cpu_seconds(self) -> float:
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in tasks) * 1e-9

    def peak_memory(self) -> int:
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", text)[0]) * 1024

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(2 if kind else 60)
        except subprocess.TimeoutExpired:
            self.process.kill()
        if self.process.wait() < 0 and not kind:
            raise Failure(f"the daemon ended with {self.process.returncode}")
