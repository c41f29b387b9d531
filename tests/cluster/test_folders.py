"""Allowed folders hold against `..`, links that change meanwhile, and the files of an index."""

import collections
import contextlib
import json
import threading

import numpy as np
import pytest

import dref
import support

PUBLIC, SECRET = 1, 2


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    for name, value in [("allowed/real", PUBLIC), ("allowed-not", SECRET)]:
        (root / name).mkdir(parents=True)
        support.write_safetensors(root / name / "w.safetensors", {"w": np.full(1, value)})
    return root


@pytest.fixture(scope="module")
def s(root):
    with (
        contextlib.closing(support.Daemons(root / "allowed")) as daemons,
        contextlib.closing(daemons.start(1).connect()) as session,
    ):
        yield session


def test_dots_and_links_lead_nowhere_outside(s, root):
    allowed = root / "allowed"
    (allowed / "door").symlink_to(root / "allowed-not")
    assert s.load(f"{allowed}/real/../real/w.safetensors", "w").get() == PUBLIC

    for path in [
        f"{allowed}/../allowed-not/w.safetensors",
        f"{allowed}/real/../../allowed-not/w.safetensors",
        f"{allowed}/../allowed-not/missing.safetensors",
        f"{allowed}/door/w.safetensors",
        f"{allowed}/door/../allowed-not/w.safetensors",
        f"/proc/self/root{root}/allowed-not/w.safetensors",
    ]:
        with support.raises("permission_denied", "--allow"):
            s.load(path, "w").get()
        with support.raises("permission_denied", "--allow"):
            s.keys(path)


def test_an_index_leads_nowhere_outside(s, root):
    secret, index = root / "allowed-not/w.safetensors", root / "allowed/index.json"
    (root / "allowed/shard").symlink_to(secret)
    (root / "allowed/shards").symlink_to(secret.parent)

    for shard, code in [
        (str(secret), "invalid_argument"),
        ("../allowed-not/w.safetensors", "invalid_argument"),
        ("real/../../allowed-not/w.safetensors", "invalid_argument"),
        ("shard", "permission_denied"),
        ("shards/w.safetensors", "permission_denied"),
    ]:
        index.write_text(json.dumps({"weight_map": {"w": shard}}))
        with support.raises(code):
            s.load(index, "w").get()

    index.write_text(json.dumps({"weight_map": {"w": "real/w.safetensors"}}))
    assert s.load(index, "w").get() == PUBLIC


def test_a_link_that_is_swapped_during_loads_never_gives_the_outside(s, root):
    link, spare = root / "allowed/swapped", root / "allowed/spare"
    link.symlink_to("real")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for target in ("../allowed-not", "real"):
                spare.symlink_to(target)
                spare.replace(link)

    def outcome(register):
        try:
            return register.get().item()
        except dref.Error as error:
            return error.code

    outcomes = collections.Counter()

    def has_seen_both():
        outcomes.update(map(outcome, [s.load(link / "w.safetensors", "w") for _ in range(200)]))
        return min(outcomes[PUBLIC], outcomes["permission_denied"]) >= 100

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        support.wait_until(has_seen_both, "both targets of the link")
    finally:
        done.set()
        swapper.join()
    assert SECRET not in outcomes
