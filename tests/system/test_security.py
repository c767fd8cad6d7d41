"""Nobody but the daemon's own user gets in, and nothing that is sent does harm."""

import json
import os
import random
import socket
import struct
import threading

import gstage
import numpy as np
import pytest
from harness import MIB, check_step, run, values, write_steps

NOBODY = 65534


def ports_of(endpoints):
    return [int(port) for port in endpoints.rpartition(":")[2].split(",")]


def copy_contact(daemon, directory, **changes):
    """A contact file as a user would copy and edit it, in another editor's style."""
    directory.mkdir(mode=0o700)
    fields = {key: value for key, value in (daemon.contact | changes).items() if value}
    text = "\ufeff# copied\r\n" + "".join(f"{k.upper()}={v} \r\n" for k, v in fields.items())
    (directory / "copy.contact").write_text(text, encoding="utf-8")
    return directory


class Relay:
    """Forwards a loopback port as an SSH tunnel does. `tamper` sees what the daemon sends."""

    def __init__(self, port, tamper=bytes):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"tcp://127.0.0.1:{self.listener.getsockname()[1]}"
        self.seen, self.connections = bytearray(), []
        threading.Thread(target=self.serve, args=(port, tamper), daemon=True).start()

    def serve(self, port, tamper):
        try:
            while True:
                client, _ = self.listener.accept()
                daemon = socket.create_connection(("127.0.0.1", port))
                self.connections += [client, daemon]
                for ends in ((client, daemon, bytes), (daemon, client, tamper)):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()
        except OSError:
            return

    def pump(self, source, sink, change):
        try:
            while data := source.recv(65536):
                self.seen += data
                sink.sendall(change(data))
        except OSError:
            return

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        for each in [self.listener, *self.connections]:
            each.close()


def listening(pid):
    inodes = {os.readlink(fd.path) for fd in os.scandir(f"/proc/{pid}/fd")}
    found = set()
    for table in ("tcp", "tcp6", "udp", "udp6"):
        with open(f"/proc/{pid}/net/{table}") as lines:
            for fields in map(str.split, list(lines)[1:]):
                if f"socket:[{fields[9]}]" in inodes and fields[3] in ("0A", "07"):
                    address, port = fields[1].split(":")
                    found.add((socket.inet_ntoa(bytes.fromhex(address)[3::-1]), int(port, 16)))
    return found


def test_by_default_only_the_readers_loopback_ports_are_open(start, way):
    daemon = start(**way.config)
    with daemon.writer() as writer:
        write_steps(writer, range(2), MIB, move=way.move)
        writer.flush()
        expected = {("127.0.0.1", port) for port in ports_of(daemon.contact["local"])}
        assert listening(daemon.process.pid) == expected
        assert not listening(os.getpid())
    assert {path.stat().st_mode & 0o077 for path in daemon.directory.iterdir()} == {0}
    assert daemon.directory.stat().st_mode & 0o777 == 0o700


def test_only_the_configured_interface_is_bound(start, namespaces):
    prefix, interface = namespaces.add_host()
    daemon = start(prefix=prefix, listen={"interface": interface, "port": 4100}, threads=2)
    others = {entry for entry in listening(daemon.process.pid) if entry[0] != "127.0.0.1"}
    assert others == {("10.77.0.1", 4100)}


@pytest.mark.parametrize("encrypt", [True, False])
def test_off_the_node_readers_need_the_keys(start, reader, cleanup, tmp_path, encrypt):
    plain = {"s": {"compression": "none"}}
    daemon = start(node="far", listen={"interface": "lo", "encrypt": encrypt}, streams=plain)
    with daemon.writer() as writer:
        write_steps(writer, [0], MIB)
    tunnel = Relay(ports_of(daemon.contact["network"])[0])
    cleanup.callback(tunnel.close)
    workstation = {"network": tunnel.endpoint, "local": "", "host": "elsewhere"}
    steps = reader(directory=copy_contact(daemon, tmp_path / "own", **workstation))
    assert check_step(steps.next_step(), MIB) == 0
    assert (values(0, MIB)[:8].tobytes() in tunnel.seen) == (not encrypt)

    other = start(node="other", listen={"interface": "lo"}).contact
    wrong = {key: other[key] for key in ("secret", "client_public_key", "client_secret_key")}
    forgeries = [wrong, {"server_key": "", "secret": "0"}] + [{"server_key": ""}] * encrypt
    for number, forged in enumerate(forgeries):
        with pytest.raises(gstage.Timeout):
            directory = copy_contact(daemon, tmp_path / str(number), **workstation, **forged)
            gstage.Reader("s", timeout=0.5, directory=directory)


