"""Reads the steps of a live SST stream, through ADIOS2's Python bindings.

No handler of Python's runs while ADIOS2 waits, so this polls wherever it can. Elsewhere, Ctrl-C
ends the process at once, which a writer survives.
"""

import contextlib
import itertools
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from . import _sst_watcher
from ._adios2_step import StepReader, bindings, calling
from ._attributes import subject
from ._command import on_signals, steps_text
from ._transfer import Attributes, StoredStep
from .errors import Error, Invalid, Timeout, WriterLost

_LONGEST_PAUSE = 0.05


def _identity(contact: Path) -> tuple[int, int] | None:
    """Tells one writer's contact file from another's."""
    try:
        found = contact.stat()
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_mtime_ns


@contextlib.contextmanager
def _watched(advice: dict[str, str], printed: list[str]) -> Iterator[None]:
    """Meanwhile, _sst_watcher.py gets the standard error. Afterwards `printed` has it."""
    command = [sys.executable, "-I", "-S", _sst_watcher.__file__, str(os.getpid())]
    command += itertools.chain.from_iterable(advice.items())
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as watcher:
        assert watcher.stdin
        usual = os.dup(2)
        os.dup2(watcher.stdin.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(usual, 2)
            os.close(usual)
            printed.append(watcher.communicate()[0].decode(errors="replace").strip())


class SstStream:
    count: int | None = None

    def __init__(
        self,
        contact: Path,
        parameters: dict[str, str],
        timeout: float | None,
        is_wanted: Callable[[str], bool],
        remark: Callable[[str], None],
    ) -> None:
        self._api = bindings("replaying an SST stream")
        self._contact, self._is_wanted, self._remark = contact, is_wanted, remark
        self._timeout = math.inf if timeout is None else timeout
        self.names: set[str] = set()
        self._has_mentioned = False
        self._adios = self._api.ADIOS()
        self._io = self._adios.DeclareIO("steps")
        self._io.SetEngine("SST")
        # With preloading, the writer sends every step at once, however many wait here already.
        defaults = {"OpenTimeoutSecs": "1", "SpeculativePreloadMode": "Off"}
        self._io.SetParameters(defaults | parameters)

    def _tries(self, awaited: str) -> Iterator[None]:
        """Yields until the timeout. Each pause is short beside the wait so far."""
        began = time.monotonic()
        while True:
            yield
            if (waited := time.monotonic() - began) >= self._timeout:
                raise Timeout(f"{self._contact}: {awaited} did not come in {self._timeout:g} s")
            time.sleep(min(waited / 8, _LONGEST_PAUSE))

    def _connect(self) -> Any:
        """Returns the engine, or None if the contact file is that of a writer that is gone."""
        start, version = f"gstage replay: {self._contact}:", self._api.__version__
        advice = {
            "version mismatch": f"{start} its writer's version of ADIOS2 does not speak with "
            f"{version}; run replay with the writer's version, or for 2.9 with 2.10",
            "Failed to load requested": f"{start} this build of ADIOS2 {version} cannot find its "
            "modules for SST, as PyPI's cannot before 2.12; use conda-forge's",
        }
        printed: list[str] = []
        try:
            # A writer that is under way answers when it next ends a step.
            with _watched(advice, printed), on_signals(signal.SIG_DFL), calling(self._contact):
                name = str(self._contact).removesuffix(".sst")
                engine = self._io.Open(name, self._api.Mode.Read)
        except Error as error:
            if "failed to load this transport" in printed[0]:
                raise Invalid(
                    f"{self._contact}: its writer uses a DataTransport that this build of ADIOS2 "
                    "lacks; give the writer the parameter DataTransport=WAN, or run replay with "
                    "the writer's build"
                ) from error
            if "exited before contact" in printed[0]:
                raise WriterLost(
                    f"{self._contact}: its writer died as replay connected. One of ADIOS2 2.8 does "
                    "that, unless replay runs with 2.8 too"
                ) from error
            if "is not an ADIOS2 SST" in printed[0]:
                raise Invalid(f"{self._contact} is no contact file of SST") from error
            if "did not find active Writer" not in str(error):
                raise
            return None
        if printed[0]:
            self._remark(f"ADIOS2 says: {printed[0]}")
        return engine

    def _open(self) -> Any:
        stale = None
        for _ in self._tries("a writer"):
            if (found := _identity(self._contact)) is None:
                self._remark(f"waiting for a writer to make {self._contact}")
            elif found != stale:
                if (engine := self._connect()) is not None:
                    return engine
                self._remark(f"the writer of {self._contact} does not answer; waiting for another")
                stale = found

    def _begin_step(self, engine: Any) -> Any:
        for _ in self._tries("the next step"):
            status = engine.BeginStep(self._api.StepMode.Read, 0.0)
            if status != self._api.StepStatus.NotReady:
                return status

    def _mention_empty_strings(self, attributes: Attributes) -> None:
        empty = (k for k, v in attributes.items() if v.dtype == object and v.tolist() == "")
        if not self._has_mentioned and (key := next(empty, None)):
            self._has_mentioned = True
            self._remark(
                f"{subject(*key)} is empty. By default, SST's writer sends every list of strings "
                "so; to get those, give it the parameter UseOneTimeAttributes=true"
            )

    def __iter__(self) -> Iterator[StoredStep]:
        engine, due = self._open(), 0
        reader = StepReader(self._api, self._io, engine, self._contact, self.names, self._remark)
        try:
            while True:
                with calling(self._contact):
                    status = self._begin_step(engine)
                if status == self._api.StepStatus.EndOfStream:
                    return
                if status != self._api.StepStatus.OK:
                    raise WriterLost(
                        f"{self._contact}: its writer went away after {steps_text(due)}, without "
                        "closing the stream"
                    )
                if (number := engine.CurrentStep()) > due:
                    self._remark("SST has left out steps, and any attributes that came with them")
                with on_signals(signal.SIG_DFL):
                    stored = reader.end_step(self._is_wanted)
                self._mention_empty_strings(stored.attributes)
                yield stored._replace(missed=stored.missed + number - due)
                due = number + 1
        finally:
            with contextlib.suppress(Error), on_signals(signal.SIG_DFL), calling(self._contact):
                engine.Close()
