"""Clusters on TCP and TLS over loopback: addresses, collectives, and links that fall silent."""

import contextlib
import signal
import socket
import time

import numpy as np
import pytest

import devices
import dref
import network
import support
from network import CALLER, LISTENER, NO_SHM, run

LIMIT = 0.5  # seconds, for the tests that wait for it to pass
BOTH = (CALLER, LISTENER)

when_full = pytest.mark.skipif(not support.FULL, reason="it waits; DREF_TEST_FULL=1 runs it")

SLOW = """
task slow(x: f32[], n: i64) -> (y: f32[]) { y[] = sum(i < n: sin(x[] + f32(i))) }
"""


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return network.keygen(tmp_path_factory.mktemp("keys"))


@pytest.fixture
def stack():
    with contextlib.ExitStack() as own:
        yield own


@pytest.fixture
def start(stack, keys, tmp_path):
    """start(scheme, *flags): a cluster of a controller alone."""

    def start_cluster(scheme, *flags, host="127.0.0.1"):
        cluster = network.Cluster(tmp_path, keys, scheme, host)
        stack.callback(cluster.close)
        cluster.start_controller(*flags)
        return cluster

    return start_cluster


@pytest.fixture
def relay(stack):
    return stack.enter_context(contextlib.closing(network.Relay()))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_pair(cluster, relay, device=None):
    """w0 dials w1 through the relay."""
    relay.target = ("127.0.0.1", free_port())
    options = {"env": NO_SHM | {"DREF_NO_NCCL": "1"}, "device": device}
    cluster.start_worker("w0", **options)
    addresses = ["--bind", f"127.0.0.1:{relay.target[1]}", "--advertise", f"127.0.0.1:{relay.port}"]
    cluster.start_worker("w1", *addresses, **options)


