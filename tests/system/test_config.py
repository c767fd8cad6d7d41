"""The configuration, through `gstage check` and the daemon."""

import json
import random
import re

import pytest
from harness import MIB, ROOT, check_step, cupy_or_none, run, write_steps

EXAMPLE = """\
backend: host
memory: {device: 4 GiB, host: 512 MiB}
reader_timeout: 90s
streams:
  flow:
    on_full: drop
    readers: [analysis]
"""


@pytest.fixture
def check(tmp_path):
    def check_text(text, **environment):
        path = tmp_path / "my.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return run("gstage", "check", path, environment=environment)

    return check_text


def test_what_is_printed_loads_to_the_same(check):
    for text in ("", EXAMPLE, 'streams: {"a$$\\"\\t*": {variables: {b: {compression: none}}}}'):
        printed = check(text).stdout
        assert "drain_timeout: 30s" in printed
        assert check(printed).stdout == printed
    assert run("gstage", "check").stdout == check("# nothing\n").stdout


@pytest.mark.parametrize(
    "variant",
    [
        EXAMPLE.replace("\n", "\r\n"),
        "\ufeff" + EXAMPLE,
        EXAMPLE.encode("utf-16"),
        "---\n" + EXAMPLE + "---\n",
        EXAMPLE.replace("backend: host", "Backend: HOST"),
        EXAMPLE.replace("4 GiB", "4G").replace("512 MiB", "0.5gb"),
        EXAMPLE.replace("512 MiB", "536870912").replace("90s", "1.5 min"),
        EXAMPLE.replace("[analysis]", "analysis"),
        EXAMPLE.replace("backend: host", "backend: ${CHOSEN}").replace("90s", "${UNSET:-90}"),
        "x-base: &base {on_full: drop, readers: [other]}\n"
        + EXAMPLE.replace("on_full: drop", "<<: *base"),
    ],
)
def test_files_as_people_save_them(check, variant):
    assert check(variant, CHOSEN="host").stdout == check(EXAMPLE).stdout != ""


def test_any_settings_are_printed_so_that_they_load_to_the_same(check):
    rng = random.Random(0)
    letters = [*"ab *?,:#<'\"\\{}[]\t\n\x01\x7f\x85\xa0é“温\u2028\ufeff\uffff", "$$", "<<", "none"]

    def name():
        return "".join(rng.choices(letters, k=rng.randint(1, 4)))

    def rule():
        bounds = {"error_bound": rng.expovariate(1), "relative_bound": rng.random()}
        return {
            "compression": rng.choice(["none", "lossless", bounds]),
            "fill_value": rng.choice(["none", rng.gauss(0, 1e20)]),
        }

    for _ in range(30):
        readers = [name() for _ in range(2)]
        streams = {
            name(): rule() | {"readers": readers, "variables": {name(): rule()}} for _ in range(4)
        }
        seconds = rng.expovariate(0.01)
        first = check(json.dumps({"streams": streams, "drain_timeout": seconds}))
        assert (first.stderr, check(first.stdout).stdout) == ("", first.stdout)
        assert float(re.search("drain_timeout: (.*)s", first.stdout)[1]) == seconds
        assert first.stdout.count("readers: [") == len(streams)


@pytest.mark.parametrize(
    "written",
    [
        "analysis, viz",
        '"analysis,viz,"',
        "${BOTH}",
        "\n      - analysis, viz\n      -",
        "|\n      analysis\n      viz",
    ],
)
def test_readers_that_are_listed_without_brackets_are_several(check, written):
    done = check(f"streams:\n  f:\n    readers: {written}\n", BOTH="analysis, viz")
    assert 'readers: ["analysis", "viz"]' in done.stdout


def test_a_reader_in_quotes_and_brackets_is_one(check):
    done = check('streams: {f: {readers: ["a, b", "none"]}}')
    assert 'readers: ["a, b", "none"]' in done.stdout


@pytest.mark.parametrize("written", ["[0, 1]", "\n  - 0\n  - 1", "0,1"])
def test_cpus_may_be_a_list(check, written):
    assert 'cpus: "0,1"' in check(f"cpus: {written}").stdout


