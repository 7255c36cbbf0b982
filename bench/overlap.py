"""How much longer matrix products take with 64 MiB allreduces in flight.

The products last five times as long as the allreduces alone:  torchrun --nproc-per-node 2 overlap.py
"""

import os
import statistics
import time

import torch
import torch.distributed as dist

ALLREDUCES = 20


def main() -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl")
    data = torch.zeros(16 << 20, device="cuda")
    matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)

    def measure(allreduces: int, products: int) -> float:
        dist.all_reduce(data[:1])
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(allreduces):
            dist.all_reduce(data, async_op=True)
        for _ in range(products):
            torch.mm(matrix, matrix)
        torch.cuda.synchronize()
        dist.all_reduce(data[:1])
        torch.cuda.synchronize()
        return time.perf_counter() - start

    measure(1, 500)
    alone = measure(ALLREDUCES, 0)
    count = torch.tensor(round(5 * alone / measure(0, 100) * 100), device="cuda")
    dist.broadcast(count, 0)
    products = int(count.item())
    rounds = [(measure(0, products), measure(ALLREDUCES, products)) for _ in range(7)]
    without, both = (statistics.median(times) for times in zip(*rounds))
    if dist.get_rank() == 0:
        print(f"ms: allreduces {alone * 1e3:.1f}, products {without * 1e3:.1f}, both {both * 1e3:.1f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
