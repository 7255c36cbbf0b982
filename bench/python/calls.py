#!/usr/bin/env python3
"""The benchmarks of mpi4py. It speaks the harness's protocol, and times through the harness's sampler."""

import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

HERE = Path(__file__).parent
LARGEST = 1 << 20
WINDOW = 48

# A name's step, smallest size, largest size and title.
CASES = {
    "send": (1, 1, LARGEST, "Send of a buffer, round trip"),
    "pickle": (1, 1, LARGEST, "send of an object, round trip"),
    "exchange": (1, 1, LARGEST, "Isend and Irecv"),
    "rate": (1, 16, 16, "48 messages each way"),
    "allreduce": (8, 8, LARGEST, "Allreduce"),
    "allgather": (1, 1, 1 << 14, "allgather of an object"),
    "barrier": (1, 0, 0, "Barrier"),
}


def serve(milliseconds: float) -> None:
    os.environ["MPI4PY_MPIABI"] = HERE.name
    from mpi4py import MPI

    sampler = ctypes.CDLL(str(HERE / "sampler.so"))
    sampler.next_order.restype = ctypes.c_char_p
    sampler.open_sampler(ctypes.c_double(milliseconds))
    world = MPI.COMM_WORLD
    rank, ranks = world.rank, world.size
    following, previous = (rank + 1) % ranks, (rank - 1) % ranks
    partner = rank ^ 1 if rank ^ 1 < ranks else rank
    name, size, stamp = "", "0", 0

    def message(source: int, size: int) -> bytes:
        return bytes([(stamp + source) % 100 + 1]) * size

    def prepare(name: str, size: int) -> tuple[Callable[[], object], Callable[[], bool]]:
        """Writes the buffers, and returns the call and the check of what it last delivered."""
        blocks = WINDOW if name == "rate" else 1
        out, into = bytearray(message(rank, blocks * size)), bytearray(blocks * size)
        parts = [[memoryview(data)[i * size : (i + 1) * size] for i in range(blocks)] for data in (out, into)]
        received: list[object] = [None]

        def send() -> None:
            if rank < partner:
                world.Send(out, partner)
            world.Recv(into, partner)
            if rank > partner:
                world.Send(out, partner)

        def pickle() -> None:
            if rank < partner:
                world.send(out, partner)
            received[0] = world.recv(source=partner)
            if rank > partner:
                world.send(out, partner)

        def exchange() -> None:
            receives = [world.Irecv(part, previous) for part in parts[1]]
            MPI.Request.Waitall(receives + [world.Isend(part, following) for part in parts[0]])

        def allgather() -> None:
            received[0] = world.allgather(out)

        if name in ("send", "pickle") and partner == rank:
            return (lambda: None), (lambda: True)
        terms, sums = [out, MPI.INT64_T], [into, MPI.INT64_T]
        word = sum(int.from_bytes(message(source, 8), sys.byteorder) for source in range(ranks)) % 2**64
        calls: dict[str, tuple[Callable[[], object], Callable[[], bool]]] = {
            "send": (send, lambda: into == message(partner, size)),
            "pickle": (pickle, lambda: received[0] == message(partner, size)),
            "exchange": (exchange, lambda: into == message(previous, blocks * size)),
            "allreduce": (
                lambda: world.Allreduce(terms, sums),
                lambda: into == word.to_bytes(8, sys.byteorder) * (size // 8),
            ),
            "allgather": (allgather, lambda: received[0] == [message(it, size) for it in range(ranks)]),
            "barrier": (world.Barrier, lambda: True),
        }
        return calls["exchange" if name == "rate" else name]

    def sample(repeats: int) -> float:
        """Python would take longer to write and check than to call, so it does both once a sample."""
        nonlocal stamp
        stamp += 1
        call, is_right = prepare(name.removeprefix("mpi4py-"), int(size))
        sampler.align_ranks()
        start = perf_counter()
        for _ in range(repeats):
            call()
        took = ctypes.c_double(perf_counter() - start)
        if not is_right():
            sampler.fail(b"wrong data arrived")
        sampler.keep_largest(ctypes.byref(took), 1)
        return 1e6 * took.value / repeats

    callback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int)(sample)
    while order := sampler.next_order():
        name, size = order.decode().split()
        sampler.measure(name.encode(), ctypes.c_long(int(size)), callback, 1024)


def main() -> None:
    job, memory, amount = sys.argv[1:]
    if job != "list":
        serve(float(amount))
    elif memory == "malloc":
        for name, (step, smallest, largest, title) in CASES.items():
            print(f"case mpi4py-{name} mpi4py plain {step} {smallest} {largest} 0 µs mpi4py's {title}")


if __name__ == "__main__":
    main()
