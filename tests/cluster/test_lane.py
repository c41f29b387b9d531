"""Links to the controller that move to shared memory, and far ends that misbehave there."""

import contextlib
import mmap
import os
import re
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dref
import network
import raw_lane
from cli import Cli
from raw_client import FREE, SYNC, command, frame
from raw_lane import ANSWER, CALL, CAPACITY, HEAD, PING, READ, REFUSED, SIZE, WISHES, WRITTEN
from scenarios import X, assert_working, descriptors, figures, join, start, stopped
from support import BUILD, PATIENCE, raises, wait_until

NO_SHM = network.NO_SHM


@pytest.fixture(autouse=True)
def allow_shared_memory(monkeypatch):
    monkeypatch.setenv("DREF_NO_SHM", "0")


def links(session):
    """Of the one client, and then of each worker."""
    status = session.status()
    return [end["link"] for end in status["clients"] + status["workers"]]


def rings(pid):
    maps = Path(f"/proc/{pid}/maps").read_text()
    return set(re.findall(r"(\d+) +/memfd:dref-ring", maps))


# ---- Who moves ----


def test_each_link_moves_unless_one_of_its_ends_refuses(daemons, monkeypatch, tmp_path):
    start(daemons, 2).start_worker("w2", env=NO_SHM)
    with join(daemons) as session:
        assert links(session) == ["shm", "shm", "shm", "ipc"]
        assert session.status()["clients"][0]["pid"] == os.getpid()
        assert figures(session, "peer_links") == [{}] * 3
        assert_working(session)
        assert figures(session, "peer_links") == [
            {"w1": "shm", "w2": "ipc"},
            {"w0": "shm", "w2": "ipc"},
            {"w0": "ipc", "w1": "ipc"},
        ]

        text = Cli(tmp_path, DREF_CONTROLLER=daemons.url, **NO_SHM)("status")
        assert re.search(
            r"\nworker w1 +shm +w0 shm, w2 ipc\nworker w2 +ipc +w0 ipc, w1 ipc\n", text
        )
        assert dict(re.findall(rf"client, pid ({os.getpid()})?\d* +(\w+)", text)) == {
            str(os.getpid()): "shm",
            "": "ipc",
        }

    monkeypatch.setenv("DREF_NO_SHM", "1")
    with join(daemons) as session:
        assert links(session) == ["ipc", "shm", "shm", "ipc"]
        assert_working(session)

    daemons.kill("w1")
    daemons.wait_for("w1", state="lost")
    assert figures(daemons, "link") == ["shm", None, "ipc"]
    assert figures(daemons, "peer_links") == [{"w2": "ipc"}, {}, {"w0": "ipc"}]


def test_a_controller_may_keep_every_link_on_nng(daemons):
    daemons.start_controller(env=NO_SHM)
    daemons.start_worker("w0")
    with join(daemons) as session:
        assert links(session) == ["ipc", "ipc"]
        assert_working(session)
        assert not rings(daemons.processes["w0"].pid)


@pytest.mark.parametrize("scheme", network.SCHEMES)
def test_tcp_moves_too_unless_it_passes_through_a_relay(tmp_path, scheme):
    keys = network.keygen(tmp_path / "keys")
    with contextlib.closing(network.Cluster(tmp_path, keys, scheme)) as cluster:
        with join(cluster.start(1)) as session:
            assert links(session) == ["shm", "shm"]
            assert_working(session)

        with contextlib.closing(network.Relay(network.endpoint(cluster.url))) as relay:
            url = f"{scheme}://127.0.0.1:{relay.port}"
            with dref.connect(url, key_file=keys / "client.key") as session:
                assert links(session) == [scheme, "shm"]
                assert_working(session)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start programs as other users")
