"""Fixtures for the tests on real daemons. Run them with `make test` or tests/cluster/run."""

import contextlib
import os
import random
import signal
import tempfile
import zlib

import numpy as np
import pytest

pytest.register_assert_rewrite("scenarios", "support")

import conformance  # noqa: E402
import devices  # noqa: E402
import support  # noqa: E402

SHARED_WORKERS = 4


def pytest_report_header():
    return [
        f"build: {support.BUILD}; DREF_TEST_SEED={support.SEED}; sampling: {not support.FULL}",
        f"DREF_TEST_DEVICE={devices.KIND}" + ", rehearsed on the fakes" * devices.REHEARSAL,
    ]


def pytest_sessionstart():
    # A shell's background job ignores Ctrl-C, and so would every program that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    if objection := devices.objection():
        raise pytest.UsageError(f"DREF_TEST_DEVICE={devices.KIND}, but {objection}")


def is_for_this_device(item):
    is_cpus_own = devices.ON_CUDA and item.get_closest_marker("cpu_only")
    return conformance.runs_on(devices.KIND, item.path) and not is_cpus_own


def is_in_share(item):
    """DREF_TEST_SHARE is the seeded fraction of the tests to run, beside those marked `always`."""
    share = 1 if support.FULL else float(os.environ.get("DREF_TEST_SHARE") or 1)
    draw = random.Random(f"{support.SEED}/{item.nodeid}").random()
    return draw < share or item.get_closest_marker("always")


def pytest_collection_modifyitems(config, items):
    chosen = {item for item in items if is_for_this_device(item) and is_in_share(item)}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


@pytest.fixture(scope="session", autouse=True)
def private_environment():
    """Points every way of finding a cluster at an empty folder, and shares one kernel cache.

    Programs see only the cards of the run's own kind, since a local cluster takes any that it sees.
    """
    with (
        tempfile.TemporaryDirectory(prefix="dref-") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in support.PYTHON_ONLY:
            patch.delenv(name)
        patch.setenv("PATH", str(support.BUILD / "bin"), prepend=os.pathsep)
        for name, value in devices.environment(devices.KIND).items():
            patch.setenv(name, value)
        cache = (
            "test-cache-gpu" if devices.KIND == "gpu" and not devices.REHEARSAL else "test-cache"
        )
        patch.setenv("DREF_CACHE_DIR", str(support.BUILD / cache))
        patch.setenv("DREF_CONTROLLER", f"ipc://{folder}/no-controller")
        patch.setenv("DREF_SYSTEM_CONTROLLER", f"ipc://{folder}/no-system-controller")
        patch.setenv("XDG_RUNTIME_DIR", folder)
        patch.setenv("XDG_STATE_HOME", folder)
        yield


@pytest.fixture
def rng(request):
    """A generator that depends on DREF_TEST_SEED and the test's name alone."""
    return np.random.default_rng([support.SEED, zlib.crc32(request.node.name.encode())])


@pytest.fixture(params=["shm", "nng"] if support.FULL else ["drawn"])
def shm_or_nng(request, monkeypatch):
    """Daemons that the test starts use shared memory, and then do not. A sample draws which."""
    transport = request.param
    if transport == "drawn":
        transport = random.Random(f"{support.SEED}:{request.node.name}").choice(["shm", "nng"])
    monkeypatch.setenv("DREF_NO_SHM", str(int(transport == "nng")))


@pytest.fixture
def daemons(tmp_path_factory):
    """An empty support.Daemons, for a test that starts and kills its own."""
    with contextlib.closing(support.Daemons(tmp_path_factory.getbasetemp())) as own:
        yield own


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with contextlib.closing(support.Daemons(tmp_path_factory.getbasetemp())) as shared:
        yield shared.start(SHARED_WORKERS)


@pytest.fixture
def connect(shared_cluster):
    """connect(n, **options): a session on n workers of the shared cluster, closed without a sync.

    The workers may read pytest's folders. Names outlive a test, so forget those that it gives.
    """
    with contextlib.ExitStack() as sessions:

        def open_session(workers, **options):
            names = [f"w{rank}" for rank in range(workers)]
            opened = shared_cluster.connect(workers=names, **options)
            sessions.callback(opened.close)
            return opened

        yield open_session

    try:
        shared_cluster.check_running()
        shared_cluster.check_defaults_held()
    except AssertionError:
        # A fault fails the test that caused it, and not all that follow.
        for name in list(shared_cluster.processes):
            shared_cluster.kill(name)
            shared_cluster.clear_log(name)
        shared_cluster.start(SHARED_WORKERS)
        raise


@pytest.fixture
def session(connect):
    return connect(2)


@pytest.fixture(scope="session")
def interpreting_cluster(tmp_path_factory):
    with contextlib.closing(support.Daemons(tmp_path_factory.getbasetemp())) as own:
        yield own.start(2, env={"DREF_INTERPRET": "1"}, device="cpu")


@pytest.fixture(params=[pytest.param("interpreted", marks=devices.needs_cpu), "compiled"])
def engine(request):
    return request.param


@pytest.fixture
def task_session(request, engine):
    """A session on two workers that interpret their tasks, and then on two that compile them."""
    if engine == "compiled":
        yield request.getfixturevalue("session")
        return
    with contextlib.closing(request.getfixturevalue("interpreting_cluster").connect()) as opened:
        yield opened
