"""Real codes reach real ParaView with the cell counts, bounds and integrals that they have.

.ci/slow.d/paraview installs them.
"""

# ruff: noqa: F811 (fixtures of other files)

import json
import sys

import numpy as np
import pytest
from adios2_programs import PROGRAMS, must, plugin
from commands import needs
from harness import ROOT, need_program, wait_until
from paraviews import own_network, paraview  # noqa: F401 (fixtures)
from recordings import kept, record, recording  # noqa: F401 (fixtures)


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=0)


@pytest.fixture(params=[1, 2], ids=["alone", "two_ranks"])
def ask(request, paraview):
    if request.param > 1:
        request.getfixturevalue("own_network")
    asking = paraview(ranks=request.param)
    yield asking
    assert not asking.said


@pytest.fixture
def sources(ask, record, recording):
    """Starts a daemon. The function then makes `s` show a run's last step, live and recorded."""
    daemon = record()

    def each_source(stream, steps):
        wait_until(lambda: kept(recording, stream) == [[[0, steps]]], 60)
        for place in ("", str(recording)):
            ask(f"s = gstageStream(Stream={stream!r}, Recording={place!r}); refresh_until_shown(s)")
            time = (
                ask(f"result = s.SMProxy.GetProperty('TimestepValues').GetElement({steps - 1})")
                if place
                else None
            )
            assert ask(f"result = summary(s, 0, {time})")["fields"]["gstage_step"][0] == steps - 1
            yield time

    each_source.daemon = daemon
    return each_source


def measured(example, code, tmp_path):
    """Runs an example, and then `code` with its names. Returns that code's `result`."""
    script = f"""
import json, runpy
globals().update(runpy.run_path({str(ROOT / "examples" / example)!r}, run_name="__main__"))
{code}
print(json.dumps(result))
"""
    return json.loads(must(sys.executable, "-c", script, cwd=tmp_path).splitlines()[-1])


ASSEMBLED = """
field = basis.interpolate(temperature)
def integral(form): return skfem.Functional(form).assemble(basis, T=field)
result = {
    "cells": ball.nelements,
    "bounds": np.stack([ball.p.min(1), ball.p.max(1)], 1).ravel().tolist(),
    "Volume": integral(lambda w: 1 + 0 * w["T"]),
    "T": integral(lambda w: w["T"]),
    "squared_flux": integral(lambda w: (w["T"].grad ** 2).sum(0)),
}
"""


@needs("skfem")
def test_a_scikit_fem_solution(ask, sources, tmp_path):
    source = measured("finite_elements.py", ASSEMBLED, tmp_path)
    for time in sources("ball", 5):
        ask("f = Calculator(Input=s, AttributeType='Cell Data', Function='mag(flux)^2')")
        found = ask(f"result = summary(f, 0, {time})")
        assert found["cells"] == found["counted_cells"] == source["cells"]
        assert found["bounds"] == source["bounds"]
        integrals = [found["integrals"][name] for name in ("Volume", "T", "Result")]
        assert integrals == close([source[name] for name in ("Volume", "T", "squared_flux")])
        assert found["fields"]["time"] == close([0.05, 0.05])


# Each level's cells count where the next level has no box. A cell's phi is the mean of its corners.
SUMMED = """
amr.initialize(["amrex.verbose=0", "tiny_profiler.enabled=0"])
def add_up():
    result = dict.fromkeys(("boxes", "cells", "counted_cells", "phi", "rho"), 0)
    levels = list(hierarchy(STEPS - 1))
    for (geometry, fields), finer in zip(levels, [*levels[1:], None]):
        counts = np.ones(list(geometry.domain.size), bool)
        for box in finer[1]["rho"] if finer else ():
            ends = zip(box.validbox().small_end, box.validbox().big_end)
            counts[tuple(slice(low // 2, high // 2 + 1) for low, high in ends)] = False
        for name, field in fields.items():
            for box in field:
                values = field.array(box).to_xp()[1:-1, 1:-1, 1:-1, 0]
                for _ in range(3 * field.is_all_nodal):
                    values = np.moveaxis(values[1:] + values[:-1], 0, -1) / 2
                ends = zip(box.validbox().small_end, values.shape)
                own = counts[tuple(slice(low, low + size) for low, size in ends)]
                result[name] += values[own].sum() * np.prod(geometry.data().CellSize())
                result["counted_cells"] += int(own.sum()) * (name == "rho")
        result["boxes"] += fields["rho"].box_array().size
        result["cells"] += fields["rho"].box_array().numPts
    return result
result = add_up()
amr.finalize()
"""


@needs("amrex")
def test_three_levels_of_pyamrex_with_a_nodal_field(ask, sources, tmp_path):
    source = measured("amr_hierarchy.py", SUMMED, tmp_path)
    assert source["counted_cells"] == 3 * 32**3 - 2 * 16**3
    for time in sources("packet", 5):
        found = ask(f"result = summary(s, 0, {time})")
        assert (found["class"], found["bounds"]) == ("vtkOverlappingAMR", [0, 1] * 3)
        assert ask("result = s.GetDataInformation().DataInformation.GetNumberOfAMRLevels()") == 3
        counts = [found[name] for name in ("datasets", "cells", "counted_cells")]
        assert counts == [source[name] for name in ("boxes", "cells", "counted_cells")]
        assert ("phi" in found["point_data"], "rho" in found["cell_data"]) == (True, True)
        integrals = [found["integrals"][name] for name in ("Volume", "phi", "rho")]
        assert integrals == close([1, source["phi"], source["rho"]])


