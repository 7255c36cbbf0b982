"""Finds a matrix's largest eigenvalue by power iteration. Each rank multiplies by its own rows.

pip install mpi4py numpy && mpiexec -n 4 python power.py
"""

import sys

import numpy as np
from mpi4py import MPI

ROWS_A_RANK, STEPS = 50, 30


def main() -> None:
    world = MPI.COMM_WORLD
    order = ROWS_A_RANK * world.size
    own = np.arange(ROWS_A_RANK) + ROWS_A_RANK * world.rank
    rows = np.minimum.outer(own, np.arange(order)) + 1.0

    vector, value = np.ones(order), 1.0
    for _ in range(STEPS):
        world.Allgather(rows @ vector / value, vector)
        value = float(np.linalg.norm(vector))

    exact = 1 / (2 * np.sin(np.pi / (4 * order + 2))) ** 2
    if not np.isclose(value, exact, rtol=1e-10):
        sys.exit(f"{value} is not {exact}")
    if world.rank == 0:
        print(f"{value:.4f} agrees with the exact solution")


if __name__ == "__main__":
    main()
