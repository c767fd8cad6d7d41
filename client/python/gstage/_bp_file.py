"""Reads the steps of a BP file, through ADIOS2's Python bindings."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from . import _bp_index
from ._adios2_step import StepReader, bindings, calling, variable_names
from ._command import steps_text
from ._transfer import StoredStep
from .errors import Corrupt


class BpFile:
    def __init__(
        self, path: Path, parameters: dict[str, str], remark: Callable[[str], None]
    ) -> None:
        self._api = bindings("replaying a BP file")
        self._path = self._readable = path
        self._parameters, self._remark = parameters, remark
        self._damage = _bp_index.find_damage(path)
        if self._damage:
            self._link_whole_steps(self._damage)
        self._adios = self._api.ADIOS()
        with calling(path):
            overview = self._adios.DeclareIO("overview")
            engine = overview.Open(str(self._readable), self._api.Mode.ReadRandomAccess)
            self._count: int = engine.Steps()
            self.names = set(variable_names(overview))
            engine.Close()
        self.count: int | None = self._count

    def _link_whole_steps(self, damage: _bp_index.Damage) -> None:
        """ADIOS2 is shown a directory with the same files, and an index of just those steps."""
        if not damage.whole_index:
            raise Corrupt(f"{self._path} is damaged: {damage.cause}, and no step is whole")
        self._links = tempfile.TemporaryDirectory(suffix=".bp")
        self._readable = Path(self._links.name)
        (self._readable / _bp_index.INDEX).write_bytes(damage.whole_index)
        for file in self._path.absolute().iterdir():
            if file.name != _bp_index.INDEX:
                (self._readable / file.name).symlink_to(file)

    def __iter__(self) -> Iterator[StoredStep]:
        with calling(self._path):
            io = self._adios.DeclareIO("steps")
            # Otherwise each step of a BP4 file has the attributes of the last.
            io.SetParameters({"StreamReader": "On"} | self._parameters)
            # The default transport waits for ever for the rest of a file that was cut short.
            io.AddTransport("File", {"Library": "stdio"})
            engine = io.Open(str(self._readable), self._api.Mode.Read)
        reader = StepReader(self._api, io, engine, self._path, self.names, self._remark)
        for number in range(self._count):
            with calling(self._path):
                if engine.BeginStep(self._api.StepMode.Read, 0.0) != self._api.StepStatus.OK:
                    raise Corrupt(f"{self._path}: ADIOS2 cannot open step {number}")
            yield reader.step()
            with calling(self._path):
                engine.EndStep()
        with calling(self._path):
            engine.Close()
        if self._damage:
            whole = steps_text(self._count)
            raise Corrupt(f"{self._path} is damaged: {self._damage.cause} after {whole}")
