"""Clusters that mix this build with an earlier release's: DREF_TEST_RELEASE names its folder."""

import itertools
import os
from pathlib import Path

import pytest

import support

RELEASE = os.environ.get("DREF_TEST_RELEASE")
MIXES = list(itertools.product(["new", "old"], repeat=3))[1:]

CLIENT = """
    import sys
    import numpy as np
    import dref

    x = np.arange(1 << 20, dtype=np.float32)
    with dref.connect(sys.argv[1]) as s:
        total = s.put(x)
        for _ in range(100):
            total = total + 1
        assert (s.allreduce(total).get(1) == 2 * (x + 100)).all()
        assert (total + s.put(x[:3])).error().code == "invalid_argument"
        print(*(worker.get("link") for worker in s.status()["workers"]))
"""


@pytest.mark.skipif(not RELEASE, reason="DREF_TEST_RELEASE names no build of an earlier release")
@pytest.mark.parametrize(("client", "controller", "worker"), MIXES)
def test_releases_work_together(daemons, monkeypatch, client, controller, worker):
    builds = {"new": support.BUILD, "old": Path(RELEASE).resolve()}
    monkeypatch.setenv("DREF_NO_SHM", "0")
    with monkeypatch.context() as patch:
        patch.setattr(support, "BUILD", builds[controller])
        daemons.start_controller()
        patch.setattr(support, "BUILD", builds[worker])
        daemons.start_worker("w0")
    daemons.start_worker("w1")

    path = {"PYTHONPATH": str(builds[client] / "python")}
    with support.start_python(CLIENT, daemons.url, env=path) as process:
        links = process.stdout.read().split()
    assert process.returncode == 0
    assert controller == "old" or links[1] == "shm"
