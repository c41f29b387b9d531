"""The stand-ins bite: an ordinary case on the real backend fails once it is sabotaged."""

import contextlib
import subprocess

import numpy as np
import pytest

import devices
import dref

pytestmark = devices.needs_fakes


def check_row_sums(session, rng):
    """The rows are long enough for several warps to share each, and the sums are exact."""
    x = rng.integers(1, 100, (3, 8192)).astype(np.float32)
    sums = session.call("sum", session.put(x), axis=1).get(timeout=60)
    np.testing.assert_array_equal(sums, x.sum(axis=1))


@pytest.mark.parametrize(
    ("rule", "failure", "words"),
    [
        pytest.param(
            "cuEventQuery:1+:0,cuStreamSynchronize:1+:0", AssertionError, "equal", id="wait"
        ),
        pytest.param("__syncthreads:1+:0", AssertionError, "nan", id="barrier"),
        pytest.param("selection:1+:2", dref.Error, "CUDA_ERROR_INVALID_HANDLE", id="device"),
    ],
)
def test_a_case_fails_without_the_right(daemons, tmp_path, rng, rule, failure, words):
    switch = tmp_path / "sabotage"
    settings = {"DREF_FAKE_FAIL": rule, "DREF_FAKE_FAIL_WHILE": str(switch)}
    daemons.start(1, device="fake", env=settings)

    with contextlib.closing(daemons.connect()) as session:
        check_row_sums(session, rng)
        switch.touch()
        try:
            with pytest.raises(failure, match=words):
                check_row_sums(session, rng)
        finally:
            daemons.kill("w0")


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("*out = 1;", None),
        ("int idle; *out = 1;", "never referenced"),
        ("*out = missing;", "undefined"),
        ("__shared__ volatile int s[20000]; s[*out] = 1; *out = s[0];", "too much shared data"),
    ],
)
def test_the_real_nvrtc_passes_only_clean_sources(tmp_path, body, complaint):
    checker = devices.BUILD / "tests/fakes/real_nvrtc"
    if not checker.exists():
        pytest.skip("the checker is not built (make check-nvrtc)")

    kept = tmp_path / "kept.cu"
    kept.write_text(f'--std=c++17\n\nextern "C" __global__ void k(int *out) {{ {body} }}')
    result = subprocess.run([checker, kept], capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == (complaint is None), result.stderr
    assert (complaint or "") in result.stderr
