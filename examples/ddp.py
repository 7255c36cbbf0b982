"""Trains with DistributedDataParallel, checks the result against one process, and times a step.

It is plain PyTorch:  torchrun --standalone --nproc-per-node 2 ddp.py nccl gloo
"""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

WIDTH, LAYERS, BATCH, STEPS = 2048, 6, 256, 20


def train(group: dist.ProcessGroup | None) -> tuple[torch.Tensor, float]:
    """Returns how far each weight moved, and a step's median time. Ranks divide each batch."""
    torch.manual_seed(0)
    layers = [(nn.Linear(WIDTH, WIDTH, device="cuda"), nn.Tanh()) for _ in range(LAYERS)]
    model: nn.Module = nn.Sequential(*(part for layer in layers for part in layer))
    start = nn.utils.parameters_to_vector(model.parameters()).detach()
    batches = torch.randn(STEPS, 2, BATCH, WIDTH, device="cuda")
    if group is not None:
        model = nn.parallel.DistributedDataParallel(model, process_group=group)
        batches = batches.chunk(group.size(), dim=2)[group.rank()]
    optimiser = torch.optim.SGD(model.parameters(), lr=10.0)
    times = []
    for inputs, targets in batches:
        before = time.perf_counter()
        optimiser.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimiser.step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - before)
    end = nn.utils.parameters_to_vector(model.parameters()).detach()
    return end - start, statistics.median(times)


def main(backends: list[str]) -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group(backends[0])
    expected, _ = train(None)
    for index, backend in enumerate(backends):
        moved, step = train(dist.new_group(backend=backend) if index else dist.group.WORLD)
        error = ((moved - expected).norm() / expected.norm()).item()
        if dist.get_rank() == 0:
            print(f"{backend}, {dist.get_world_size()} ranks: {step * 1e3:.2f} ms a step, off by {error:.1e}")
        if not error < 1e-4:
            sys.exit(f"{backend} does not match one process")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1:] or ["nccl"])
