"""Scenario 9, and a large cluster. They need 16 GiB of memory and 5 GiB of disk: make test-slow."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import devices
import support
from cli import Cli
from scenarios import (
    MEBIBYTE,
    X,
    assert_working,
    descriptors,
    either_transport,
    figures,
    resident,
    start,
)
from support import raises, wait_until

pytestmark = [either_transport, pytest.mark.slow, pytest.mark.timeout(1800)]

SIZE = (4 << 30) + 12_345
MANY = 64


@pytest.fixture
def files(tmp_path, rng):
    """A sparse input with noise every 16 MiB and around 2 and 4 GiB, and a path for the output."""
    source, result = tmp_path / "in.npy", tmp_path / "out.npy"
    tensor = np.lib.format.open_memmap(source, "w+", np.uint8, (SIZE,))
    for middle in [*range(16 * MEBIBYTE, SIZE, 16 * MEBIBYTE), 1000, SIZE - 1000]:
        tensor[middle - 1000 : middle + 1000] = rng.integers(1, 256, 2000)
    del tensor

    yield source, result
    source.unlink()
    result.unlink(missing_ok=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("fake", marks=devices.needs_fakes)])
def test_scenario_9_over_4_gib_pass_a_small_controller(daemons, files, device, monkeypatch):
    monkeypatch.setattr(support, "PATIENCE", 600)
    source, result = files
    daemons.start(2, "--memory-limit", "5G", device=device, env={"DREF_FAKE_MEMORY": str(6 << 30)})
    cli = Cli(source.parent, DREF_CONTROLLER=daemons.url)

    cli("put", "x", source, "--worker", 0)
    cli("send", "x", "--pair", "0,1", "-o", "y")
    cli("free", "x")
    cli("get", "y", "--worker", 1, "-o", result)

    assert resident(daemons.processes["controller"].pid, "VmHWM") < 64 * MEBIBYTE
    sent, received = (np.load(path, mmap_mode="r") for path in files)
    assert (received.shape, received.dtype) == (sent.shape, sent.dtype)
    for first in range(0, SIZE, 64 * MEBIBYTE):
        part = slice(first, first + 64 * MEBIBYTE)
        assert np.array_equal(sent[part], received[part]), f"from byte {first}"


def test_64_workers_and_64_sessions(daemons):
    start(daemons, MANY)
    names = [f"w{rank}" for rank in range(MANY)]

    def work(index, session):
        """Even sessions have all workers, and odd ones four neighbours."""
        assert_working(session)
        ranks = np.arange(session.num_workers, dtype=np.int32)
        gathered = session.allgather(session.put(ranks + index, shard=0)).keep(f"s{index}")
        np.testing.assert_array_equal(gathered.get(session.num_workers - 1), ranks + index)
        return session.put(X)

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(MANY) as threads:
        teams = [(names + names)[index:][:4] if index % 2 else names for index in range(MANY)]
        sessions = [
            stack.enter_context(contextlib.closing(daemons.connect(workers=team))) for team in teams
        ]
        held = list(threads.map(work, range(MANY), sessions))
        assert (sessions[0].status()["sessions"], len(sessions[0].names())) == (MANY, MANY)
        for process in daemons.processes.values():
            assert descriptors(process.pid) < 1024, "the usual limit"

        daemons.kill("w7")
        for team, session, x in zip(teams, sessions, held, strict=True):
            total = session.allreduce(x)
            if "w7" in team:
                with raises("worker_lost", "'w7'"):
                    total.get()
            else:
                np.testing.assert_array_equal(total.get(), 4 * X)

        daemons.start_worker("w7")
        list(threads.map(work, range(MANY), sessions))

    daemons.kill("controller")
    daemons.start_controller("--heartbeat-limit", 600)
    daemons.wait_for(*names)
    with daemons.connect() as session:
        np.testing.assert_array_equal(session.open("s62").get(7), np.arange(MANY) + 62)
        for name in session.names():
            session.forget(name)
    wait_until(lambda: figures(daemons, "registers") == [0] * MANY, "all registers to go")