@needs("xarray")
def test_a_stretched_grid_of_latitude_longitude_and_pressure(ask, sources):
    """As in reanalyses, the latitudes are Gaussian and fall, and so do the pressures."""
    import xarray as xr

    axes = xr.Dataset(
        coords={
            "pressure": [1000.0, 925, 850, 700, 500, 300, 200, 100, 50, 10],
            "lat": -np.degrees(np.arcsin(np.polynomial.legendre.leggauss(24)[0])),
            "lon": 180 + 180 * np.sinh(np.linspace(-2, 2, 49)) / np.sinh(2),
        }
    )
    warmth = np.cos(np.radians(axes.lat)) ** 2 * (40 + 5 * np.sin(np.radians(axes.lon) + 1))
    air = xr.Dataset({"T": (axes.pressure / 1000) ** 0.19 * (250 + axes.lat / 9 + warmth)})
    with sources.daemon.writer("air") as writer, writer.step() as step:
        step.put(air)
    order = ("lon", "lat", "pressure")
    for time in sources("air", 1):
        found = ask(f"result = summary(s, 0, {time})")
        assert found["counted_cells"] == 9 * 23 * 48
        assert found["bounds"] == [float(end(air[name])) for name in order for end in (min, max)]
        assert found["integrals"]["T"] == close(float(air["T"].integrate(order)))


WARPX_FILES = """
import json, sys, numpy as np, openpmd_api as io
series = io.Series("diags/diag/openpmd.bp5", io.Access.read_linear)
for iteration in series.read_iterations():
    def load(component, *box):
        values = component.load_chunk(*box)
        series.flush()
        return values * component.unit_SI
    levels = []
    for ending in ("", "_lvl1")[: int(sys.argv[1]) + 1]:
        E, rho = iteration.meshes["E" + ending], iteration.meshes["rho" + ending]
        values = np.full((2, *rho.shape), np.nan)
        for chunk in rho.available_chunks():
            box = chunk.offset, chunk.extent
            own = tuple(slice(low, low + size) for low, size in zip(*box))
            values[(0, *own)] = load(rho, *box)
            values[(1, *own)] = sum(load(E[axis], *box) ** 2 for axis in "xyz")
        levels.append((values, np.prod(rho.grid_spacing)))
        if not ending:
            low = np.array(rho.grid_global_offset)
            bounds = np.stack([low, low + np.multiply(rho.shape, rho.grid_spacing)], 1)[::-1]
    for (coarse, _), (fine, _) in zip(levels, levels[1:]):
        coarse[:, np.isfinite(fine[0, ::2, ::2, ::2])] = np.nan
    electrons = iteration.particles["electrons"]
    places = [load(electrons["position"][a]) + load(electrons["positionOffset"][a]) for a in "xyz"]
    weights, momenta = load(electrons["weighting"]), load(electrons["momentum"]["z"])
    result = {
        "time": iteration.time,
        "cells": sum(int(np.isfinite(values[0]).sum()) for values, _ in levels),
        "bounds": bounds.ravel().tolist(),
        "integrals": sum(np.nansum(v, (1, 2, 3)) * volume for v, volume in levels).tolist(),
        "particles": len(places[0]),
        "particle_bounds": [end(along) for along in places for end in (min, max)],
        "moment": float(weights @ (places[2] * momenta)),
    }
print(json.dumps(result))
"""


@needs("openpmd_api")
@pytest.mark.parametrize("finest_level", [0, 1])
def test_warpx_through_the_adios2_engine(ask, sources, tmp_path, finest_level):
    """The source is the same run, written to BP files and read with openPMD-api."""
    plugin()
    warpx = [need_program("warpx.3d"), PROGRAMS / "warpx.inputs", "diag.openpmd_backend=bp5"]
    warpx.append(f"amr.max_level={finest_level}")
    must("gstage", "run", "--adios2", "diags/*", "--", *warpx, cwd=tmp_path, OMP_NUM_THREADS="1")
    assert not list(tmp_path.glob("diags/*/*.bp5"))
    must(*warpx, cwd=tmp_path, OMP_NUM_THREADS="1")
    source = json.loads(must(sys.executable, "-c", WARPX_FILES, finest_level, cwd=tmp_path))
    for time in sources(str(tmp_path / "diags/diag/openpmd"), 4):
        ask("f = Calculator(Input=s, AttributeType='Cell Data', Function='mag(E)^2')")
        grid, electrons = ask(f"result = summary(s, 0, {time}), summary(s, 1, {time})")
        assert (grid["class"] == "vtkOverlappingAMR") == bool(finest_level)
        assert (grid["counted_cells"], grid["bounds"]) == (source["cells"], close(source["bounds"]))
        energy = ask(f"result = integrals(f, {time})")["Result"]
        assert [grid["integrals"]["rho"], energy] == close(source["integrals"])
        assert grid["fields"]["time"] == close([source["time"]] * 2)
        assert electrons["points"] == source["particles"]
        assert electrons["bounds"] == close(source["particle_bounds"])
        ask("f = Calculator(Input=s[1], Function='weighting * coordsZ * momentum_Z')")
        assert ask(f"result = total(f, 'Result', {time})") == close(source["moment"])
