"""Large tensors pass between a client and the workers of its host, beside the controller."""

import contextlib
import mmap
import os
import resource
import secrets
import signal
import socket
import threading
from pathlib import Path

import numpy as np
import pytest

import devices
import raw_client as raw
from support import PATIENCE, raises, start_python, wait_until

MIB = 1 << 20
WINDOW_SIZE, WINDOW_PIECE, MAX_WINDOWS = 16 * MIB, 2 * MIB, 64  # from docs/protocol.md
READ_HEAD = 64 << 10


def counting(size, start=0):
    return np.arange(start, start + size // 4, dtype=np.int32)


def traffic(session):
    return np.array([worker["window_bytes"] for worker in session.status()["workers"]])


def windows_of(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("dref-window")


def assert_uses_windows(session, ranks):
    """A worker that is slow to answer is sent pieces the other way, so one try proves nothing."""
    array = counting(MIB)

    def bytes_shared():
        before = traffic(session)
        x = session.put(array)
        for rank in range(session.num_workers):
            np.testing.assert_array_equal(x.get(rank), array)
        return (traffic(session) - before).tolist()

    expected = [(2 * MIB - READ_HEAD) * (rank in ranks) for rank in range(len(traffic(session)))]
    wait_until(lambda: bytes_shared() == expected, f"ranks {ranks} alone to use their windows")


@pytest.fixture(autouse=True)
def shared_memory(monkeypatch):
    monkeypatch.setenv("DREF_NO_SHM", "0")


@pytest.fixture
def session(daemons):
    with contextlib.closing(daemons.start(2).connect()) as opened:
        assert_uses_windows(opened, [0, 1])
        yield opened


def test_every_layout_comes_back(session, rng):
    # Rows of an odd length, and more of them than a window or a cache holds.
    whole = rng.integers(256, size=(4099, 5003), dtype=np.uint8)
    np.testing.assert_array_equal(session.put(whole).get(1), whole)
    for axis in range(2):
        np.testing.assert_array_equal(session.put(whole, shard=axis).get(concat=axis), whole)

    exact = rng.integers(-127, 128, size=(2051, 512)).astype(np.float32)
    exact[:, ::32] = 127
    for dtype in ("bf16", "f64", "q8"):
        np.testing.assert_array_equal(session.put(exact, dtype=dtype).get(1), exact)


def test_threads_share_the_slots(session):
    def exchange(seed):
        for turn in range(4):
            array = counting(5 * MIB + 4 * seed, seed << 24 | turn)
            results.append(np.array_equal(session.put(array).get(turn % 2), array))

    results = []
    threads = [threading.Thread(target=exchange, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 16


def test_a_read_is_a_snapshot(session):
    array = counting(20 * MIB)
    x = session.put(array)
    before = x.get_async()
    x += 1
    np.testing.assert_array_equal(before.result(), array)
    np.testing.assert_array_equal(x.get(), array + 1)


def test_a_put_may_be_a_programs_constant(session):
    array = counting(3 * MIB)
    with session.record() as program:
        program.emit(session.put(array) + 1)
    np.testing.assert_array_equal(list(program.run()), [array + 1])


def test_a_put_does_not_wait_for_a_worker_that_is_behind(daemons, session):
    daemons.signal("w0", signal.SIGSTOP)
    array, registers = counting(256 << 10), []
    for _ in range(24):
        registers.append(session.put(array))
        array += 1

    daemons.signal("w0", signal.SIGCONT)
    for start, x in enumerate(registers):
        np.testing.assert_array_equal(x.get(0), counting(256 << 10, start))


def test_limits_claim_the_put(daemons):
    daemons.start_controller()
    daemons.start_worker("w0", "--memory-limit", "4M")
    daemons.start_worker("w1", "--session-memory-limit", "4M")
    with contextlib.closing(daemons.connect()) as session:
        assert_uses_windows(session, [0, 1])
        x = session.put(counting(20 * MIB))
        assert [x.error(rank).code for rank in range(2)] == ["out_of_memory", "limit_exceeded"]
        assert [worker["bytes"] for worker in session.status()["workers"]] == [0, 0]
        assert_uses_windows(session, [0, 1])


@pytest.mark.parametrize("refuser", ["client", "controller", "w1"])
def test_each_party_may_refuse(daemons, monkeypatch, refuser):
    daemons.start_controller(env={"DREF_NO_SHM": str(int(refuser == "controller"))})
    for name in ("w0", "w1"):
        daemons.start_worker(name, env={"DREF_NO_SHM": str(int(refuser == name))})
    monkeypatch.setenv("DREF_NO_SHM", str(int(refuser == "client")))

    with daemons.connect() as session:
        assert_uses_windows(session, [0] if refuser == "w1" else [])
        assert windows_of(daemons.processes["w1"].pid) == 0


@devices.needs_cpu
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a worker as another user")
def test_the_worker_may_be_another_users(daemons, monkeypatch):
    daemons.folder.chmod(0o770)
    monkeypatch.setattr(daemons, "_allow", daemons.folder)
    daemons.start_controller()
    as_nobody = ["setpriv", "--reuid", "65534", "--clear-groups", "--pdeathsig", "KILL"]
    daemons.start_worker("w0", under=as_nobody, env={"DREF_INTERPRET": "1"})

    assert Path(f"/proc/{daemons.processes['w0'].pid}").stat().st_uid == 65534
    with daemons.connect() as session:
        assert_uses_windows(session, [0])


def test_a_limit_on_the_size_of_files_only_keeps_memory_from_being_shared(daemons):
    def limit(name, size):
        resource.prlimit(daemons.processes[name].pid, resource.RLIMIT_FSIZE, (size, size))

    daemons.start(2)
    limit("w1", WINDOW_SIZE - 1)
    with daemons.connect() as session:
        assert_uses_windows(session, [0])

    limit("controller", 512 << 10)
    with daemons.connect() as session:
        assert [client["link"] for client in session.status()["clients"]] == ["ipc"]


def test_a_worker_has_only_so_many(daemons):
    daemons.start(1)
    array = counting(128 << 10)
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_WINDOWS + 1):
            session = stack.enter_context(daemons.connect())
            np.testing.assert_array_equal(session.put(array).get(), array)
        assert windows_of(daemons.processes["w0"].pid) == MAX_WINDOWS


# ---- Deaths ----


def test_a_worker_that_dies_in_mid_transfer_gets_a_new_window(daemons, session):
    x = session.put(counting(4 * MIB))
    session.sync()
    daemons.signal("w1", signal.SIGSTOP)
    y, unanswered = session.put(counting(4 * MIB)), x.get_async(1)
    daemons.kill("w1")

    for read in (unanswered.result, lambda: y.get(1), lambda: session.put(counting(MIB)).get(1)):
        with raises("worker_lost"):
            read()
    np.testing.assert_array_equal(y.get(0), counting(4 * MIB))

    daemons.start_worker("w1")
    assert_uses_windows(session, [0, 1])


def test_nothing_outlives_a_client(daemons):
    worker = daemons.start(1).processes["w0"].pid
    descriptors = len(os.listdir(f"/proc/{worker}/fd"))
    code = """
        import sys, numpy, dref
        session = dref.connect(sys.argv[1])
        while True:
            session.put(numpy.zeros(4 << 20)).get()
            print()
    """
    with start_python(code, daemons.url) as client:
        client.stdout.readline()
        assert windows_of(worker) == windows_of(client.pid) == 1
        client.kill()

    wait_until(lambda: windows_of(worker) == 0, "the window to go")
    assert len(os.listdir(f"/proc/{worker}/fd")) == descriptors
    with daemons.connect() as session:
        wait_until(lambda: session.status()["workers"][0]["bytes"] == 0, "the memory to go back")


# ---- A client without manners ----


def take_window(client):
    address = secrets.token_hex(8)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as offer:
        offer.settimeout(PATIENCE)
        offer.bind(f"\0dref-ring-{address}")
        offer.listen()
        client.push(raw.command(raw.WINDOW, [address, "nonce"], request=1))
        with offer.accept()[0] as worker:
            return open(socket.recv_fds(worker, 32, 1)[1][0], "r+b")


def test_spans_outside_the_window_harm_nothing(daemons):
    daemons.start(1)
    past_the_end = [[WINDOW_SIZE - 4, 8], [2**64 - 4, 8], [8, 2**64 - 4], [0, WINDOW_PIECE + 4]]
    header = [raw.TENSOR, [raw.F32, WINDOW_SIZE // 4]]

    def put(number, span, kind=header):
        reg = client.reg + number
        client.push(raw.command(raw.FILL, number, kind, 0, span, request=10 + number))
        client.push(raw.command(raw.COMMIT, number, outputs=[(reg, raw.FRESH)]))
        client.push(raw.frame(raw.KEEP, 20 + number, f"x{number}", reg))

    with contextlib.closing(raw.RawClient(daemons)) as client, daemons.connect() as session:
        put(1, [0, 8])  # before it has a window
        with take_window(client) as file, mmap.mmap(file.fileno(), WINDOW_SIZE) as window:
            with pytest.raises(PermissionError):
                file.truncate(0)

            array = np.arange(MIB // 4, dtype=np.float32)
            window[:MIB] = array.tobytes()
            for number, span in enumerate(past_the_end, 2):
                put(number, span)
            put(6, [0, MIB], [raw.TENSOR, [raw.F32, 1]])
            put(7, [0, MIB], [raw.TENSOR, [raw.F32, array.size]])
            client.push(raw.command(raw.READ, inputs=[(client.reg + 7, raw.BORROW)], request=30))
            client.push(raw.frame(raw.KEEP, 31, "last", client.reg))

            wait_until(lambda: "last" in session.names(), "the names")
            np.testing.assert_array_equal(session.open("x7").get(), array)
            assert all(session.open(f"x{number}").error() for number in range(1, 7))

            for span in [*past_the_end, [2 * MIB, MIB + 4], [MIB, MIB]]:
                client.push(raw.frame(raw.FETCH, 0, 30, 0, 0, 0, span))
            wait_until(lambda: window[MIB : 2 * MIB] == window[:MIB], "the one good fetch")
            assert not any(np.frombuffer(window[2 * MIB :], np.uint8).nonzero()[0])


# ---- The memory of results ----


LARGE_RESULTS = """
    import os, re, sys, time, dref, numpy as np

    def mapped():
        return int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

    array = np.arange(10 << 20, dtype=np.int32)
    with dref.connect(sys.argv[1]) as session:
        x = session.put(array)
        first, second = x.get(), x.get()
        first[:] = 0
        del first
        third = (x + 1).get()
        assert (second == array).all() and (third == array + 1).all()

        if not os.environ.get("DREF_SANITIZE"):  # their allocators hold on to what is freed
            before, deadline = mapped(), time.monotonic() + float(sys.argv[2])
            del second, third
            while mapped() > before - (70 << 20):
                assert time.monotonic() < deadline, "the results did not go back"
                time.sleep(0.01)
"""


def test_a_large_result_is_kept_for_the_next_and_then_given_back(daemons):
    """In a new process, since malloc would take the results from this one's idle heap."""
    with start_python(LARGE_RESULTS, daemons.start(1).url, PATIENCE) as client:
        assert client.wait() == 0
