"""Running code in real ParaView: alone, or with the ranks of a pvbatch or a pvserver."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from commands import launch, succeeds
from harness import need_program

_SCRIPT = Path(__file__).with_name("in_paraview.py")
# ParaView 5.11.0 loads plugins through a function that Python 3.11 has renamed.
_MEND = "import inspect\ninspect.getargspec = inspect.getfullargspec\n"
# A source that is new to a stream may say this on a busy machine, even if there is a step.
_WAIT = re.compile(r"gstage: (timed out waiting|stream .* has no step yet)|^\s*(\x1b\[0m)*$")
_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
}
_FIRST_NETWORK = os.readlink("/proc/self/ns/net")


def _commands(programs, ranks, is_served):
    """The last of them runs the script."""
    if ranks == 1:
        return [["pvpython", _SCRIPT]]
    if not (programs / "mpiexec").exists():
        pytest.skip("needs a ParaView that is built with MPI")
    assert os.readlink("/proc/thread-self/ns/net") != _FIRST_NETWORK, "use `own_network`"
    mpiexec = ["mpiexec", "-n", ranks]
    if is_served:
        return [[*mpiexec, "pvserver"], ["pvpython", _SCRIPT, "localhost"]]
    return [[*mpiexec, "pvbatch", _SCRIPT]]


@pytest.fixture
def own_network(namespaces, cleanup):
    """For a test with several ranks, since pvserver and MPI listen on every interface."""
    cleanup.enter_context(namespaces.entered())


@pytest.fixture
def paraview(cleanup, tmp_path):
    """Starts ParaView with the plugin loaded, and returns a function that runs code there.

    That function gives the code's `result`. It keeps what ParaView has printed in `said`, or in
    `waits` if that is about waiting for a step. The code sees paraview.simple, and the functions
    of in_paraview.py.
    """

    def start_paraview(*prefix, ranks=1, server=False):
        programs = Path(need_program("pvpython")).resolve().parent
        commands = _commands(programs, ranks, server)
        (site := tmp_path / "site").mkdir(exist_ok=True)
        (site / "sitecustomize.py").write_text(_MEND)
        paths = {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": str(site)}
        environment = _MPI | paths | {"LD_LIBRARY_PATH": ""}

        def finish(process):
            said, _ = process.communicate(timeout=60)
            assert process.returncode == 0, said

        for command in commands:
            process = launch(
                cleanup, *prefix, *command, environment=environment, stderr=subprocess.STDOUT
            )
            cleanup.callback(finish, process)

        def ask(code):
            print(json.dumps(code), file=process.stdin, flush=True)
            while not (line := process.stdout.readline()).startswith("= "):
                assert line, "".join(ask.said)
                (ask.waits if _WAIT.search(line) else ask.said).append(line)
            return json.loads(line[2:])

        ask.said, ask.waits = [], []
        plugin = succeeds("paraview").stdout.strip()
        for is_remote in {False, server}:
            ask(f"LoadPlugin({plugin!r}, remote={is_remote}, ns=globals())")
        if server:
            ask.said.clear()  # It may have had to try again to connect.
        return ask

    return start_paraview
