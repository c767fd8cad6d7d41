"""Variables among the arrays of NumPy and xarray."""

# ruff: noqa: F811

import numpy as np
from commands import needs, step_of  # noqa: F401

XARRAY = needs("xarray")


def test_numpys_functions_take_a_variable(step_of):
    values = np.arange(6.0).reshape(2, 3)
    u = step_of({"u": values})["u"]
    assert (np.shape(u), np.ndim(u), np.size(u)) == ((2, 3), 2, 6)
    assert step_of.reader.traffic.data_bytes < 1000
    for function in (np.max, np.min, np.amax, np.nanmin, np.ptp, np.mean, np.std, np.sum, np.sqrt):
        assert np.array_equal(function(u), function(values))
    assert np.max(u, axis=1).tolist() == np.max(a=u, axis=1).tolist() == [2, 5]
    assert np.array_equal(np.concatenate([u, values]), np.tile(values, (2, 1)))


@XARRAY
def test_arrays_without_dims_combine_as_in_numpy(step_of):
    shapes = {"a": (20, 30), "b": (20, 30), "c": (4, 20, 30), "line": (30,), "square": (30, 30)}
    rng = np.random.default_rng(0)
    arrays = {name: rng.random(shape) for name, shape in shapes.items()}
    step = step_of(arrays)
    dataset = step.to_xarray()
    for one, other in (("a", "b"), ("c", "a"), ("a", "line"), ("square", "line")):
        expected = arrays[one] * arrays[other]
        assert np.array_equal(dataset[one] * dataset[other], expected)
        assert np.array_equal(step[one].to_xarray() * step[other].to_xarray(), expected)
    particles = step_of({"place": np.ones((7, 3)), "mass": np.ones(7)}, joined=True).to_xarray()
    assert (particles.place * particles.mass).shape == (7, 3)


@XARRAY
def test_staggered_grids_are_not_merged(step_of):
    arrays = {"p": np.ones((2, 3)), "u": np.ones((2, 3)), "v": np.ones((3, 3))}
    attributes = {(None, "dims"): ["y", "x"], (None, "spacing"): 1, ("u", "origin"): [0, 0.5]}
    dataset = step_of(arrays, attributes).to_xarray()
    assert [dataset[name].dims for name in arrays] == [("y", "x"), ("y", "x_1"), ("y_1", "x")]
    assert dataset.x_1.values.tolist() == [0.5, 1.5, 2.5]
