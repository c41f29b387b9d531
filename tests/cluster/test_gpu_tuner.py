"""Searches on a fake GPU, with faults of its own, and a GPU host that has no NVRTC."""

import contextlib
import os

import numpy as np
import pytest

import devices
import dref
import support
from cli import Cli
from support import raises

X = np.arange(8 * 16, dtype="f4").reshape(8, 16)
WHOLE = {"budget": 3600, "progress": False}
LAUNCH_OUT_OF_RESOURCES = 701
ILLEGAL_ADDRESS = 700

pytestmark = devices.needs_fakes


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def cache(kernels, monkeypatch):
    """These tests share their kernels, which are slow to build, and start with no winner."""
    monkeypatch.setenv("DREF_CACHE_DIR", str(kernels))
    for entry in winners(kernels):
        (kernels / "kernels-v1" / entry["name"]).unlink()
    return kernels


def winners(cache):
    return [each for each in Cli(cache).json("cache", "ls")["entries"] if each["kind"] == "winner"]


def start(daemons, rule=""):
    return daemons.start(1, device="fake", env={"DREF_FAKE_FAIL": rule})


def test_a_candidate_that_cannot_launch_is_skipped_on_a_new_fork(daemons, cache):
    with start(daemons, f"cuLaunchKernel:2:{LAUNCH_OUT_OF_RESOURCES}").connect() as s:
        x = s.put(X)
        [search] = s.builtin("relu").tune(x, budget=3600, progress=False)["workers"]
        [failed] = [each for each in search["candidates"] if each["outcome"] == "failed"]
        assert (failed["phase"], failed["may_have_written"]) == ("launch", True)
        assert "OUT_OF_RESOURCES" in failed["message"]
        np.testing.assert_array_equal(s.call("relu", x).get(), X)
    assert len(winners(cache)) == 1


def test_a_candidate_that_kills_the_context_poisons_the_worker(daemons, cache):
    with contextlib.closing(start(daemons, f"kernel:2:{ILLEGAL_ADDRESS}").connect()) as s:
        with pytest.raises(dref.Error, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            s.builtin("relu").tune(X, **WHOLE)
        assert daemons.processes["w0"].wait(support.PATIENCE) == 1
        daemons.kill("w0")
        assert "CUDA_ERROR_ILLEGAL_ADDRESS" in s.status()["workers"][0]["cause"]
    assert not winners(cache)


# The interpreter has no steps left to find the bad index, and cannot sample a sum of this form.
GATHER = """
task gather(table: f32[V], ids: i32[N]) -> (y: f32[N]) {
    for n < N, k < 4: y[n] += table[ids[n]]
}
"""


def test_a_late_fault_of_a_search_claims_no_register(daemons, cache):
    ids = np.zeros(400_000, "i4")
    ids[-1] = 99
    daemons.start(1, "--tune", "first-use", device="fake")
    with contextlib.closing(daemons.connect()) as s:
        gather, table, bad = s.task(GATHER), s.put(X[0]), s.put(ids)
        news = []
        with raises("out_of_range", "index 99"):
            gather.tune(table, bad, progress=news.append)
        assert [each["candidate"]["phase"] for each in news] == ["sync"]

        later = s.put(X)
        s.sync()
        np.testing.assert_array_equal(later.get(), X)
        assert s.status()["workers"][0]["claims"] == 0

        # A call that is tuned on first use meets its fault itself, and spoils nothing earlier.
        with raises("out_of_range", "index 99") as caught:
            gather(table, s.put(ids[-250_000:])).get()
        assert later.error() is None
        assert caught.value.command == "call gather"
    assert not winners(cache)


def test_a_card_without_nvrtc_runs_what_is_in_the_cache(daemons, tmp_path):
    with start(daemons).connect() as s:
        s.call("relu", X).get()
    daemons.stop("w0")

    for major in (12, 13):
        (tmp_path / f"libnvrtc.so.{major}").touch()
    path = os.pathsep.join([str(tmp_path), str(devices.FAKES)])
    daemons.start_worker("w0", device="fake", env={"LD_LIBRARY_PATH": path})
    with contextlib.closing(daemons.connect()) as s:
        assert s.status()["workers"][0]["gpu"]["nvrtc"] is None
        np.testing.assert_array_equal(s.call("relu", -X).get(), 0 * X)
        with raises("compile_failed", "the cache has no cubin", "libnvrtc.so"):
            s.call("tanh", X).get()
