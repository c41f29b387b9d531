"""A sample of each kind of kernel, at awkward sizes, on a worker under compute-sanitizer."""

import os
import shutil
import signal

import numpy as np
import pytest

import devices
import support

pytestmark = [devices.needs_gpu, pytest.mark.timeout(400)]

CLEAN = {"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": "RACECHECK SUMMARY: 0 hazards"}

CALLS = [
    ("add", [(37, 131), (131,)], {}),
    ("gelu", [(4099,)], {}),
    ("transpose", [(67, 133)], {}),
    ("sum", [(70_001,)], {}),
    ("sum", [(301, 67)], {"axis": 0}),
    ("argmax", [(5, 3001)], {"axis": 1}),
    ("softmax", [(9, 1031)], {}),
    ("layer_norm", [(9, 520), (520,), (520,)], {}),
    ("linear", [(1, 1032), (67, 1032)], {}),
    ("matmul", [(1, 259), (259, 67)], {}),
    ("matmul", [(2, 131, 77), (2, 77, 133)], {}),
    ("attention", [(4, 19, 32), (2, 19, 32), (2, 19, 32)], {"causal": True}),
    ("attention", [(32, 67, 20), (4, 67, 20), (4, 67, 68)], {"causal": True}),
    ("attention", [(4, 1, 24), (2, 4099, 24), (2, 4099, 24)], {}),
    ("conv2d", [(2, 3, 17, 21), (5, 3, 3, 3)], {"padding": 1}),
]


def find_sanitizer():
    toolkit = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    path = shutil.which("compute-sanitizer") or shutil.which(f"{toolkit}/bin/compute-sanitizer")
    assert path, f"compute-sanitizer is neither on the PATH nor in {toolkit}/bin"
    return path


def exercise(s, rng):
    for name, shapes, attrs in CALLS:
        for dtype in ("f32", "bf16"):
            inputs = [s.put(rng.standard_normal(shape, "f4"), dtype=dtype) for shape in shapes]
            assert np.isfinite(s.call(name, *inputs, **attrs).get()).all(), (name, dtype)

    weights = rng.standard_normal((67, 96), "f4")
    for dtype, schedule in [("q8", None), ("q4", "tile_rows=32"), ("bf16", "tensor_cores=1")]:
        x, w = s.put(weights[:5], dtype="bf16"), s.put(weights, dtype=dtype)
        if dtype != "bf16" or int(s.status()["workers"][0]["gpu"]["arch"][3:]) >= 80:
            product = s.builtin("linear").pin(schedule)(x, w).get()
            np.testing.assert_allclose(product, x.get() @ w.get().T, rtol=1e-2, atol=1e-3)

    table = rng.standard_normal((11, 19), "f4")
    np.testing.assert_array_equal(s.put(table).slice(1, 3, 16).get(), table[:, 3:16])
    with support.raises("out_of_range", "1000000"):
        s.call("embedding", s.put(table), s.put(np.int32([3, 1_000_000]))).get()


def test_the_sample_runs_without_the_sanitizer(session, rng):
    exercise(session, rng)


@pytest.mark.skipif(devices.REHEARSAL, reason="compute-sanitizer needs the real driver")
@pytest.mark.parametrize("tool", CLEAN)
def test_the_sanitizer_finds_nothing(daemons, rng, tool):
    sanitizer = [find_sanitizer(), "--tool", tool, "--error-exitcode", "9"]
    daemons.start_controller("--heartbeat-limit", "300")
    try:
        # Without the libraries, every kernel is dref's own, and there is less to instrument.
        daemons.start_worker(
            "w0",
            env={"DREF_NO_CUBLAS": "1", "DREF_NO_NCCL": "1"},
            under=[*sanitizer, "--report-api-errors", "no"],
        )
        pid = daemons.status()["workers"][0]["pid"]
        try:
            with daemons.connect() as session:
                exercise(session, rng)
        finally:
            # The sanitizer sums up only if the worker ends first.
            os.kill(pid, signal.SIGTERM)
        status = daemons.processes["w0"].wait(support.PATIENCE)
    finally:
        daemons.kill("w0")
        print(log := daemons.log("w0"))
        if "Device not supported" in log:
            pytest.skip("compute-sanitizer does not support this device, or this sandbox")

    assert status == 0
    assert CLEAN[tool] in log
