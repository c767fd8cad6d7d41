"""A ParaView plugin: the source "gstage Stream". `python -m gstage paraview` prints this path."""

# ParaView's base class and decorators have no types.
# mypy: disable-error-code="misc, untyped-decorator"

import contextlib
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from paraview.util.vtkAlgorithm import VTKPythonAlgorithmBase, smdomain, smhint, smproperty, smproxy
from vtkmodules.vtkCommonDataModel import vtkDataObject
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as _Pipeline

# ParaView loads this file by its path, into a Python of its own.
sys.path.append(str(Path(__file__).parents[1]))

from gstage._paraview import outputs, ranks
from gstage._paraview.datasets import add_array
from gstage._paraview.feed import WAIT_SECONDS, Feed, Place
from gstage._paraview.problems import Problems
from gstage._paraview.shares import Piece, Share, Subset, fetch_share
from gstage._paraview.shown import PORTS, Shown
from gstage.errors import Error
from gstage.step import Step

paraview_plugin_name = "gstage"
_ARRAYS = """
<StringVectorProperty name="ArraysInfo" command="GetArrays" information_only="1"
    number_of_elements_per_command="2"/>
<StringVectorProperty name="Arrays" command="Set8Array" clean_command="ClearArrays"
    repeat_command="1" number_of_elements_per_command="2" element_types="2 0"
    information_property="ArraysInfo">
  <ArraySelectionDomain name="array_list">
    <RequiredProperties><Property function="ArrayList" name="ArraysInfo"/></RequiredProperties>
  </ArraySelectionDomain>
  <Documentation>With none ticked, all are shown.</Documentation>
</StringVectorProperty>"""