def expect_sum(session):
    size = session.num_workers
    total = session.allreduce(session.put_each([np.full(3, rank + 1) for rank in range(size)]))
    for rank in range(size):
        assert total.get(rank, timeout=support.PATIENCE).tolist() == [size * (size + 1) // 2] * 3


# ---- Working ----


@pytest.mark.parametrize("scheme", support.sample(network.SCHEMES, 1))
def test_collectives_and_transfers(start, scheme, rng):
    cluster = start(scheme)
    for name in ("w0", "w1", "w2"):
        cluster.start_worker(name, env=NO_SHM, wait=False)
    cluster.wait_for("w0", "w1", "w2")
    assert cluster.peer_url("w1").startswith(f"{scheme}://127.0.0.1:")

    with cluster.connect() as s:
        for size in (0, 3, 3 * 50_000):
            parts = [rng.integers(-1000, 1000, size) for _ in range(3)]
            x = s.put_each(parts)
            thirds = [np.split(part, 3) for part in parts]
            cases = [
                (s.allreduce(x), [sum(parts)] * 3),
                (s.allgather(x), [np.concatenate(parts)] * 3),
                (s.broadcast(x, root=2), [parts[2]] * 3),
                (s.all_to_all(x), [np.concatenate(own) for own in zip(*thirds, strict=True)]),
                (s.send(x, pairs=[(0, 1), (1, 2), (2, 0)]), [parts[2], parts[0], parts[1]]),
            ]
            for result, expected in cases:
                for rank in range(3):
                    np.testing.assert_array_equal(result.get(rank), expected[rank])


@pytest.mark.parametrize(("scheme", "is_readable"), [("tcp", True), ("tls+tcp", False)])
def test_only_tls_hides_what_workers_send(start, relay, scheme, is_readable):
    cluster = start(scheme)
    start_pair(cluster, relay)
    text = b"the weights of a model" * 10
    with cluster.connect() as s:
        assert s.broadcast(s.put(np.frombuffer(text, np.uint8))).get(1).tobytes() == text
    assert len(relay.seen) > len(text)
    assert (text in relay.seen) == is_readable


@pytest.mark.parametrize("host", support.sample(["[::1]", "localhost"], 1))
def test_other_hosts_and_moving_up_to_shared_memory(start, host):
    if host == "[::1]" and not network.has_ipv6():
        pytest.skip("this host has no IPv6")
    cluster = start("tls+tcp", host=host)
    env = {"DREF_LOG": "debug", "DREF_NO_SHM": "0"}
    cluster.start_worker("w0", env=env)
    cluster.start_worker("w1", "--bind", host, env=env)
    assert cluster.peer_url("w1").startswith(f"tls+tcp://{host}:")
    assert network.endpoint(cluster.peer_url("w0"))[0] in ("::1", "127.0.0.1")
    with cluster.connect() as s:
        expect_sum(s)
    assert "by shared memory" in cluster.log("w0")


def test_a_worker_on_ipc_works_with_those_on_tcp_once_it_binds(start):
    cluster = start("tcp")
    cluster.start_worker("far")
    cluster.start_worker(
        "bound", "--controller", cluster.ipc_url, "--bind", "tcp://127.0.0.2", env=NO_SHM
    )
    cluster.start_worker("near", "--controller", cluster.ipc_url)
    assert cluster.peer_url("bound").startswith("tcp://127.0.0.2:")

    with dref.connect(cluster.ipc_url, workers=["far", "bound"]) as s:
        expect_sum(s)
    with contextlib.closing(cluster.connect(workers=["far", "near"])) as s:
        total = s.allreduce(s.put(np.ones(3)))
        for rank in range(2):
            with support.raises("unsupported", "ipc://", "tcp://127.0.0.1:", "--bind"):
                total.get(rank)


def test_bad_addresses_are_refused_by_name(start, keys):
    for url, code, words in [
        ("tcp://127.0.0.1", "invalid_argument", ":PORT"),
        ("tcp://127.0.0.1:0", "invalid_argument", "only for listening"),
        ("tcp://127.0.0.1:65536", "invalid_argument", "65535"),
        ("tcp://:1", "invalid_argument", "a host is"),
        ("tcp://*:1", "invalid_argument", "a host is"),
        ("tcp://::1:1", "invalid_argument", "brackets"),
        ("tcp://[::1:1", "invalid_argument", "brackets"),
        ("tcp://[]:1", "invalid_argument", "brackets"),
        ("tcp://127.0.0.1:1/path", "invalid_argument", "port"),
        ("tls://127.0.0.1:1", "unsupported", "tls+tcp://HOST:PORT"),
        (f"tcp://127.0.0.1:{free_port()}", "unavailable", "nothing is listening"),
    ]:
        with support.raises(code, words):
            dref.connect(url, key_file=keys / "client.key")

    cluster = start("tcp")
    taken = cluster.url.removeprefix("tcp://")
    for controller, flags, status, words in [
        (cluster.ipc_url, ["--bind", "127.0.0.1"], 2, "must start with tcp://"),
        (cluster.ipc_url, ["--advertise", "127.0.0.1"], 2, "--advertise needs it"),
        (cluster.url, ["--advertise", "[::]"], 2, "wildcard"),
        (cluster.url, ["--bind", "::1"], 2, "brackets"),
        (cluster.url, ["--bind", taken], 1, "another process is listening"),
    ]:
        result = run("dref-worker", "--controller", controller, *cluster.key_flag("worker"), *flags)
        assert (result.returncode, words in result.stderr) == (status, True), result.stderr

    second = run("dref-controller", "--listen", cluster.url, *cluster.key_flag("controller"))
    assert "another process is listening" in second.stderr


def test_names_outlive_the_controller_and_a_bound_port_is_taken_again(start):
    cluster = start("tls+tcp")
    cluster.start_worker("w0", env=NO_SHM)
    cluster.start_worker("w1", "--bind", f"127.0.0.1:{free_port()}", env=NO_SHM)
    with cluster.connect() as s:
        s.allreduce(s.put(np.arange(3))).keep("x")

    cluster.kill("controller")
    cluster.start_controller()
    cluster.wait_for("w0", "w1")
    with cluster.connect() as s:
        assert s.allreduce(s.open("x")).get(1).tolist() == [0, 4, 8]


# ---- Silence ----


@pytest.mark.parametrize(
    ("scheme", "senders", "was_up"),
    support.sample(
        [
            (scheme, senders, was_up)
            for scheme in network.SCHEMES
            for senders in (BOTH, (CALLER,), (LISTENER,))
            for was_up in (True, False)
        ],
        1,
    ),
)
def test_a_silent_link_fails_its_collective_everywhere_and_heals(
    start, relay, scheme, senders, was_up
):
    cluster = start(scheme, "--heartbeat-limit", 2 * LIMIT)
    start_pair(cluster, relay)
    with contextlib.closing(cluster.connect()) as s:
        x = s.put(np.arange(3))
        if was_up:
            expect_sum(s)

        relay.cut(senders)
        # Were each to wait for the limit, they would take minutes.
        queued = [s.allgather(x) for _ in range(200)]
        for joined, rank in [(queued[-1], 0), (queued[-1], 1), (queued[0], 0), (queued[0], 1)]:
            with support.raises("unavailable", "the link to rank"):
                joined.get(rank, timeout=support.PATIENCE)

        relay.heal()
        assert s.allreduce(x).get(1, timeout=support.PATIENCE).tolist() == [0, 2, 4]
    assert "lost" not in cluster.log("controller")


@when_full
@devices.needs_fakes
def test_a_fence_ends_across_a_silent_link(start, relay):
    cluster = start("tcp", "--heartbeat-limit", 2 * LIMIT)
    start_pair(cluster, relay, "fake")
    with contextlib.closing(cluster.connect()) as s:
        table = s.put(np.ones((2, 2), np.float32))
        expect_sum(s)

        relay.cut()
        rows = s.call("embedding", table, s.put_each([np.int32([0]), np.int32([9])]))
        with support.raises("out_of_range"):
            rows.get(1, timeout=support.PATIENCE)
        assert (table.get(0, timeout=support.PATIENCE) == 1).all()

        relay.heal()
        expect_sum(s)


@when_full
@pytest.mark.parametrize("slow_rank", [0, 1])
def test_a_peer_in_a_long_command_is_not_silent(start, relay, slow_rank):
    cluster = start("tcp", "--heartbeat-limit", LIMIT)
    start_pair(cluster, relay)
    with cluster.connect() as s:
        slow, x = s.task(SLOW), s.put(np.float32(1))
        for steps in (2**power for power in range(20, 40)):
            with s.on([slow_rank]):
                slow(x, steps)
            total = s.allreduce(x)
            try:
                total.get(timeout=2 * LIMIT)
            except dref.Error as error:
                assert error.code == "timeout", str(error)
                break
        assert total.get() == 2


@when_full
def test_idle_workers_send_each_other_nothing(start, relay):
    cluster = start("tcp", "--heartbeat-limit", LIMIT)
    start_pair(cluster, relay)
    with cluster.connect() as s:
        expect_sum(s)
        support.wait_until(lambda: is_quiet(relay, 1.2 * LIMIT), "the link to fall quiet")
        expect_sum(s)


def is_quiet(relay, seconds):
    before = len(relay.seen)
    time.sleep(seconds)
    return len(relay.seen) == before


@pytest.mark.parametrize("senders", support.sample([BOTH, (CALLER,), (LISTENER,)], 1))
def test_a_worker_cut_off_from_the_controller_comes_back(start, relay, senders):
    cluster = start("tcp", "--heartbeat-limit", LIMIT)
    relay.target = network.endpoint(cluster.url)
    cluster.start_worker("w0")
    cluster.start_worker("w1", "--controller", f"tcp://127.0.0.1:{relay.port}")
    with contextlib.closing(cluster.connect()) as s:
        x = s.put(np.ones(3))
        x.get(1)
        relay.cut(senders)
        with support.raises("worker_lost", "'w1'"):
            s.allreduce(x).get(1, timeout=support.PATIENCE)

        relay.heal()
        cluster.wait_for("w1")
        expect_sum(s)
    if LISTENER in senders:
        assert "the controller has said nothing for 1 s" in cluster.log("w1")


@when_full
def test_a_worker_whose_pings_queue_behind_an_upload_is_not_silent(start, relay):
    cluster = start("tcp", "--heartbeat-limit", 4 * LIMIT)
    relay.target = network.endpoint(cluster.url)
    cluster.start_worker("w0", "--controller", f"tcp://127.0.0.1:{relay.port}")
    relay.bytes_per_second = 300_000
    with contextlib.closing(cluster.connect()) as s:
        assert s.put(np.zeros(1_000_000, np.uint8)).error() is None


@when_full
def test_a_worker_is_heard_while_many_tasks_are_restored_to_it(start, relay):
    cluster = start("tcp", "--heartbeat-limit", 4 * LIMIT)
    relay.target = network.endpoint(cluster.url)
    cluster.start_worker("w0")
    with contextlib.closing(cluster.connect()) as s:
        tasks = [s.task(SLOW + "#" * 250_000) for _ in range(100)]
        s.sync()
        cluster.kill("w0")
        cluster.wait_for("w0", state="lost")

        relay.bytes_per_second = 3_000_000
        cluster.start_worker("w0", "--controller", f"tcp://127.0.0.1:{relay.port}")
        assert tasks[-1](s.put(np.zeros((), np.float32)), 1).get() == 0


@when_full
def test_a_name_in_service_passes_only_from_a_silent_worker(start, relay):
    cluster = start("tcp", "--heartbeat-limit", 2 * LIMIT)
    relay.target = network.endpoint(cluster.url)
    cluster.start_worker("w0", "--controller", f"tcp://127.0.0.1:{relay.port}")
    twin = run(
        "dref-worker", "--controller", cluster.url, "--name", "w0", *cluster.key_flag("worker")
    )
    assert twin.returncode == 1
    assert "in service already" in twin.stderr

    relay.cut()
    cluster.kill("w0")
    cluster.start_worker("w0")
    pid = cluster.processes["w0"].pid
    cluster.await_log("controller", f"joined: .* pid {pid} ")
    assert "answered no heartbeat" in cluster.log("controller")


@when_full
def test_a_cluster_that_was_stopped_as_a_whole_blames_nobody(start, relay):
    cluster = start("tcp", "--heartbeat-limit", LIMIT)
    start_pair(cluster, relay)
    with cluster.connect() as s:
        x = s.put(np.ones(3))
        totals = [s.allreduce(x) for _ in range(300)]
        for name in cluster.processes:
            cluster.signal(name, signal.SIGSTOP)
        time.sleep(4 * LIMIT)
        for name in cluster.processes:
            cluster.signal(name, signal.SIGCONT)
        assert totals[-1].get().tolist() == [2, 2, 2]