def test_on_the_node_readers_need_the_secret(start, tmp_path):
    daemon = start()
    with pytest.raises(gstage.Timeout):
        gstage.Reader("s", timeout=0.5, directory=copy_contact(daemon, tmp_path / "d", secret="0"))
    assert daemon.status()["streams"] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="becoming a second user takes root")
def test_a_second_user_gets_nothing(start, actor, directory):
    """The second user is handed an open directory with loosened modes, and still gets nowhere."""
    daemon = start()
    with daemon.writer() as writer:
        write_steps(writer, [0])
        stranger = actor(f"""
            import socket
            def attempt(action):
                try:
                    action()
                    say("succeeded")
                except (OSError, gstage.Error) as error:
                    say(type(error).__name__)
            place = os.open("{directory}", os.O_RDONLY)
            os.setuid({NOBODY})
            attempt(lambda: os.listdir("{directory}"))
            attempt(lambda: gstage.Reader("s", timeout=1))
            attempt(lambda: gstage.Writer("t", timeout=1))
            attempt(lambda: os.listdir("/proc/{daemon.process.pid}/fd"))
            attempt(lambda: open("/proc/{daemon.process.pid}/mem", "rb"))
            input()
            attempt(lambda: os.open("{daemon.node}.contact", os.O_RDONLY, dir_fd=place))
            link = socket.socket(socket.AF_UNIX)
            link.connect(f"/proc/self/fd/{{place}}/{daemon.node}.socket")
            reply, fds, _, _ = socket.recv_fds(link, 4096, 4)
            say(len(fds), b"its own user" in reply, link.recv(1) == b"")""")
        assert "succeeded" not in [stranger.hear() for _ in range(5)]
        directory.chmod(0o755)
        (directory / f"{daemon.node}.socket").chmod(0o777)
        stranger.tell()
        assert stranger.finish() == ["PermissionError", "0", "True", "True"]


def test_a_directory_that_others_can_write_to_is_refused(directory):
    directory.mkdir()
    directory.chmod(0o777)
    assert "anyone can write" in run("gstaged").stderr
    with pytest.raises(gstage.Refused):
        gstage.Reader("s")


@pytest.mark.parametrize("compression", ["lossless", "none"])
def test_a_damaged_tile_is_never_returned(start, reader, cleanup, tmp_path, compression):
    damage = []

    def flip_a_bit(data):
        if len(data) < 30000 or not damage:
            return data
        damage.pop()
        return data[:20000] + bytes([data[20000] ^ 4]) + data[20001:]

    daemon = start(streams={"s": {"compression": compression}})
    with daemon.writer() as writer:
        write_steps(writer, [0], 3 * MIB)
    relay = Relay(ports_of(daemon.contact["local"])[0], flip_a_bit)
    cleanup.callback(relay.close)
    copied = copy_contact(daemon, tmp_path / "d", local=relay.endpoint, store=None)
    step = reader(directory=copied).next_step()
    damage.append(True)
    with pytest.raises(gstage.Corrupt, match="checksum"):
        step["u"][...]
    assert check_step(step, 3 * MIB) == 0


def test_nothing_from_a_daemon_crashes_a_reader(start, cleanup, tmp_path):
    rng = random.Random(0)

    def garble(data):
        garbled = bytearray(data)
        if len(data) > 100 and rng.random() < 0.7:
            garbled[rng.randrange(min(len(data), 200))] = rng.randrange(256)
        return garbled

    daemon = start()
    with daemon.writer() as writer:
        write_steps(writer, [0], 65536)
    relay = Relay(ports_of(daemon.contact["local"])[0], garble)
    cleanup.callback(relay.close)
    directory = copy_contact(daemon, tmp_path / "d", local=relay.endpoint)
    failures = 0
    for _ in range(40):
        try:
            with gstage.Reader("s", timeout=0.2, directory=directory) as steps:
                assert np.array_equal(steps.next_step()["u"][...], values(0, 65536))
        except gstage.Error:
            failures += 1
    assert failures


