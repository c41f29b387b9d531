"""The processor time that a cluster takes, with a client connected, once its work is done."""

import os
import time

import numpy as np

import dref
from measure import Row, cpu_seconds

SECONDS = 5


def rows():
    with dref.local(2, "cpu", threads=2) as s:
        # Thread pools and links between workers must have been in use, and so have to go to sleep.
        x = s.put(np.ones((512, 512), np.float32))
        assert (s.allreduce(x @ x).get() == 1024).all()

        status = s.status()
        pids = [os.getpid(), status["pid"], *(worker["pid"] for worker in status["workers"])]
        before = sum(map(cpu_seconds, pids))
        time.sleep(SECONDS)
        percent = 100 * (sum(map(cpu_seconds, pids)) - before) / SECONDS

    work = "idle controller, 2 workers and client"
    yield Row(work, "% of a core", percent, 1.0, "the limit", 1.0, lower_is_better=True)
