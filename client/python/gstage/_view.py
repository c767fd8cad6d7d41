"""Shows a variable of a stream's newest step on its mesh, with its history and histogram.

Of a 3-D mesh it shows a plane. In the window, the up and down keys move that, and in a recording
the left and right keys go from step to step.

examples:
  python -m gstage view flow
  python -m gstage view flow v --slice :,40,:
  python -m gstage view flow v --along y
  python -m gstage view flow v --png frames --all
  python -m gstage view flow v --recording /scratch/run7
"""

import argparse
import contextlib
import sys
import time
from pathlib import Path
from typing import Any

from . import _command
from ._browse import Browser
from ._common import need
from ._follow import Follower
from ._picture import Choice, Picture
from .errors import Corrupt, DaemonLost, Invalid, NotFound, Refused, StepGone, Timeout
from .reader import Reader

_FIGURE = {"figsize": (9.2, 4.6), "dpi": 100, "layout": "constrained"}
_POLL_MS = 100


def _key(text: str) -> tuple[int | slice, ...]:
    def parse(part: str) -> int | slice:
        if ":" not in part:
            return int(part)
        found = slice(*(int(end) if end.strip() else None for end in part.split(":")))
        found.indices(0)  # refuses a step of 0
        return found

    try:
        return tuple(map(parse, text.strip("[]").split(",")))
    except (ValueError, TypeError):
        raise argparse.ArgumentTypeError(f"{text!r} is not an index such as :,:,40") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("stream")
    add("variable", nargs="?", help="or a field or a mesh (default: the largest field)")
    plane = parser.add_mutually_exclusive_group()
    plane.add_argument(
        "--along", type=str.lower, choices=list("xyz"), help="the line of sight (default: z)"
    )
    plane.add_argument(
        "--slice",
        type=_key,
        metavar="INDEX",
        help="as in NumPy (default: a plane through the middle)",
    )
    add(
        "--range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="of the colours (default: the variable's, step by step)",
    )
    add("--colormap", default="viridis", metavar="NAME", help="one of matplotlib's")
    add(
        "--png",
        type=Path,
        metavar="DIRECTORY",
        help="write files into a new or empty directory, until the stream ends",
    )
    add("--all", action="store_true", help="with --png: every step, even if the writer has to wait")
    _command.add_include_ended(parser)
    _command.add_recording(parser, "the newest")
    _command.add_timeout(parser, None)


def _write_files(options: argparse.Namespace, choice: Choice) -> None:
    _command.check_unused(options.png)
    figure = need("matplotlib.figure", "view").Figure(**_FIGURE)
    picture = Picture(figure, options.stream, choice)
    has_drawn = has_told = False
    recorded = (
        None if options.recording is None else _command.RecordedSteps(_command.Remarks("view"))
    )
    with Reader(
        options.stream,
        "all" if options.all or recorded else "latest",
        timeout=options.timeout,
        include_ended=options.include_ended,
        viewer=True,
        recording=options.recording,
        run=options.run,
    ) as reader:
        for step in recorded.of(reader) if recorded else reader:
            with recorded.noting_damage() if recorded else contextlib.suppress(StepGone):
                if picture.show(step):
                    options.png.mkdir(parents=True, exist_ok=True)
                    path = options.png / f"{step.number:06}.png"
                    with _command.new_file(path) as file:
                        figure.savefig(file, format="png")
                    print(path, flush=True)
                    has_drawn = True
                elif not has_drawn and not has_told:
                    print(f"view: {picture.absence}; waiting for it", file=sys.stderr)
                    has_told = True
    if recorded:
        recorded.check()
    if picture.absence and not has_drawn:
        raise NotFound(f"nothing was drawn: {picture.absence}")


class _Window:
    def __init__(self, options: argparse.Namespace, choice: Choice) -> None:
        self._pyplot = need("matplotlib.pyplot", "view")
        self._figure = self._pyplot.figure(f"gstage: {options.stream}", **_FIGURE)
        canvas = self._figure.canvas
        if not canvas.required_interactive_framework:
            raise Invalid("no window can be opened, for lack of a display or of Tk; use --png")
        self._picture = Picture(self._figure, options.stream, choice)
        self._status = self._figure.supxlabel(
            "waiting for a step", size="small", color="gray", parse_math=False, wrap=True
        )
        self._follower: Follower | Browser
        if options.recording is None:
            self._follower = Follower(options.stream, include_ended=options.include_ended)
        else:
            self._follower = Browser(options.stream, options.recording, options.run)
        self._steps_to_go = 0
        self._timeout, self._heard = options.timeout, time.monotonic()
        self._has_moved = False
        self._failure: BaseException | None = None
        canvas.mpl_connect("key_press_event", self._on_key)
        self._timer = canvas.new_timer(_POLL_MS, [(self._on_timer, (), {})])

    def run(self) -> None:
        with contextlib.closing(self._follower):
            self._timer.start()
            self._pyplot.show()
        if self._failure:
            raise self._failure

    def _on_key(self, event: Any) -> None:
        if event.key in ("up", "down"):
            self._picture.shift += 1 if event.key == "up" else -1
            self._has_moved = True
        self._steps_to_go += {"left": -1, "right": 1}.get(event.key, 0)

    def _on_timer(self) -> None:
        try:
            self._refresh()
        except (StepGone, DaemonLost):
            pass
        except Corrupt as error:
            self._follower.trouble = error
        except BaseException as error:  # the toolkit would print it and carry on
            self._failure = error
            self._pyplot.close(self._figure)

    def _refresh(self) -> None:
        follower = self._follower
        has_news = follower.has_news()
        if has_news:
            self._heard = time.monotonic()
            with contextlib.suppress(Timeout):
                follower.advance()
        elif isinstance(follower.trouble, Invalid | Refused):
            raise follower.trouble
        elif self._timeout is not None and time.monotonic() > self._heard + self._timeout:
            raise Timeout(
                f"no step for {self._timeout:g} s"
                + (f": {follower.trouble}" if follower.trouble else "")
            )
        steps, self._steps_to_go = self._steps_to_go, 0
        if steps and isinstance(follower, Browser):
            follower.move(steps)
            self._has_moved = True
        if follower.step and (has_news or self._has_moved):
            self._has_moved = False
            self._picture.show(follower.step)
        status = self._picture.absence if follower.step else "waiting for a step"
        status = str(follower.trouble or status)
        if status != self._status.get_text():
            self._status.set_text(status)
        if self._figure.stale:
            self._figure.canvas.draw_idle()


def run(options: argparse.Namespace) -> None:
    if options.colormap not in need("matplotlib", "view").colormaps:
        raise Invalid(f"matplotlib has no colour map {options.colormap!r}; try viridis or coolwarm")
    if (
        options.range
        and not -sys.float_info.max < options.range[0] < options.range[1] < sys.float_info.max
    ):
        raise Invalid("--range needs two finite numbers, the lower one first")
    if options.all and not options.png:
        raise Invalid("--all goes with --png; a window always shows the newest step")
    along = options.along and "xyz".index(options.along)
    choice = Choice(options.variable, options.slice, options.range, options.colormap, along)
    if options.recording is not None:  # No daemon counts, so the histogram reads the variable.
        choice = choice._replace(most_counted=2**28)
    if options.png:
        _write_files(options, choice)
    else:
        if options.recording is not None or options.run:  # Mistakes show before the window does.
            Reader(options.stream, recording=options.recording, run=options.run).close()
        _Window(options, choice).run()
