"""The samples in the documentation run."""

import re
import subprocess
import sys

import numpy as np
import pytest
from harness import ROOT, SANITIZED, need_program, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(language):
    pattern = rf"```{language}\n(.*?)```"
    return [text for page in PAGES for text in re.findall(pattern, page.read_text(), re.S)]


@pytest.mark.parametrize("index", range(len(samples("python"))))
def test_python_samples(start, index):
    start()
    assert subprocess.check_output([sys.executable, "-c", samples("python")[index]])


@pytest.mark.skipif(SANITIZED, reason="the libraries need a sanitizer's runtime")
def test_c_samples(start, tmp_path):
    start()
    for name, source in zip(("writer", "reader"), samples("c"), strict=True):
        assert source.count("\n") < 15
        command = [need_program("cc"), "-Wall", "-Werror", "-xc", "-", f"-lgstage_{name}"]
        built = run(*command, "-o", tmp_path / name, input=source)
        assert built.returncode == 0, built.stderr
        done = run(tmp_path / name)
        assert done.returncode == 0, done.stderr
    assert done.stdout == "0\n"


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_a_reader_written_from_the_protocol_page(start, space):
    for module in ("blosc2", "msgpack", "xxhash", "zmq"):
        pytest.importorskip(module)
    daemon = start(**space.config)
    array = np.arange(3 * 500 * 700).reshape(3, 500, 700)
    with daemon.writer() as writer:
        writer.put_attribute("title", "open")
        for number in range(2):
            with writer.step() as step:
                step.put("u", space.move(array + number))
    script, contact = ROOT / "examples/open_reader.py", daemon.directory / f"{daemon.node}.contact"
    lines = run(sys.executable, script, contact, "s").stdout.splitlines()
    assert lines == [f"{n} {{'u': {(array + n).sum()}}}" for n in range(2)]
