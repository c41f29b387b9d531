"""The code of `make bench-gpu`, on the fakes. It is here because it needs PyTorch."""

import json
import os
import subprocess
import sys

import devices

pytestmark = devices.needs_fakes


def rehearse(folder, *words, **environment):
    command = [sys.executable, devices.ROOT / "tests/gpu/run.py", "bench", "--rehearse"]
    environment |= devices.environment("fake") | {"DREF_CACHE_DIR": str(folder / "cache")}
    status = subprocess.call([*command, "--out", folder, *words], env=os.environ | environment)
    return status, json.loads((folder / "rehearsal.json").read_text())


def test_every_row_is_measured_and_labelled_a_rehearsal(tmp_path):
    status, report = rehearse(tmp_path)
    assert (status, report["failures"], report["setting"]["rehearsal"]) == (0, [], True)
    targets = [0.9] * 12 + [0.95, 2, 0.85, 0.6] + [None] * 5
    assert [row["target"] for row in report["rows"]] == targets


def test_a_wrong_result_fails_its_row(tmp_path):
    status, report = rehearse(tmp_path, "matmul", DREF_FAKE_FAIL="cublasLtMatmul:1+:0")
    assert (status, report["rows"]) == (1, [])
    assert "differs from PyTorch's" in report["failures"][0]
