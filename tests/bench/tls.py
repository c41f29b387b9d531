"""What TLS costs beside plain TCP, over loopback, with the workers kept off shared memory."""

import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import dref
from measure import Row, interleave

SCHEMES = ["tcp", "tls+tcp"]
ROUNDS = 5
TRIPS = 200
LARGE = 16 << 20  # bytes


def start_daemon(stack, *command, until):
    """Returns the match of `until` in its log."""
    env = os.environ | {"DREF_NO_SHM": "1", "DREF_LOG": "info"}
    process = stack.enter_context(
        subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
    )
    stack.callback(process.terminate)
    log = ""
    while not (match := re.search(until, log)):
        log += (line := process.stderr.readline())
        if not line:
            raise RuntimeError(f"{command[0]} did not start: {log}")
    return match


def start_cluster(stack, scheme, keys, workers=2):
    """Returns a function that opens a session on all the workers."""
    listen = ["--listen", f"{scheme}://127.0.0.1:0", "--key-file", keys / "controller.key"]
    url = start_daemon(stack, "dref-controller", *listen, until=r"listening on (\S+)")[1]
    for _ in range(workers):
        join = ["--controller", url, "--key-file", keys / "worker.key", "--threads", "1"]
        start_daemon(stack, "dref-worker", *join, until="in service")
    return lambda: dref.connect(url, key_file=keys / "client.key")


def work_of(connect, s):
    small, large = s.put(np.ones(1, np.float32)), s.put(np.ones(LARGE // 4, np.float32))
    assert (s.allreduce(large).get() == 2).all()

    def allreduce(x, count):
        for _ in range(count):
            s.allreduce(x)
        s.sync()

    return {
        "connect": lambda: connect().close(),
        "read": lambda: [small.get() for _ in range(TRIPS)],
        "small allreduce": lambda: allreduce(small, TRIPS),
        "large read": large.get,
        "large allreduce": lambda: allreduce(large, 1),
    }


def rows():
    with contextlib.ExitStack() as stack:
        keys = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run(["dref", "keygen", keys], check=True, stdout=subprocess.DEVNULL)
        work = {}
        for scheme in SCHEMES:
            connect = start_cluster(stack, scheme, keys)
            work[scheme] = work_of(connect, stack.enter_context(connect()))

        for name, title, unit, scale in [
            ("connect", "connect and close", "ms", 1e3),
            ("read", "read 4 bytes", "us", 1e6 / TRIPS),
            ("small allreduce", "allreduce 4 bytes on 2 workers", "us", 1e6 / TRIPS),
            ("large read", "read 16 MiB", "ms", 1e3),
            ("large allreduce", "allreduce 16 MiB on 2 workers", "ms", 1e3),
        ]:
            best = interleave({scheme: work[scheme][name] for scheme in SCHEMES}, ROUNDS)
            tls, tcp = best["tls+tcp"] * scale, best["tcp"] * scale
            yield Row(f"{title}, over TLS", unit, tls, tcp, "plain TCP", None)
