"""The devices that the cluster tests run on.

A *kind* is "cpu", "fake" (the stand-ins of tests/fakes) or "gpu" (real cards). DREF_TEST_DEVICE
gives the kind of every worker whose test does not ask for one.
"""

import functools
import os
from pathlib import Path

import pytest

import probe

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DREF_BUILD", ROOT / "build")).resolve()

KINDS = ("cpu", "fake", "gpu")
KIND = os.environ.get("DREF_TEST_DEVICE") or "cpu"
if KIND not in KINDS:
    raise pytest.UsageError(f"DREF_TEST_DEVICE must be one of {KINDS}, not {KIND!r}")

ON_CUDA = KIND != "cpu"
DEVICE = "cuda" if ON_CUDA else "cpu"  # for dref.local and `dref run`
CUDA = "gpu" if KIND == "gpu" else "fake"  # the kind for a test of the CUDA backend itself

# The stand-ins play the part of real cards, to try out the tests that need those.
REHEARSAL = KIND == "gpu" and os.environ.get("DREF_TEST_REHEARSAL") == "1"

FAKES = BUILD / "fakes"
FAKE_CARDS = 4
HAVE_FAKES = KIND != "gpu" and (FAKES / "libcuda.so.1").exists()
NO_FAKES = "the run is on real cards" if KIND == "gpu" else "the fakes are not built (make fakes)"

needs_cpu = pytest.mark.cpu_only  # it tests the CPU backend, or none: other runs leave it out
needs_fakes = pytest.mark.skipif(not HAVE_FAKES, reason=f"it needs the fakes, and {NO_FAKES}")
needs_gpu = pytest.mark.skipif(KIND != "gpu", reason="it needs a real GPU (make test-gpu)")
needs_cuda = pytest.mark.skipif(
    KIND != "gpu" and not HAVE_FAKES, reason=f"it needs a GPU or the fakes, and {NO_FAKES}"
)

real_cards = functools.cache(probe.find)


def objection():
    """Why the run cannot be on its kind of device, if it cannot."""
    if KIND == "gpu":
        return probe.objection(real_cards(), REHEARSAL)
    return NO_FAKES if KIND == "fake" and not HAVE_FAKES else None


def cards(kind=CUDA):
    """How many cards of this kind there are."""
    return FAKE_CARDS if kind == "fake" else real_cards().count


def needs_cards(count):
    """Marks a test that needs this many separate cards, fake or real."""
    if KIND != "gpu":
        return needs_fakes
    return pytest.mark.skipif(cards() < count, reason=f"it needs {count} cards, not {cards()}")


def environment(kind):
    """What a program needs in its environment to see cards of this kind, and no others."""
    if kind == "gpu":
        return {}
    if kind == "cpu":
        return {"CUDA_VISIBLE_DEVICES": ""}
    if not HAVE_FAKES:
        pytest.skip(f"it needs the fakes, and {NO_FAKES}")
    visible = ",".join(map(str, range(FAKE_CARDS)))
    return {"LD_LIBRARY_PATH": str(FAKES), "CUDA_VISIBLE_DEVICES": visible}


def spelling(kind, card):
    """The argument of --device. Past the last card, workers share them in turn."""
    return "cpu" if kind == "cpu" else f"cuda:{card % cards(kind)}"