def test_the_defaults_may_be_written_out(check):
    for text in ("listen: {interface: none}", "listen: {interface: Off}", "cpus: all", "cpus: []"):
        assert check(text).stdout == check("").stdout
    assert check("streams: none").stdout == check("").stdout
    bare = check("streams: {f: {}}").stdout
    assert check("streams: {f: {readers: none, variables: None}}").stdout == bare


def test_a_variable_may_have_no_fill_value_where_its_stream_has_one(start, reader):
    rules = {"s": {"fill_value": -9, "variables": {"kept": {"fill_value": "none"}}}}
    with start(streams=rules).writer() as writer, writer.step() as step:
        for name in ("filled", "kept"):
            step.put(name, [-9.0, 1.0])
    step = reader().next_step()
    assert (step["filled"].min, step["kept"].min) == (1, -9)


@pytest.mark.parametrize(
    ("setting", "meant"),
    [
        ("on_full: Discard", "drop"),
        ("on_full: dorp", "drop"),
        ("on_full: noblock", None),
        ("on_full: wait", "block"),
        ("backend: cpu", "host"),
        ("backend: GPU", "cuda"),
        ("small_steps: host", "cpu"),
        ("compression: on", "lossless"),
        ("compression: blosc", "lossless"),
        ("compression: off", "none"),
        ("compression: lossy", None),
        ("compression: zfp", None),
        ("compression: {rel_bound: 0.1}", "relative_bound"),
        ("compression: {bound: 0.1}", None),
    ],
)
def test_a_suggestion_is_never_the_opposite(check, setting, meant):
    is_of_a_stream = setting.startswith(("on_full", "compression"))
    done = check(f"streams: {{f: {{{setting}}}}}" if is_of_a_stream else setting)
    assert done.returncode == 1
    assert re.findall(r"did you mean (\w+)", done.stderr) == ([meant] if meant else [])


BOMB = "x-0: &a0 {k: 1}\n" + "".join(
    f"x-{i}: &a{i} {{<<: [*a{i - 1}, *a{i - 1}, *a{i - 1}]}}\n" for i in range(1, 25)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("log: info\nbakend: cuda", ':2: unknown key "bakend"; did you mean backend?'),
        (
            "streams:\n  f:\n    onfull: drop",
            ':3: streams."f": unknown key "onfull"; did you mean on_full?',
        ),
        (
            "backend: cuda\nlog: info\nbackend: host",
            ':3: duplicate key "backend"; the first is on line 1',
        ),
        ("backend: [cuda, kokkos]", ":1: backend: takes exactly one value"),
        ("backend: cuda, kokkos", "is not one of auto, cuda, kokkos, host"),
        ("backend: cudo", "did you mean cuda?"),
        ("memory:\n  host: lots", ':2: memory.host: "lots" is not a size such as'),
        ("memory: {host: 16}", "is 16 B, below the minimum of 32 MiB"),
        ("memory:\n  host: 1,5G", "is not a size"),
        ("memory:\n\thost: 1G", ":2: found character that cannot start any token"),
        ("memory: 4G", ":1: memory: expected `key: value` pairs"),
        ("streams:\n  *flow: {}", ":2: "),
        (
            "streams:\n  \u201cflow*\u201d: {on_full: drop}",
            ':2: "\u201cflow*\u201d" has curly quotes',
        ),
        ("streams: {f: {readers: [\u2018a\u2019]}}", "curly quotes"),
        ('streams:\n  "flow*\u201d: {on_full: drop}', "curly quotes"),
        ("streams:\n  \xa0flow: {on_full: drop}", "no-break spaces"),
        ("streams:\n  flow, mesh: {on_full: drop}", "give each name a key of its own"),
        ("streams: {f: {readers: a, b}}", "a list needs brackets"),
        ("streams: {f: {readers: a b}}", "put commas between the names"),
        ("streams: {f: {readers: $READERS}}", "needs braces"),
        ('streams: {f: {}, "${GSTAGE_UNSET:-f}": {}}', 'duplicate key "f"'),
        ("cpus: [0, one]", '"one" is not a list of CPUs'),
        ("log: ${GSTAGE_UNSET}", "GSTAGE_UNSET is not set"),
        ("cpus: 3-1", "is not a list of CPUs"),
        ("listen: {port: 70000}", "above the limit"),
        ("listen: {writers: true}", "needs listen.interface"),
        ("log: info\n---\nlog: debug", ":3: a second document"),
        ('log: "a\\0"', "NUL"),
        (b"# caf\xe9\nlog: info", "UTF-8"),
        ("memory: &m {<<: *m}", "refer to themselves"),
        pytest.param("[" * 100_000, "32 levels", id="deep"),
        pytest.param(BOMB + "streams: *a24", "aliases expand", id="bomb"),
        pytest.param("#" * (MIB + 1), "1 MiB", id="large"),
    ],
)
def test_errors_name_file_line_and_key(check, text, message):
    done = check(text)
    assert (done.returncode, done.stdout) == (1, "")
    assert "my.yaml:" in done.stderr
    assert message in done.stderr


