"""Open MPI and Gloo, as contestants in an allreduce. Their processes sleep between turns."""

import contextlib
import functools
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from measure import BUILD, Missing

PERIOD = 251

# Takes a number of f32 elements and of repeats. Gives the seconds of one, and the result's digest.
Contestant = Callable[[int, int], tuple[float, float]]

# Open MPI's own choice is not always its best, so it also enters with others.
ALGORITHMS = {"default": 0, "recursive doubling": 3, "ring": 4, "halving": 6}


@functools.lru_cache(2)
def input_of(rank: int, count: int) -> np.ndarray:
    return (np.arange(count, dtype=np.int32) % PERIOD * (rank + 1)).astype(np.float32)


@functools.lru_cache(1)
def weights_of(count: int) -> np.ndarray:
    return input_of(0, count).astype(np.float64) + 1


def digest(result: np.ndarray) -> float:
    """Exact for whole numbers, and tells where they are."""
    return float(np.einsum("i,i", result, weights_of(result.size)))  # with no BLAS threads


def build_mpi_program() -> Path:
    if not shutil.which("mpicc"):
        raise Missing("Open MPI is not installed")
    program = BUILD / "bench-mpi-allreduce"
    source = Path(__file__).parent / "mpi/allreduce.c"
    subprocess.run(["mpicc", "-O2", "-D_GNU_SOURCE", source, "-o", program], check=True)
    return program


@contextlib.contextmanager
def open_mpi(program: Path, ranks: int, transport: str, algorithm: str) -> Iterator[Contestant]:
    """`transport` is "vader", its shared memory, or "tcp"."""
    has_cores = ranks <= len(os.sched_getaffinity(0))
    settings = {
        "pml": "ob1",
        "btl": f"self,{transport}",
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
        "btl_vader_eager_limit": 8192,  # so that 4 KiB and a header go without a rendezvous
        "coll_tuned_use_dynamic_rules": int(algorithm != "default"),
        "coll_tuned_allreduce_algorithm": ALGORITHMS[algorithm],
        "mpi_yield_when_idle": int(not has_cores),
    }
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
    command += ["--bind-to", "core" if has_cores else "none"]
    env = os.environ | {f"OMPI_MCA_{name}": str(value) for name, value in settings.items()}

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        fifos = [f"{folder}/{rank}" for rank in range(ranks)]
        for fifo in fifos:
            os.mkfifo(fifo)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        job = stack.enter_context(subprocess.Popen([*command, program, folder], env=env, **pipes))

        # Opened for reading too, a FIFO does not wait for a rank that may never come.
        orders = [stack.enter_context(open(fifo, "r+b", buffering=0)) for fifo in fifos]

        def turn(count: int, repeats: int) -> tuple[float, float]:
            for rank in orders:
                rank.write(b"%d %d\n" % (count, repeats))
            seconds, result = job.stdout.readline().split()
            return float(seconds), float(result)

        turn(1, 1)
        yield turn


def serve_gloo(rank: int, store: str, orders) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    while True:
        count, repeats = orders.recv()
        tensor = torch.from_numpy(input_of(rank, count).copy())
        dist.all_reduce(tensor)
        result = digest(tensor.numpy())

        # It works in place, so the sum is checked above, and then kept from growing.
        tensor.zero_()
        dist.barrier()
        start = time.perf_counter()
        for _ in range(repeats):
            dist.all_reduce(tensor)
        orders.send(((time.perf_counter() - start) / repeats, result))


@contextlib.contextmanager
def gloo() -> Iterator[Contestant]:
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(tempfile.TemporaryDirectory()) + "/store"
        ranks = []
        for rank in range(2):
            near, far = context.Pipe()
            process = context.Process(target=serve_gloo, args=(rank, store, far))
            process.start()
            far.close()
            stack.callback(process.join)
            stack.callback(process.kill)
            ranks.append(near)

        def turn(count: int, repeats: int) -> tuple[float, float]:
            for rank in ranks:
                rank.send((count, repeats))
            return max(rank.recv() for rank in ranks)

        yield turn
