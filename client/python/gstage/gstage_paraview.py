"""A ParaView plugin: the source "gstage Stream". `python -m gstage paraview` prints this path."""

# ParaView's base class and decorators have no types.
# mypy: disable-error-code="misc, untyped-decorator"

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from paraview import print_warning
from paraview.util.vtkAlgorithm import VTKPythonAlgorithmBase, smdomain, smhint, smproperty, smproxy
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkDataObject, vtkImageData, vtkPolyData
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as _Pipeline

# ParaView loads this file by its path, into a Python of its own.
sys.path.append(str(Path(__file__).parents[1]))

from gstage._browse import Browser, Timeline
from gstage._follow import Follower
from gstage._geometry import Grid, Particles, Scene, time_of
from gstage.errors import Error, Invalid
from gstage.step import Step

paraview_plugin_name = "gstage"
_WAIT_SECONDS = 2.0
_OUTPUTS = (("Grid", "vtkImageData"), ("Particles", "vtkPolyData"))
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


class _Place(NamedTuple):
    """The properties that say what is read."""

    stream: str = ""
    directory: str = ""
    recording: str = ""
    run: str = ""


def _add(data: Any, name: str, values: Any) -> None:
    """The last axis of `values` holds components."""
    array = numpy_to_vtk(values.reshape(math.prod(values.shape[:-1]), values.shape[-1]))
    array.SetName(name)
    data.AddArray(array)