def test_the_most_specific_pattern_wins(start, reader):
    streams = {
        "flow": {
            "variables": {"raw_kept": {"compression": "lossless"}, "raw*": {"compression": "none"}}
        },
        "fl*": {"compression": "lossless"},
        "*": {"compression": "none"},
    }
    daemon = start(streams=streams)
    for stream, expected in (("flow", {"u", "raw_kept"}), ("other", set())):
        with daemon.writer(stream) as writer, writer.step() as step:
            for name in ("u", "raw", "raw_kept"):
                step.put(name, [0.0] * 10000)
        step = reader(stream).next_step()
        assert {name for name, v in step.items() if v.stored_bytes < v.nbytes} == expected


def test_blosc_variables_change_nothing(start, reader):
    with start(environment={"BLOSC_CLEVEL": "0", "BLOSC_COMPRESSOR": "zlib"}).writer() as writer:
        write_steps(writer, [0], MIB, move=lambda array: array * 0 + 1)
    u = reader().next_step()["u"]
    assert (u[...].sum(), u.stored_bytes < MIB / 10) == (MIB // 4, True)


def test_auto_logs_its_choice(start):
    daemon = start()
    assert daemon.status()["backend"] == ("cuda" if cupy_or_none() else "host")
    assert f"backend: {daemon.status()['backend']}" in daemon.log.read_text()


def test_a_gpu_in_exclusive_mode_is_left_to_the_simulation(start, reader, mock_gpu, space):
    variables = mock_gpu | {"MOCK_GPU_UNUSABLE": "it is in exclusive-process mode"}
    daemon = start(environment=variables)
    assert "backend: host, since" in daemon.log.read_text()
    assert "exclusive-process" in daemon.log.read_text()
    with daemon.writer() as writer:
        write_steps(writer, [0], 4 * MIB, move=space.move)
    assert check_step(reader().next_step(), 4 * MIB) == 0
    with pytest.raises(AssertionError, match="backend cuda cannot start.*exclusive-process"):
        start(node="other", environment=variables, backend="cuda")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("backend: cuda", "backend cuda cannot start"),
        ("listen: {interface: nosuch0}", 'no "nosuch0", only lo'),
        ("cpus: 1000", "none of CPUs 1000"),
        ("memory: {host: 1024T}", "cannot reserve"),
    ],
)
def test_what_was_asked_for_and_cannot_start_is_an_error(tmp_path, directory, text, message):
    (tmp_path / "c.yaml").write_text(text)
    hidden = {"CUDA_VISIBLE_DEVICES": "", "GSTAGE_CONFIG": str(tmp_path / "c.yaml")}
    done = run("gstaged", environment=hidden)
    assert done.returncode == 1
    assert message in done.stderr
    assert not list(directory.glob("*.contact"))
    checked = run("gstage", "check", environment=hidden)
    assert (checked.returncode, message in checked.stderr) == (1, True)


def test_every_yaml_that_is_shipped_or_shown_loads(tmp_path):
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    shown = [t for page in pages for t in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    texts = shown + [path.read_text() for path in ROOT.glob("deploy/config/*.yaml")]
    assert texts
    for text in texts:
        (tmp_path / "c.yaml").write_text(text)
        assert run("gstaged", "--print", "--config", tmp_path / "c.yaml").stderr == ""
