"""What the tests of the Python package and its commands share."""

import importlib.util
import subprocess
import sys

import pytest
from harness import SANITIZED, program_environment, run

COMMAND = (sys.executable, "-m", "gstage")


def needs(*modules):
    """A mark. The libraries are only looked for, so that they stay out of this process."""
    absent = [module for module in modules if not importlib.util.find_spec(module)]
    reason = "other projects' libraries upset the sanitizers" if SANITIZED else f"needs {absent}"
    return pytest.mark.skipif(SANITIZED or bool(absent), reason=reason)


def succeeds(*words, **options):
    done = run(*COMMAND, *words, **options)
    assert done.returncode == 0, done.stderr
    return done


def fails(*words, **options):
    """Returns the message."""
    done = run(*COMMAND, *words, **options)
    assert done.returncode in (1, 2), done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def launch(cleanup, *command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = program_environment(**options.pop("environment", {}))
    process = subprocess.Popen(map(str, command), env=environment, text=True, **(pipes | options))
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    return process


def script(code):
    done = run(sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def step_of(start, reader, cleanup):
    """Writes arrays, and attributes by (variable, name), as the next step; and opens it."""
    writer, steps = cleanup.enter_context(start().writer()), reader()

    def write_and_open(arrays, attributes=(), **placement):
        with writer.step() as step:
            for (owner, name), value in dict(attributes).items():
                step.put_attribute(name, value, variable=owner)
            for name, array in arrays.items():
                step.put(name, array, **placement)
        return steps.next_step()

    write_and_open.reader = steps
    return write_and_open