@smproxy.source(name="gstageStream", label="gstage Stream", support_reload=False)
@smhint.xml('<LiveSource interval="200"/>')
@smproperty.xml(
    "".join(f'<OutputPort name="{n}" index="{i}"/>' for i, (n, _) in enumerate(_OUTPUTS))
)
class GstageStream(VTKPythonAlgorithmBase):
    """ParaView lists the properties in the order of their methods' names."""

    def __init__(self) -> None:
        super().__init__(nInputPorts=0, nOutputPorts=len(_OUTPUTS))
        self._place = _Place()
        self._extent: tuple[int, ...] = (0, -1) * 3
        self._stride: tuple[int, ...] = (1, 1, 1)
        self._particle_stride = 1
        self._follows = True
        self._follower: Follower | Browser | None = None
        self._timeline: Timeline | None = None
        self._times: list[float] = []
        self._warning = ""
        self._ticked: set[str] = set()
        self._offered: list[str] = []

    def __del__(self) -> None:
        self._disconnect()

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
        self._extent = (x0, x1, y0, y1, z0, z1)
        self.Modified()

    @smproperty.intvector(name="Stride", default_values=[1, 1, 1])
    def Set4Stride(self, x: int, y: int, z: int) -> None:
        self._stride = tuple(max(stride, 1) for stride in (x, y, z))
        self.Modified()

    @smproperty.intvector(name="ParticleStride", default_values=1)
    def Set5ParticleStride(self, stride: int) -> None:
        self._particle_stride = max(stride, 1)
        self.Modified()

    @smproperty.intvector(name="Follow", default_values=1)
    @smdomain.xml('<BooleanDomain name="bool"/>')
    def Set6Follow(self, follows: int) -> None:
        self._follows = bool(follows)

    @smproperty.xml('<Property name="Refresh" command="Set7Step" panel_widget="command_button"/>')
    def Set7Step(self) -> None:
        self._advance(_WAIT_SECONDS)

    @smproperty.xml(_ARRAYS)
    def Set8Array(self, name: str, is_ticked: int) -> None:
        if is_ticked:
            self._ticked.add(name)
        self.Modified()

    def ClearArrays(self) -> None:
        self._ticked.clear()
        self.Modified()

    def GetArrays(self) -> list[str]:
        return [word for name in self._offered for word in (name, str(int(name in self._ticked)))]

    def GetNeedsUpdate(self) -> bool:
        """ParaView asks a live source this at each interval."""
        # The short wait lets the follower's thread run where ParaView otherwise keeps the GIL.
        return self._follows and self._advance(0.002)

    def FillOutputPortInformation(self, port: int, information: Any) -> int:
        information.Set(vtkDataObject.DATA_TYPE_NAME(), _OUTPUTS[port][1])
        return 1

    def RequestInformation(self, request: Any, inputs: Any, outputs: Any) -> int:
        if self._place.stream and not self._follower:
            with self._warnings():
                self._start()
        self._offer_times(outputs)
        counts = [1, 1, 1]  # with an empty extent, VTK would keep the earlier output
        with self._warnings():
            if self._follower and (step := self._follower.step):
                self._list_arrays(step)
                grid, _ = self._chosen(step)
                counts = [len(span) or 1 for span in self._spans(grid)] if grid else counts
        extent = [end for count in counts for end in (0, count - 1)]
        outputs.GetInformationObject(0).Set(_Pipeline.WHOLE_EXTENT(), extent, 6)
        return 1

    def RequestData(self, request: Any, inputs: Any, outputs: Any) -> int:
        image, cloud = vtkImageData.GetData(outputs, 0), vtkPolyData.GetData(outputs, 1)
        image.Initialize()
        cloud.Initialize()
        slider_time = self._go_to_time(request, outputs)
        if not self._follower or not (step := self._follower.step) or not self._follower.reader:
            return 1
        with self._warnings():
            before = self._follower.reader.traffic.data_bytes
            grid, particles = self._chosen(step)
            if grid and all(self._spans(grid)):
                self._fill_image(image, grid)
            if particles:
                self._fill_cloud(cloud, particles)
            fields = {"time": time_of(step), "gstage_step": step.number}
            fields["gstage_fetched_bytes"] = self._follower.reader.traffic.data_bytes - before
            for output in (image, cloud):
                output.GetInformation().Set(
                    vtkDataObject.DATA_TIME_STEP(),
                    fields["time"] if slider_time is None else slider_time,
                )
                for name, value in fields.items():
                    _add(output.GetFieldData(), name, np.array([[value]]))
        return 1

    def _start(self) -> None:
        stream, directory, recording, run = self._place
        if run and not (recording and run.isdecimal()):
            raise Invalid(f"Run is {run!r}, but has to be the id of a run in the Recording")
        if recording:
            self._follower = Browser(stream, recording, int(run) if run else None)
            self._timeline = Timeline(self._follower)
        else:
            self._follower = Follower(stream, directory)
        if not self._advance(0 if recording else _WAIT_SECONDS):
            self._warn(str(self._follower.trouble or f"stream {stream!r} has no step yet"))

    def _offer_times(self, outputs: Any) -> None:
        self._times = self._timeline.update() if self._timeline else []
        for port in range(len(_OUTPUTS)):
            information = outputs.GetInformationObject(port)
            information.Remove(_Pipeline.TIME_STEPS())
            information.Remove(_Pipeline.TIME_RANGE())
            if self._times:
                information.Set(_Pipeline.TIME_STEPS(), self._times, len(self._times))
                information.Set(_Pipeline.TIME_RANGE(), [self._times[0], self._times[-1]], 2)

    def _go_to_time(self, request: Any, outputs: Any) -> float | None:
        """Opens the recorded step that the slider asks for, and returns its time there."""
        if not self._timeline or not self._times:
            return None
        asked = outputs.GetInformationObject(max(request.Get(_Pipeline.FROM_OUTPUT_PORT()), 0))
        wanted = _Pipeline.UPDATE_TIME_STEP()
        with self._warnings():
            return self._timeline.open(asked.Get(wanted) if asked.Has(wanted) else -math.inf)
        return None

    def _connect(self, **changes: str) -> None:
        if (place := self._place._replace(**changes)) != self._place:
            self._disconnect()
            self._place = place
            self.Modified()

    def _disconnect(self) -> None:
        follower, self._follower, self._timeline = self._follower, None, None
        if follower:
            follower.close()

    def _warn(self, text: str) -> None:
        """Reports a problem once, rather than at each step."""
        if text != self._warning:
            print_warning(f"gstage: {text}")
        self._warning = text

    @contextlib.contextmanager
    def _warnings(self) -> Iterator[None]:
        try:
            yield
        except (Error, ImportError) as error:
            self._warn(str(error))

    def _advance(self, seconds: float) -> bool:
        if not self._follower or not self._follower.has_news(seconds):
            return False
        with self._warnings():
            self._follower.advance()
        self.Modified()
        return True

    def _list_arrays(self, step: Step) -> None:
        scene = Scene(step, step)
        variables = [v for grid in scene.grids for v in grid.arrays]
        variables += [v for found in scene.particles for v in (*found.positions, *found.arrays)]
        self._offered = sorted({variable.name for variable in variables})

    def _chosen(self, step: Step) -> tuple[Grid | None, Particles | None]:
        scene = Scene(step, (name for name in step if name in self._ticked or not self._ticked))
        grids = sorted(scene.grids, key=lambda grid: -math.prod(grid.size))
        particles = sorted(scene.particles, key=lambda found: -len(found.positions[0]))
        left_out = [v.name for grid in grids[1:] for v in grid.arrays]
        left_out += [v.name for found in particles[1:] for v in found.arrays or found.positions]
        if left_out:
            self._warn(
                f"a source shows one grid and one set of particles; add another for {left_out}"
            )
        return next(iter(grids), None), next(iter(particles), None)

    def _spans(self, grid: Grid) -> list[range]:
        firsts, lasts = self._extent[::2], self._extent[1::2]
        return [
            range(size)[first : last + 1 or None : stride]
            for size, first, last, stride in zip(
                grid.size, firsts, lasts, self._stride, strict=True
            )
        ]

    def _fill_image(self, image: Any, grid: Grid) -> None:
        spans = self._spans(grid)
        image.SetDimensions([len(span) for span in spans])
        image.SetOrigin(np.add(grid.origin, np.multiply(grid.spacing, [s.start for s in spans])))
        image.SetSpacing(np.multiply(grid.spacing, self._stride))
        box = [slice(span.start, span.stop, span.step) for span in spans]
        for variable in grid.arrays:
            _add(image.GetPointData(), variable.name, grid.read(variable, box))
        image.GetPointData().SetActiveScalars(grid.arrays[0].name)

    def _fill_cloud(self, cloud: Any, particles: Particles) -> None:
        places = particles.read_points(self._particle_stride)
        points, vertices = vtkPoints(), vtkCellArray()
        points.SetData(numpy_to_vtk(places))
        vertices.SetData(1, numpy_to_vtkIdTypeArray(np.arange(len(places)), deep=True))
        cloud.SetPoints(points)
        cloud.SetVerts(vertices)
        for variable in particles.arrays:
            values = particles.read(variable, self._particle_stride)
            _add(cloud.GetPointData(), variable.name, values)
