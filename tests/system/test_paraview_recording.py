"""The plugin on recordings, in ParaView's own pvpython."""

# ruff: noqa: F811 (fixtures of other files)

from commands import needs
from harness import wait_until
from paraviews import paraview  # noqa: F401 (a fixture)
from recordings import kept, record, recording  # noqa: F401 (fixtures)
from test_paraview import FIELD, check_scene, write_scene

pytestmark = needs()


def test_the_time_slider_chooses_the_step(record, recording, paraview):
    ask, writer = paraview(), record().writer()
    fields = [FIELD[:3, :4, :5], FIELD[:5, :2, :7], FIELD[:2, :2, :2]]
    for number in range(2):
        write_scene(writer, number, fields[number])
    wait_until(lambda: kept(recording) == [[[0, 2]]])
    slider = "s.UpdatePipelineInformation(); result = list(GetTimeKeeper().TimestepValues)"
    assert ask(f"s = gstageStream(Stream='s', Recording={str(recording)!r}); {slider}") == [
        10,
        10.5,
    ]
    write_scene(writer, 2, fields[2])
    writer.close()
    wait_until(lambda: ask("result = needs_update(s)"))
    assert ask(slider) == [10, 10.5, 11]
    for number in (1, 0, 2, 1):
        time = 10.1 + number / 2
        found = ask(f"result = output(s, 0, {time}), output(s, 1, {time})")
        check_scene(*found, number, fields[number], "flow/v.1")
    assert not ask.said
    with record("other").writer("timeless") as writer:
        for _ in range(2):
            with writer.step() as step:
                step.put("time", 7.0)
                step.put("u", fields[0])
    wait_until(lambda: kept(recording, "timeless") == [[[0, 2]]])
    assert ask(f"s.Stream = 'timeless'; {slider}") == [0, 1]
    ask("s.Recording += '/absent'; s.UpdatePipeline()")
    assert "cannot open the recording" in "".join(ask.said)