@smproxy.source(name="gstageStream", label="gstage Stream", support_reload=False)
@smhint.xml('<LiveSource interval="200"/>')
@smproperty.xml("".join(f'<OutputPort name="{n}" index="{i}"/>' for i, n in enumerate(PORTS)))
class GstageStream(VTKPythonAlgorithmBase):
    """ParaView lists the properties in the order of their methods' names.

    A parallel server has one of these on each rank. Only rank 0 reads the stream's steps. It hands
    the open one to the others, which then fetch their shares of it.
    """

    def __init__(self) -> None:
        super().__init__(nInputPorts=0, nOutputPorts=len(PORTS))
        self._problems = Problems()
        self._feed = Feed(Place(), self._problems)
        self._subset = Subset()
        self._ticked: frozenset[str] = frozenset()
        self._follows = True
        self._shown: Shown | None = None
        self._times: list[float] = []
        self._whole_extent: list[int] = []
        # For each output, the classes that steps have needed since the arrays were chosen.
        self._needed: list[set[str]] = [set() for _ in PORTS]
        self._sampled: set[int] = set()
        self._needs_other_class = False

    def __del__(self) -> None:
        self._feed.close()

    @smproperty.stringvector(name="Stream", default_values="")
    def Set1Stream(self, stream: str | None) -> None:
        self._connect(stream=stream or "")

    @smproperty.stringvector(name="ContactDirectory", default_values="")
    @smdomain.xml("<Documentation>By default, GSTAGE_DIR or else the user's own.</Documentation>")
    def Set2Directory(self, directory: str | None) -> None:
        self._connect(directory=directory or "")

    @smproperty.stringvector(name="Recording", default_values="")
    @smdomain.xml(
        '<FileListDomain name="files"/><Hints><UseDirectoryName/></Hints>'
        "<Documentation>The directory of a recording, to read in place of daemons.</Documentation>"
    )
    def Set2Recording(self, recording: str | None) -> None:
        self._connect(recording=recording or "")

    @smproperty.stringvector(name="Run", default_values="")
    @smdomain.xml("<Documentation>A recorded run's id. By default, the newest.</Documentation>")
    def Set2Run(self, run: str | None) -> None:
        self._connect(run=str(run or "").strip())

    @smproperty.doublevector(
        name="TimestepValues", information_only="1", si_class="vtkSITimeStepsProperty"
    )
    def GetTimestepValues(self) -> list[float]:
        return self._times

    @smproperty.intvector(name="Extent", default_values=[0, -1] * 3)
    @smdomain.xml(
        "<Documentation>First and last index along x, y and z; -1 is the end.</Documentation>"
    )
    def Set3Extent(self, x0: int, x1: int, y0: int, y1: int, z0: int, z1: int) -> None:
        self._choose(extent=(x0, x1, y0, y1, z0, z1))

    @smproperty.intvector(name="Stride", default_values=[1, 1, 1])
    def Set4Stride(self, x: int, y: int, z: int) -> None:
        self._choose(stride=tuple(max(stride, 1) for stride in (x, y, z)))

    @smproperty.intvector(name="ParticleStride", default_values=1)
    def Set5ParticleStride(self, stride: int) -> None:
        self._choose(particle_stride=max(stride, 1))

    @smproperty.intvector(name="Follow", default_values=1)
    @smdomain.xml('<BooleanDomain name="bool"/>')
    def Set6Follow(self, follows: int) -> None:
        self._follows = bool(follows)

    @smproperty.xml('<Property name="Refresh" command="Set7Step" panel_widget="command_button"/>')
    def Set7Step(self) -> None:
        if ranks.from_root(lambda: self._feed.advance(WAIT_SECONDS) or self._needs_other_class):
            self.Modified()

    @smproperty.xml(_ARRAYS)
    def Set8Array(self, name: str, is_ticked: int) -> None:
        if is_ticked:
            self._tick(self._ticked | {name})

    def ClearArrays(self) -> None:
        self._tick(frozenset())

    def GetArrays(self) -> list[str]:
        offered: list[str] = []
        with self._problems.caught():
            offered = shown.offered if (shown := self._open_step()) else []
        return [word for name in offered for word in (name, str(int(name in self._ticked)))]

    def GetNeedsUpdate(self) -> bool:
        """ParaView asks a live source this at each interval, on rank 0 alone."""
        # The short wait lets the follower's thread run where ParaView otherwise keeps the GIL.
        is_needed = (self._follows and self._feed.advance(0.002)) or self._needs_other_class
        if is_needed:
            self._needs_other_class = False
            ranks.modify_everywhere(self)
        return is_needed

    def FillOutputPortInformation(self, port: int, information: Any) -> int:
        information.Set(vtkDataObject.DATA_TYPE_NAME(), "vtkDataObject")
        return 1

    def RequestDataObject(self, request: Any, inputs: Any, ports: Any) -> int:
        self._times, self._whole_extent, classes = ranks.from_root(self._prepare)
        for port, class_name in enumerate(classes):
            present = vtkDataObject.GetData(ports, port)
            if present is None or present.GetClassName() != class_name:
                information = ports.GetInformationObject(port)
                information.Set(vtkDataObject.DATA_OBJECT(), outputs.new(class_name))
        return 1

    def RequestInformation(self, request: Any, inputs: Any, ports: Any) -> int:
        for port in range(len(PORTS)):
            information = ports.GetInformationObject(port)
            information.Set(self.CAN_HANDLE_PIECE_REQUEST(), 1)
            for key in (_Pipeline.TIME_STEPS(), _Pipeline.TIME_RANGE(), _Pipeline.WHOLE_EXTENT()):
                information.Remove(key)
            if self._times:
                information.Set(_Pipeline.TIME_STEPS(), self._times, len(self._times))
                information.Set(_Pipeline.TIME_RANGE(), [self._times[0], self._times[-1]], 2)
            if outputs.is_grid(vtkDataObject.GetData(ports, port)):
                information.Set(_Pipeline.WHOLE_EXTENT(), self._whole_extent, 6)
        return 1

    def RequestData(self, request: Any, inputs: Any, ports: Any) -> int:
        asked = ports.GetInformationObject(max(request.Get(_Pipeline.FROM_OUTPUT_PORT()), 0))
        wanted = _Pipeline.UPDATE_TIME_STEP()
        wanted_time = asked.Get(wanted) if asked.Has(wanted) else -math.inf
        targets = [vtkDataObject.GetData(ports, port) for port in range(len(PORTS))]
        for target in targets:
            target.Initialize()
            # Otherwise VTK would execute again on those ranks that lack a part of the extent.
            target.GetInformation().Set(vtkDataObject.ALL_PIECES_EXTENT(), self._whole_extent, 6)
        opened = ranks.from_root(lambda: self._feed.open(wanted_time))
        if opened is None:
            self._problems.report()
            return 1
        fetched = 0
        try:
            with self._problems.caught():
                fetched = self._fill(targets, self._show(opened.step), Piece.asked_by(asked))
        finally:  # This also keeps rank 0 at the step until all ranks have their shares.
            results = ranks.from_all((fetched, self._problems.take()))
        self._problems.report(text for _, texts in results for text in texts)
        for target in targets:
            target.GetInformation().Set(vtkDataObject.DATA_TIME_STEP(), opened.slider_time)
            fields = target.GetFieldData()
            add_array(fields, "time", np.array([opened.time]))
            add_array(fields, "gstage_step", np.array([opened.step.number]))
            add_array(fields, "gstage_fetched_bytes", np.array([size for size, _ in results]))
        return 1

    def _connect(self, **changes: str) -> None:
        if (place := self._feed.place._replace(**changes)) != self._feed.place:
            self._feed.close()
            self._problems = Problems()
            self._feed = Feed(place, self._problems)
            self._tick(self._ticked)

    def _choose(self, **changes: Any) -> None:
        self._subset = self._subset._replace(**changes)
        self.Modified()

    def _tick(self, names: frozenset[str]) -> None:
        self._ticked, self._shown = names, None
        self._needed, self._sampled = [set() for _ in PORTS], set()
        self.Modified()

    def _show(self, step: Step) -> Shown:
        if self._shown is None or self._shown.step is not step:
            self._shown = Shown(step, self._ticked)
            for needed, meshes in zip(self._needed, self._shown.by_port, strict=True):
                if meshes:
                    needed.add(outputs.class_for(meshes))
        return self._shown

    def _open_step(self) -> Shown | None:
        return self._show(self._feed.step) if self._feed.step else None

    def _prepare(self) -> tuple[list[float], list[int], list[str]]:
        """Returns the slider's times, a single grid's extent, and the class of each output.

        VTK fixes those classes before it says which time it wants, so they have to suit any step.
        """
        times = self._feed.update()
        for number in sorted(self._feed.samples - self._sampled):
            self._sampled.add(number)
            with contextlib.suppress(Error):  # That is reported if the step is asked for.
                self._show(self._feed.seek(number))
        with self._problems.caught():
            self._open_step()
        self._problems.report()
        self._needs_other_class = False
        classes = [outputs.widest(port, needed) for port, needed in enumerate(self._needed)]
        return times, self._extent_of_grid(), classes

    def _extent_of_grid(self) -> list[int]:
        # With an empty extent, VTK would keep the earlier output.
        dims: tuple[int, ...] = (1, 1, 1)
        if self._shown and (meshes := self._shown.by_port[0]):
            dims = next((part.dims for part in self._subset.share_of(meshes[0])), dims)
        return [end for count in dims for end in (0, count - 1)]

    def _fill(self, targets: list[Any], shown: Shown, piece: Piece) -> int:
        """Returns the number of bytes that this rank has fetched."""
        before = shown.fetched_bytes()
        self._problems.add(*shown.problems)
        for target, meshes in zip(targets, shown.by_port, strict=True):
            held = outputs.held_by(target, meshes)
            if left_out := [mesh.name for mesh in meshes if mesh not in held]:
                self._problems.add(
                    f"the output has to change its class to show {left_out}; refresh"
                )
                self._needs_other_class = True
            for mesh in held:
                share = Share([])
                with self._problems.caught():
                    share = fetch_share(mesh, self._subset, piece)
                outputs.add(target, mesh, share)
        return shown.fetched_bytes() - before