def test_four_users_share_memory(daemons):
    """They have only the socket's group in common, and none may look into another's processes."""
    group = 61000
    home = daemons.folder
    os.chown(home, 0, group)
    home.chmod(0o770)
    for program in ("dref", "dref-controller", "dref-worker"):
        shutil.copy(BUILD / "bin" / program, home)
    np.save(home / "x.npy", x := np.arange(1 << 18, dtype=np.float32))

    def as_user(user, program, *arguments):
        identity = [f"--reuid={group + user}", f"--regid={group}", "--clear-groups"]
        return ["setpriv", *identity, "--pdeathsig", "KILL", home / program, *arguments]

    settings = {"DREF_CONTROLLER": daemons.url, "DREF_INTERPRET": "1", "PATH": os.defpath}
    suppressions = shutil.copy(Path(__file__).with_name("tsan.supp"), home)
    settings["TSAN_OPTIONS"] = f"suppressions={suppressions}"
    options = {"cwd": home, "env": settings}

    def serve(name, *command):
        with open(home / f"{name}.log", "wb") as log:
            daemons.processes[name] = subprocess.Popen(as_user(*command), stderr=log, **options)

    def client(*arguments):
        command = as_user(4, "dref", *arguments)
        return subprocess.check_output(command, text=True, timeout=PATIENCE, **options)

    serve("controller", 1, "dref-controller", "--listen", daemons.url)
    for user, name in ((2, "w0"), (3, "w1")):
        serve(
            name, user, "dref-worker", "--controller", daemons.url, "--name", name, "--device=cpu"
        )
    daemons.wait_for("w0", "w1")

    client("put", "x", "x.npy")
    client("allreduce", "x", "-o", "y")
    client("get", "y", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(home / "y.npy"), 2 * x)
    assert re.findall(r"\n(?:worker \w+|client, pid \d+) +(\w+)", client("status")) == ["shm"] * 3
    assert rings(daemons.processes["w0"].pid) & rings(daemons.processes["w1"].pid)


# ---- Waiting ----


def turns_on_a_core(pid):
    """A thread that spins has to be switched out, or be found running."""
    texts = [(thread / "status").read_text() for thread in Path(f"/proc/{pid}/task").iterdir()]
    if any("State:\tR" in text for text in texts):
        return None
    return sum(int(count) for text in texts for count in re.findall(r"switches:\t(\d+)", text))


@pytest.mark.skipif(os.getenv("DREF_SANITIZE") == "thread", reason="its own thread never sleeps")
@pytest.mark.usefixtures("shm_or_nng")
def test_an_idle_cluster_sleeps_until_there_is_work(daemons):
    def turns():
        return [turns_on_a_core(process.pid) for process in daemons.processes.values()]

    def stays_asleep():
        before = turns()
        time.sleep(0.1)
        return None not in before and turns() == before

    with join(start(daemons, 2)) as session:
        total = session.put(X)
        for _ in range(2):
            for _ in range(100):
                total = total + 1
                session.sync()
            wait_until(stays_asleep, "no thread of any daemon to run")
        np.testing.assert_array_equal(total.get(), X + 200)


@pytest.mark.usefixtures("shm_or_nng")
def test_no_wake_up_is_lost_as_spins_end(daemons, rng):
    """Pauses of about a spin's length, or a linger's, meet each end as it goes to sleep."""

    def count_up(pauses):
        total = session.put(X)
        for pause in pauses:
            total = total + 1
            time.sleep(pause)
            session.sync(timeout=PATIENCE)
        return total.get(timeout=PATIENCE)

    with join(start(daemons, 2)) as session, ThreadPoolExecutor() as threads:
        for total in threads.map(count_up, rng.uniform(0, 1.5e-3, (2, 200))):
            np.testing.assert_array_equal(total, X + 200)


# ---- Far ends that misbehave ----


def claim_too_many_bytes(end, _rng):
    end.publish(WRITTEN, end.written + CAPACITY + 1)


def count_backwards(end, _rng):
    end.publish(WRITTEN, (end.written - 1) % 2**64)


def announce_a_huge_frame(end, _rng):
    end.write(b"\xff\xff\xff\xff")


