"""Tiny calls, pipelined to two workers: dref from C, beside torch.distributed.rpc.

On both sides one call adds 1 to a tensor of one element on each of the two workers.
"""

import contextlib
import multiprocessing
import os
import subprocess
import tempfile
import time
import warnings

import torch
from torch.distributed import rpc

import dref
from measure import PROGRAMS, Row, best_of

WORKERS = 2
OUR_CALLS = 500_000
PEER_CALLS = 2_000
ROUNDS = 5


def join_group(rank, store):
    # A file for the rendezvous and loopback for the rest: RPC runs whatever anyone sends it.
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.filterwarnings("ignore", "torch.distributed.rpc is deprecated")
    torch.set_num_threads(1)
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{store}")
    rpc.init_rpc(f"rank{rank}", rank=rank, world_size=WORKERS + 1, rpc_backend_options=options)


def serve(rank, store):
    join_group(rank, store)
    rpc.shutdown()


@contextlib.contextmanager
def peer_workers():
    with tempfile.TemporaryDirectory() as folder:
        store, ranks = f"{folder}/store", range(1, WORKERS + 1)
        spawn = multiprocessing.get_context("spawn")
        servers = [spawn.Process(target=serve, args=(rank, store), daemon=True) for rank in ranks]
        for server in servers:
            server.start()

        join_group(0, store)
        try:
            yield [rpc.get_worker_info(f"rank{rank}") for rank in ranks]
        finally:
            rpc.shutdown()
            for server in servers:
                server.join()


def time_peer(workers):
    """torch.add is a built-in operator, so the servers run it without Python or pickle."""
    inputs = torch.arange(PEER_CALLS, dtype=torch.float32).split(1)
    inputs = [x.clone() for x in inputs]  # a view would send all of its storage

    start = time.perf_counter()
    calls = [rpc.rpc_async(worker, torch.add, (x, 1.0)) for x in inputs for worker in workers]
    results = torch.futures.wait_all(calls)
    seconds = time.perf_counter() - start

    assert [result.item() for result in results[-WORKERS:]] == [PEER_CALLS] * WORKERS
    return seconds


def time_ours(url):
    command = [PROGRAMS / "calls", str(OUR_CALLS)]
    output = subprocess.check_output(command, env=os.environ | {"DREF_CONTROLLER": url})
    seconds, *results = map(float, output.split())

    assert results == [OUR_CALLS] * WORKERS
    return seconds


def rows():
    with dref.local(WORKERS, "cpu", threads=1) as s, peer_workers() as workers:
        best = best_of(
            {"ours": lambda: time_ours(s.url), "peer": lambda: time_peer(workers)}, ROUNDS
        )

    ours, peer = OUR_CALLS / best["ours"], PEER_CALLS / best["peer"]
    yield Row(
        "tiny calls to 2 workers, from C", "calls/s", ours, peer, "torch.distributed.rpc", 100
    )
