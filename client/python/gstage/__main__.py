"""Looks at streams, and moves them to and from files."""

import argparse
import os
import signal
import sys
from pathlib import Path

from . import __version__, _export, _replay, _view
from ._command import Fatal, Parser
from .errors import Error

_COMMANDS = {"view": _view, "export": _export, "replay": _replay}


def _print_plugin(_: argparse.Namespace) -> None:
    print(Path(__file__).absolute().with_name("gstage_paraview.py"))


def _on_terminate(number: int, _: object) -> None:
    sys.exit(128 + number)


def main() -> int:
    parser = Parser("python -m gstage", description=__doc__)
    parser.add_argument("--version", action="version", version=f"gstage {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        text, _, examples = (module.__doc__ or "").partition("examples:")
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            epilog=f"examples:{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(do=module.run)
    text = "Prints the path of the plugin for ParaView."
    commands.add_parser("paraview", help=text, description=text).set_defaults(do=_print_plugin)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, _on_terminate)  # so that files are closed
    try:
        options.do(options)
    except (Error, OSError, ImportError, MemoryError, UnicodeError) as error:
        print(f"gstage {options.command}: {str(error) or 'out of memory'}", file=sys.stderr)
        if isinstance(error, Fatal):
            sys.stderr.flush()
            os._exit(1)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