def write_noise(end, rng):
    end.write((1000).to_bytes(4, "little") + rng.bytes(CAPACITY // 2))


def overwrite_everything(end, rng):
    end.memory[:] = rng.bytes(SIZE)
    end.ring()


def break_the_doorbell(end, _rng):
    end.doorbell.shutdown(socket.SHUT_WR)


FATAL = [
    claim_too_many_bytes,
    count_backwards,
    announce_a_huge_frame,
    write_noise,
    overwrite_everything,
    break_the_doorbell,
]


@pytest.fixture
def bystander(daemons):
    """A session that must still work afterwards, by when the controller must have tidied up."""
    with join(start(daemons, 1), "w0") as session:
        pid = daemons.processes["controller"].pid
        assert_working(session)
        wait_until(lambda: len(rings(pid)) == 2, "earlier clients to be gone")
        before = descriptors(pid)
        yield session
        assert_working(session)
        wait_until(lambda: len(rings(pid)) == 2 and descriptors(pid) <= before, "a clean-up")


@pytest.mark.parametrize("worker", [None, "raw"])
def test_the_controller_drops_an_end_that_breaks_the_rules(daemons, bystander, rng, worker):
    for misdeed in FATAL:
        with contextlib.closing(raw_lane.call(daemons.url, worker)) as end:
            if not worker:
                end.write(command(SYNC, request=1))
                end.await_message(ANSWER)
            misdeed(end, rng)
            wait_until(end.is_hung_up, f"a hang-up after {misdeed.__name__}")
        assert figures(bystander, "state")[-1] == "ready"


def test_a_client_cannot_take_the_memory_away(daemons, bystander):
    with contextlib.closing(raw_lane.call(daemons.url)) as end:
        with pytest.raises(PermissionError):
            os.ftruncate(end.descriptor, 0)
        end.memory.madvise(mmap.MADV_REMOVE, HEAD)
        end.write(command(SYNC, request=1))
        assert_working(bystander)


def test_a_client_that_never_reads_holds_nobody_up(daemons, bystander):
    """Then it says that it has read what was never written."""
    with contextlib.closing(raw_lane.call(daemons.url)) as end:
        syncs = command(SYNC, request=1) * 1000

        def is_full():
            end.write(syncs[end.written % len(syncs) :])
            return end.count(raw_lane.LISTENER, WRITTEN) == CAPACITY

        wait_until(is_full, "its answers to fill the ring")
        assert_working(bystander)
        end.publish(READ, CAPACITY + 1)
        wait_until(end.is_hung_up, "a hang-up")


def test_a_malformed_call_is_refused_though_it_was_queued_unread(daemons, bystander):
    frees = command(FREE) * 2000
    with contextlib.closing(raw_lane.call(daemons.url)) as end:
        with stopped(daemons, "w0"):
            end.write(frees + command(CALL) + frees)
            wait_until(lambda: end.count(raw_lane.LISTENER, READ) == end.written, "a reader")
        assert b"a call command is malformed" in end.await_message(REFUSED)


def test_frames_that_change_as_they_are_read_harm_nobody(daemons, bystander, rng):
    syncs = command(SYNC, request=1) * 2000
    for _ in range(10):
        with contextlib.closing(raw_lane.call(daemons.url)) as end:
            end.write(syncs)
            for place, byte in rng.integers(0, [len(syncs), 256], (200, 2)).tolist():
                end.memory[HEAD + place] = byte
                end.publish(WISHES, byte)
            assert_working(bystander)


@pytest.fixture
def meet(daemons):
    """meet(**memory): a session whose controller is the test, that end, and whether it moved."""
    with socket.socket(socket.AF_UNIX) as listener, contextlib.ExitStack() as opened:
        listener.bind(daemons.url.removeprefix("ipc://"))
        listener.listen()

        def connect(**memory):
            with ThreadPoolExecutor() as thread:
                session = thread.submit(daemons.connect)
                end, is_taken = raw_lane.answer(listener, **memory)
            opened.callback(session.result().close)
            opened.callback(end.close)
            return session.result(), end, is_taken

        yield connect


@pytest.mark.parametrize("misdeed", FATAL)
def test_a_client_gives_up_a_controller_that_breaks_the_rules(meet, rng, misdeed):
    session, end, is_taken = meet()
    assert is_taken
    misdeed(end, rng)
    with pytest.raises(dref.Error, match="lost the controller"):
        session.sync(timeout=PATIENCE)


@pytest.mark.parametrize("memory", [{"seals": 0}, {"size": SIZE // 2}])
def test_a_client_refuses_memory_that_could_fault(meet, memory):
    session, end, is_taken = meet(**memory)
    assert not is_taken
    with raises("timeout"):
        session.sync(timeout=0)
    assert raw_lane.receive(end.link)[1] == SYNC


def test_a_controller_that_never_stops_talking_cannot_hold_a_client(meet):
    """The ring is kept full, by a count that runs ahead of the client's through the same pings."""
    session, end, _ = meet()
    ping = frame(PING, 0, 0)
    end.write(ping * (CAPACITY // len(ping)))
    assert end.written == CAPACITY

    def wait():
        with raises("timeout"):
            session.sync(timeout=0.05)

    with ThreadPoolExecutor() as thread:
        deadline, waiting = time.monotonic() + PATIENCE, thread.submit(wait)
        while not waiting.done() and time.monotonic() < deadline:
            end.publish(WRITTEN, end.count(raw_lane.CALLER, READ) + CAPACITY)
        assert waiting.done()
        waiting.result()
