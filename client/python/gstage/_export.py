"""Writes a stream's steps to ADIOS2, Zarr, NetCDF, VTKHDF or .npy files.

examples:
  python -m gstage export flow flow.bp
  python -m gstage export flow flow.zarr
  python -m gstage export flow relay.sst --latest
  python -m gstage export flow pictures --to vtkhdf --variables u time --every 10
  python -m gstage export flow flow.bp --recording /scratch/run7
"""

import argparse
import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from . import _adios2, _command
from ._adios2_sink import Adios2Sink
from ._command import steps_text
from ._netcdf import NetcdfStore
from ._npy import NpySink
from ._series_sink import SeriesSink
from ._transfer import ExportedAttributes, Selection, Sink
from ._vtkhdf import VtkhdfSink
from ._zarr import ZarrStore
from .errors import Corrupt, Invalid, StepGone
from .reader import Reader, streams

FORMATS = ("bp", "sst", "zarr", "netcdf", "vtkhdf", "npy")


def _number(text: str) -> float:
    """Keeps 64-bit integers exact."""
    return int(text) if text.removeprefix("-").isdecimal() else float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("stream")
    add(
        "output",
        type=Path,
        help="a new or empty directory; for NetCDF a new file; for SST, the name of the stream",
    )
    add("--to", choices=FORMATS, help="default: by the suffix of the output")
    _command.add_variables(parser)
    add("--every", type=_command.count, default=1, metavar="N", help="only every Nth step")
    add("--steps", type=_command.count, metavar="N", help="stop after N steps")
    add("--latest", action="store_true", help="skip steps rather than hold up the writer")
    add("--name", help="as a named reader, resume after the last step that was exported")
    add("--fill", type=_number, metavar="VALUE", help="for places that no rank wrote")
    _adios2.add_parameters(parser)
    _command.add_include_ended(parser)
    _command.add_recording(parser, "the oldest")
    _command.add_timeout(parser, None)


def _open_sink(options: argparse.Namespace) -> Sink:
    path: Path = options.output
    kind = options.to or {"nc": "netcdf", "nc4": "netcdf"}.get(
        suffix := path.suffix[1:].lower(), suffix
    )
    if kind not in FORMATS:
        raise Invalid(f"the name {path} does not tell the format; give --to {'|'.join(FORMATS)}")
    if kind == "sst" and path.suffix != ".sst":
        path = Path(f"{path}.sst")
    _command.check_unused(path)
    if kind in ("bp", "sst"):
        return Adios2Sink(path, "SST" if kind == "sst" else "BP5", dict(options.parameter))
    if options.parameter:
        raise Invalid("--parameter is for ADIOS2's engines only")
    if kind in ("zarr", "netcdf"):
        return SeriesSink(ZarrStore(path) if kind == "zarr" else NetcdfStore(path))
    return NpySink(path) if kind == "npy" else VtkhdfSink(path)


def _mention_other_runs(options: argparse.Namespace, remark: _command.Remarks) -> None:
    for stream in streams(recording=options.recording):
        if stream["name"] == options.stream and len(ids := [r["run"] for r in stream["runs"]]) > 1:
            remark(
                f"the recording has {len(ids)} runs, and only one is exported; choose it with "
                f"--run, from {ids[0]} (the oldest) to {ids[-1]}"
            )


def run(options: argparse.Namespace) -> None:
    sink = _open_sink(options)
    is_wanted = _command.matcher(options.variables)
    mode: Literal["all", "latest"] = "latest" if options.latest else "all"
    attributes, remark = ExportedAttributes(), _command.Remarks("export")
    recorded = None if options.recording is None else _command.RecordedSteps(remark)
    missed = gap = size = 0
    with (
        _command.progress_bar("export", options.steps) as bar,
        contextlib.closing(sink),
        Reader(
            options.stream,
            mode,
            options.name,
            options.timeout,
            every=options.every,
            include_ended=options.include_ended,
            recording=options.recording,
            run=options.run,
        ) as reader,
    ):

        def report_gap(steps: int, before: int, causes: Iterable[str]) -> int:
            nonlocal missed
            missed += steps
            if steps and set(causes) != {"skipped"}:
                remark(f"missed {steps_text(steps)} before step {before}: {', '.join(causes)}")
            return steps

        seen: set[str] = set()
        if recorded and not options.run:
            _mention_other_runs(options, remark)
        try:
            for step in recorded.of(reader) if recorded else _command.steps_of(reader, remark):
                gap += report_gap(step.missed, step.number, step.missed_because)
                is_first = not seen
                seen.update(step)
                if is_first and seen and (text := _command.unmatched(options.variables, seen)):
                    remark(f"so far, {text}")
                try:
                    variables = [step[name] for name in step if is_wanted(name)]
                    chosen = attributes.of(step, variables)
                    sink.write(Selection(step, variables, chosen, gap, options.fill, remark))
                except StepGone:
                    gap += report_gap(1, step.number + 1, ["gone while it was read"])
                    continue
                except Corrupt as error:
                    if not recorded:
                        raise
                    recorded.note_damage(error)
                    gap += report_gap(1, step.number + 1, ["damaged"])
                    continue
                gap = 0
                size += sum(variable.nbytes for variable in variables)
                bar.set_postfix_str(bar.format_sizeof(size, "B"), refresh=False)
                bar.update()
                if sink.steps == options.steps:
                    step.finish()
                    break
        finally:
            if reader.end:
                report_gap(reader.end.missed, reader.end.number, reader.end.missed_because)
            bar.close()
            if sink.steps or sys.exception() is None:
                text = f"{steps_text(sink.steps)} written to {options.output}, {missed} missed"
                print(f"export: {text}", file=sys.stderr)
    if recorded:
        recorded.check()
    if complaint := _command.unmatched(options.variables, seen):
        raise Invalid(complaint)
