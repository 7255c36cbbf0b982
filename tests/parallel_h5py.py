"""Writes an HDF5 file from all ranks, and reads it back with MPI and without."""

import h5py  # type: ignore
import numpy as np  # type: ignore
from mpi4py import MPI  # type: ignore

world = MPI.COMM_WORLD
whole = np.arange(600 * 480, dtype="f8").reshape(600, 480)
columns = np.s_[:, world.rank :: world.size]
rows = np.s_[world.rank :: world.size]

with h5py.File("test.h5", "w", driver="mpio", comm=world) as file:
    for name, chunks in [("contiguous", None), ("chunked", (64, 50))]:
        data = file.create_dataset(name, whole.shape, "f8", chunks=chunks)
        with data.collective:
            data[columns] = whole[columns]
    file.atomic = True
    file.create_dataset("independent", whole.shape, "f8")[rows] = whole[rows]

with h5py.File("test.h5", "r", driver="mpio", comm=world) as file:
    for data in file.values():
        with data.collective:
            assert np.array_equal(data[rows], whole[rows]), data.name

if world.rank == 0:
    with h5py.File("test.h5", "r") as file:
        assert len(file) == 3
        for data in file.values():
            assert np.array_equal(data[:], whole), data.name
    print(f"passed on {world.size} ranks of {MPI.Get_library_version().split()[0]}")
