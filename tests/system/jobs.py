"""Jobs under `gstage run`, made of small Python programs."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from harness import program_environment


def python(code):
    """A shell command that runs `code` with the harness's names."""
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    kept = [
        f"{name}={os.environ[name]}"
        for name in ("LD_PRELOAD", "ASAN_OPTIONS")
        if name in os.environ
    ]
    preamble = "from harness import *\nsay = functools.partial(print, flush=True)\n"
    words = ["env", f"PYTHONPATH={path}", "OPENBLAS_NUM_THREADS=1", *kept, sys.executable, "-c"]
    return shlex.join([*words, preamble + textwrap.dedent(code)])


def simulation(tag=0, steps=3, stream="s", delay=0, pause=0, options=""):
    """Each step has the tag, by which a test tells whose data it is."""
    return python(f"""
        time.sleep({delay})
        with gstage.Writer("{stream}", {options}) as writer:
            for number in range({steps}):
                with writer.step() as step:
                    step.put("tag", np.array([{tag}]), joined=True)
                time.sleep({pause})""")


def analysis(stream="s", pause=0, options=""):
    """Prints TAG:STEP for each step, with one tag for each rank."""
    return python(f"""
        with gstage.Reader("{stream}", timeout=30, {options}) as steps:
            for step in steps:
                say(*step["tag"][...], step.number, sep=":")
                time.sleep({pause})""")


def together(*commands):
    """Fails if any of them does. Unlike a shell's own background jobs, they hear Ctrl-C."""
    starts = "".join(f'(trap - INT; exec {command}) & pids="$pids $!"; ' for command in commands)
    return starts + "status=0; for pid in $pids; do wait $pid || status=1; done; exit $status"


class Job:
    def __init__(self, script, config, folder, environment):
        options = []
        if config is not None:
            descriptor, path = tempfile.mkstemp(".yaml", dir=folder)
            with os.fdopen(descriptor, "w") as file:
                json.dump(config, file)
            options = ["--config", path]
        self.process = subprocess.Popen(
            ["gstage", "run", *options, "--", "bash", "-c", script],
            env=program_environment(**environment),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def hear(self):
        return self.process.stdout.readline().strip()

    def signal(self, number):
        """To the whole job, as a terminal sends it."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def finish(self, seconds=60):
        """Returns the exit status. This waits until nothing holds the job's pipes open."""
        output, self.errors = self.process.communicate(timeout=seconds)
        self.lines = output.split()
        return self.process.returncode

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.communicate()
