"""Reading exported VTKHDF files with h5py, as the format's specification describes them."""

import json
from pathlib import Path

import numpy as np
from gstage._meshes import Dataset, Partition
from gstage._meshes.model import box_partition


def listed(series):
    """The files of a series, and their times."""
    entries = json.loads(Path(series).read_text())["files"]
    return {Path(series).with_name(entry["name"]): entry["time"] for entry in entries}


def field_data(path):
    import h5py

    with h5py.File(path) as file:
        return {
            name: (data.asstr("utf-8") if data.dtype == object else data)[...].tolist()
            for name, data in file["VTKHDF/FieldData"].items()
        }


def _with_arrays(group, datasets):
    for kind, place in (("PointData", "point"), ("CellData", "cell")):
        counts = [getattr(dataset.partition, f"{place}_count") for dataset in datasets]
        for name, data in group.get(kind, {}).items():
            rows = data[...].reshape(sum(counts), -1 if sum(counts) else 1)
            for dataset, own in zip(datasets, np.split(rows, np.cumsum(counts)), strict=False):
                if name == "vtkGhostType":
                    setattr(dataset, f"{place}_ghosts", own[:, 0])
                else:
                    getattr(dataset, f"{place}_data")[name] = own
    return datasets


def _level(root, group):
    spacing, found = group.attrs["Spacing"], []
    for first, last in group["AMRBox"][...].reshape(-1, 3, 2).transpose(0, 2, 1):
        box = box_partition(0, tuple(first), tuple(last - first + 2))
        found.append(Dataset(box, root.attrs["Origin"] + first * spacing, spacing))
    return _with_arrays(group, found)


def datasets_of(path):
    """Returns the file's type, and its parts."""
    import h5py

    with h5py.File(path) as file:
        root = file["VTKHDF"]
        kind = root.attrs["Type"].decode()
        if kind == "OverlappingAMR":
            return kind, [box for level in root.values() for box in _level(root, level)]
        if kind == "ImageData":
            box = box_partition(0, (0, 0, 0), tuple(root.attrs["WholeExtent"][1::2] + 1))
            whole = Dataset(box, root.attrs["Origin"], root.attrs["Spacing"])
        else:
            counts = [root[f"NumberOf{what}"][0] for what in ("Points", "Cells", "ConnectivityIds")]
            names = ("Points", "Types", "Connectivity", "Offsets")
            arrays = {name.lower(): root[name][...] for name in names}
            assert [len(array) for array in arrays.values()] == [*counts, counts[1] + 1]
            whole = Dataset(Partition(0, *counts[:2]), **arrays)
        return kind, _with_arrays(root, [whole])
