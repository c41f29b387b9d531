"""A few seconds of the soak in tests/soak, or as many as `make soak` asks for."""

import os

import pytest

import devices
import support
from soak import Soak

ASKED = float(os.environ.get("DREF_SOAK_SECONDS") or 0)
SECONDS = ASKED or (8 if support.FULL else 2)


@pytest.mark.timeout(2 * SECONDS + 300)
def test_soak(daemons):
    kinds = [devices.KIND] * 3
    if (ASKED or support.FULL) and devices.HAVE_FAKES:
        kinds = ["cpu"] * 2 + ["fake"] * 3

    print(f"\n{SECONDS:g} s on {', '.join(kinds)}, with DREF_TEST_SEED={support.SEED}")
    soak = Soak(daemons, {f"w{rank}": kind for rank, kind in enumerate(kinds)}, support.SEED)
    soak.run(SECONDS)
    assert soak.tally()["checked"] > ASKED
