"""How much longer matrix products take with 64 MiB allreduces in flight.

The products last five times as long as the allreduces alone. It uses NCCL, or with `mpi`, MPI_Iallreduce:

    torchrun --nproc-per-node 2 overlap.py
    mpiexec -n 2 python3 overlap.py mpi
"""

import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

ALLREDUCES = 20

Allreduce = Callable[[torch.Tensor], object]


def start_nccl() -> tuple[int, Allreduce]:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl")
    return dist.get_rank(), lambda data: dist.all_reduce(data, async_op=True)


def start_mpi() -> tuple[int, Allreduce]:
    torch.cuda.init()
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    torch.cuda.set_device(world.rank % torch.cuda.device_count())
    return world.rank, lambda data: world.Iallreduce(MPI.IN_PLACE, data).Wait()


def main(uses_mpi: bool) -> None:
    rank, allreduce = start_mpi() if uses_mpi else start_nccl()
    data = torch.zeros(16 << 20, device="cuda")
    matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    # NCCL's operations follow the current stream's, so the products have one of their own.
    computing = torch.cuda.Stream()

    def total(value: float) -> float:
        """The sum over all ranks, once they have finished their work."""
        held = torch.tensor([value], device="cuda")
        torch.cuda.synchronize()
        allreduce(held)
        torch.cuda.synchronize()
        return held.item()

    def measure(allreduces: int, products: int) -> float:
        ranks = total(1)
        start = time.perf_counter()
        with torch.cuda.stream(computing):
            for _ in range(products):
                torch.mm(matrix, matrix)
        for _ in range(allreduces):
            allreduce(data)
        total(0)
        return total(time.perf_counter() - start) / ranks

    measure(ALLREDUCES, 200)
    alone = statistics.median(measure(ALLREDUCES, 0) for _ in range(3))
    products = round(5 * alone / measure(0, 100) * 100)
    rounds = [(measure(0, products), measure(ALLREDUCES, products)) for _ in range(9)]
    without, both = (statistics.median(times) for times in zip(*rounds))
    if rank == 0:
        name = "gpu" if uses_mpi else "nccl"
        for case, seconds in [("alone", alone), ("floor", without), ("both", both)]:
            print(f"result {name}-overlap-{case} {data.nbytes} any {seconds * 1e6:.0f}")
        print(f"the products took {both / without - 1:.1%} longer", flush=True)
    if not uses_mpi:
        dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1:] == ["mpi"])
