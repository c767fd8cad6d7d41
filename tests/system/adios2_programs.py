"""Runs ADIOS2 programs once with BP files and once with the engine."""

import shutil
from pathlib import Path

from harness import ROOT, need_plugin, run
from test_cluster import MPI

PROGRAMS = ROOT / "tests/adios2"
PAGE = (ROOT / "docs/adios2.md").read_text()


def plugin():
    need_plugin("adios2")
    return next(Path(shutil.which("gstaged")).parents[1].glob("lib*/libgstage_adios2.so"))


def sample(first_words):
    """The block of docs/adios2.md that begins so."""
    return first_words + PAGE.split(f"\n{first_words}", 1)[1].split("```")[0]


def must(*command, cwd, **environment):
    done = run(*command, cwd=cwd, environment=MPI | environment, timeout=300)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    return done.stdout


class Comparison:
    """Commands are shell lines that name the file flow.bp, which they may write or read."""

    def __init__(self, directory):
        plugin()
        self.files, self.streams = directory / "files", directory / "streams"
        self.files.mkdir()
        self.streams.mkdir()
        (self.streams / "gstage.xml").write_text(sample("<adios-config>"))

    def expect_the_same(self, write, read, config=None):
        """The commands get `config` as their last word. Without one, they are wrapped."""
        if not (self.files / "flow.bp").exists():
            must("sh", "-c", write, cwd=self.files)
        expected = must("sh", "-c", read, cwd=self.files)
        option = [] if config else ["--adios2", "flow.bp"]
        script = f"{write} {config or ''} && {read} {config or ''}"
        assert (
            must("gstage", "run", *option, "--", "sh", "-c", script, cwd=self.streams) == expected
        )
        assert not (self.streams / "flow.bp").exists()
        return expected