def test_nothing_from_a_writer_crashes_the_daemon(start, reader):
    """Each connection opens properly, maps what it is given, and then talks nonsense."""
    packb = pytest.importorskip("msgpack").packb
    daemon = start()
    rng = random.Random(1)
    ask = [5, 0, bytes(16), 1, 0, 1, MIB]
    slab = [7, "u", 11, 1, 0, 0, 0, 1000, 0, 1000, 0, 1000, 0, 0, 0, 0, 4000, 0]
    messages = [ask, slab, slab, [6, 0], [8, "", "a", 1, b"x"], [9, 0, ""], [10], [10], [11], [12]]
    messages += [[13, 3], [14, "u", 1]]
    for number in range(300):
        fields = [
            3,
            1,
            f"hostile{number % 7}",
            0,
            1,
            0,
            0,
            0,
            number + 1,
            0,
            1,
            0,
            0,
            0,
            0,
            "",
            *ask,
        ]
        fields += [field for _ in range(8) for field in rng.choice(messages)]
        for _ in range(rng.randrange(3)):
            odd = [0, 1, 8, 255, 2**31, 2**58, 2**64 - 1, -1, "", "x" * 300, b"", [], None]
            fields[rng.randrange(len(fields))] = rng.choice(odd)
        frame = b"".join(map(packb, fields))
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(0.01)
            link.connect(str(daemon.directory / f"{daemon.node}.socket"))
            link.sendall(struct.pack("<I", len(frame) if number % 50 else 2**31) + frame)
            try:
                fds = socket.recv_fds(link, 4096, 4)[1]
            except OSError:
                continue
            for fd in fds:
                os.pwrite(fd, rng.randbytes(4096), 0)
                with pytest.raises(PermissionError):
                    os.ftruncate(fd, 0)
                os.close(fd)
    with daemon.writer() as writer:
        write_steps(writer, [0])
    assert check_step(reader().next_step()) == 0
    assert any(
        s["name"].startswith("hostile") and s["in_bytes"] for s in daemon.status()["streams"]
    )


def test_nothing_from_a_reader_crashes_the_daemon(start, reader):
    zmq, packb = pytest.importorskip("zmq"), pytest.importorskip("msgpack").packb
    daemon = start()
    with daemon.writer() as writer:
        write_steps(writer, range(3), 2 * MIB)
    run_id = daemon.stream()["run"]
    seek = [1, 1, 5, 1, "s", "", 0, 0, 1, 0, 0, 0, 0, run_id, 0, 0, 8, 1000, 1]
    cut = [4, 0, 2**32, 0, 2, 512, 512, 1, 1, 4, 4, 3, 3]
    messages = [
        seek,
        cut,
        [4, 0, 2**32, 1, 0],
        [5, 0, 2**32, 1, 0],
        [2, 5, run_id, 1],
        [3, 5, 0, 0],
    ]
    rng = random.Random(2)
    with zmq.Context() as context, context.socket(zmq.DEALER) as link:
        link.plain_username, link.plain_password = b"reader", daemon.contact["secret"].encode()
        link.linger = 0
        link.connect(daemon.contact["local"].partition(",")[0])
        for serial in range(1500):
            fields = list(rng.choice(messages))
            fields[3] = serial if fields[0] == 1 else fields[3]
            odd = [0, 1, 2, 9, 513, 2**32, 2**58, 2**64 - 1, -1, "", "x" * 300, b"", []]
            fields[rng.randrange(len(fields))] = rng.choice(odd)
            link.send(b"".join(map(packb, fields)))
            while link.poll(0):
                link.recv_multipart()
        link.send(b"".join(map(packb, [4] + [0, 2**32, 0, 0] * 3000)))
        while b"credit" not in link.recv_multipart()[0]:
            assert link.poll(5000)
    assert [check_step(step, 2 * MIB) for step in reader()] == [0, 1, 2]


@pytest.mark.parametrize(
    "name", ["../../x", 'a"b\\c', "tab\tbell\a\n", "温度 ✓", "%s%n", "x" * 255]
)
def test_names_stay_text(start, reader, name):
    daemon = start()
    steps = reader(name, name=name)
    with daemon.writer(name) as writer, writer.step() as step:
        step.put(name, 1.5)
        step.put_attribute(name, name, variable=name)
    assert steps.next_step()[name].attrs == {name: name}
    assert daemon.stream(name)["readers"][0]["name"] == name
    watched = json.loads(run("gstage", "watch", name, "--json").stdout)
    assert watched["variables"][0]["name"] == name
    for command in (["status"], ["watch", name]):
        assert not set(run("gstage", *command).stdout) & set("\a\t")
    metrics = run("gstage", "status", "--prometheus").stdout
    assert all(line.startswith("gstage_") for line in metrics.strip().split("\n"))
    assert len(list(daemon.directory.iterdir())) == 3


def test_limits_are_refused_by_name(start):
    with start().writer() as writer, writer.step() as step:
        with pytest.raises(gstage.TooLarge, match="255"):
            step.put("x" * 256, 1)
        with pytest.raises(gstage.Invalid, match="0 to 8 are possible"):
            step.put("x", np.ones((1,) * 9))
        with pytest.raises(gstage.TooLarge, match="2\\^58"):
            step.put("x", np.ones((1, 1)), shape=(2**40, 2**40))
        with pytest.raises(gstage.TooLarge, match="16 MiB"):
            step.put_attribute("x", np.ones(3 * MIB))
        with pytest.raises(gstage.Invalid, match="object"):
            step.put("x", np.ones(3, object))
