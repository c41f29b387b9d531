"""libdref survives the failure of each allocation in turn, its libraries' included."""

import contextlib
import os
import re
import subprocess

import pytest

from support import BUILD, FULL, SEED, Daemons, wait_until

SANITIZE = os.environ.get("DREF_SANITIZE", "")

# Each life of tests/allocations/lives.c, and the fewest allocations that it can be making.
LIVES = {
    "computing": 20,
    "failing": 20,
    "reading": 20,
    "naming": 30,
    "filing": 100,
    "describing": 50,
    "loading": 30,
    "hosting": 2,
    "tuning": 80,
    "explaining": 40,
}
FILES = {"x.npy", "x.safetensors", "x.index.json", "x-00001-of-00001.safetensors", "y.safetensors"}

# If nng 1.5.2 has no memory to poll a socket that it is dialling, it unlocks a mutex that it does
# not hold. That is one allocation in a life.
NNG_DIAL = re.compile(
    r"panic: pthread_mutex_unlock: Operation not permitted\n.*?^allocation \d+: Aborted\n",
    re.S | re.M,
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(Daemons(tmp_path_factory.getbasetemp())) as own:
        yield own.start(2)


@pytest.mark.skipif("thread" in SANITIZE, reason="TSan cannot share malloc with another")
@pytest.mark.parametrize("how", ["once", "for-good"])
@pytest.mark.parametrize("life", LIVES)
def test_each_allocation_may_fail(cluster, tmp_path, life, how):
    step = (1 if FULL else max(1, LIVES[life] // 3)) * (3 if SANITIZE else 1)
    first = 1 + (SEED + len(how)) % step
    result = subprocess.run(
        [BUILD / "programs/tests/allocations/starve", life, how, str(first), str(step)],
        env=os.environ | {"DREF_CONTROLLER": cluster.url},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )

    assert NNG_DIAL.sub("", result.stderr, count=1) == ""
    assert int(result.stdout) >= LIVES[life] // step
    assert set(os.listdir(tmp_path)) <= FILES
    wait_until(
        lambda: all(worker["bytes"] == 0 for worker in cluster.status()["workers"]),
        "the workers to hold nothing",
    )
