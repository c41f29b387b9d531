"""One client of the soak: sessions of random commands, each result checked against NumPy.

A read must give exactly the model's value, or a claim that something can account for. It prints a
line for each session, and exits with a traceback on anything else. SIGTERM ends it well.
"""

import argparse
import contextlib
import faulthandler
import json
import random
import signal
import sys
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

import dref

PATIENCE = 90  # seconds after which a wait counts as a hang
SHAPES = [(6, 8), (300, 256)]  # the second takes several pieces
EXACT = 1 << 20  # sums of a few whole numbers below this need no rounding in f32
LOSSES = {"worker_lost", "unavailable"}
ANY_CLAIM = LOSSES | {"cancelled", "out_of_range", "mismatch"}
NEGATE = "task negate(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = 0 - x[i, j] }"


@dataclass
class Known:
    """A register, and what each rank holds unless it is claimed. NaN stands for must-be-claimed."""

    register: dref.Register
    parts: np.ndarray


class Episode:
    """One session. Its methods in STEPS are the things that it may do next."""

    def __init__(self, session, draw, calm, versions):
        self.session, self.draw, self.calm = session, draw, calm
        self.versions = versions  # those that this client's own names may hold
        self.size = session.num_workers
        self.shape = draw.choice(SHAPES)
        self.excuses = set() if calm else set(LOSSES)
        self.tally = Counter()
        self.negate = session.task(NEGATE)
        self.pool = []
        self.put()

    def fresh(self):
        numbers = np.random.default_rng(self.draw.getrandbits(32))
        return numbers.integers(-9, 10, (self.size, *self.shape)).astype(np.float32)

    def pick(self):
        return self.draw.choice(self.pool)

    def add(self, register, parts):
        if not (np.abs(parts) > EXACT).any():
            self.pool = [*self.pool[-5:], Known(register, np.broadcast_to(parts, self.full_shape))]

    @property
    def full_shape(self):
        return (self.size, *self.shape)

    @contextlib.contextmanager
    def excusing(self, codes):
        try:
            yield
        except dref.Error as error:
            if error.code not in codes:
                raise
            self.tally[error.code] += 1

    # ---- Writing ----

    def put(self):
        parts = self.fresh()
        self.add(self.session.put_each(parts), parts)

    def rewrite(self):
        known, rank = self.pick(), self.draw.randrange(self.size)
        known.parts = known.parts.copy()
        known.parts[rank] = self.fresh()[rank]
        known.register.set(known.parts[rank], worker=rank)

    def compute(self):
        a, b = self.pick(), self.pick()
        self.add(self.negate(a.register) + b.register.copy(), b.parts - a.parts)

    def burst(self):
        known, count = self.pick(), self.draw.choice([1, 3, 80])
        for _ in range(count):
            known.register += 1
        known.parts = known.parts + count

    def reduce(self):
        known, op = self.pick(), self.draw.choice(["sum", "max"])
        self.add(self.session.allreduce(known.register, op), getattr(np, op)(known.parts, axis=0))

    def scatter_and_gather(self):
        known = self.pick()
        parts = self.session.reduce_scatter(known.register)
        self.add(self.session.allgather(parts.last()), known.parts.sum(axis=0))

    def broadcast(self):
        known, root = self.pick(), self.draw.randrange(self.size)
        self.add(self.session.broadcast(known.register, root), known.parts[root])

    def look_up(self):
        """A bad index is a late fault on a GPU."""
        known, rows = self.pick(), self.shape[0]
        ids = np.int32([self.draw.sample(range(rows), rows) for _ in range(self.size)])
        parts = np.stack([part[own] for part, own in zip(known.parts, ids, strict=True)])
        if not self.calm and self.draw.random() < 0.2:
            rank = self.draw.randrange(self.size)
            ids[rank, -1], parts[rank] = rows, np.nan
            self.excuses.add("out_of_range")
        self.add(self.session.call("embedding", known.register, self.session.put_each(ids)), parts)

    def cancel(self):
        if not self.calm and self.draw.random() < 0.3:
            self.excuses.add("cancelled")
            self.session.cancel()

    # ---- Reading ----

    def read(self):
        chosen = [(self.pick(), self.draw.randrange(self.size)) for _ in range(3)]
        reads = [(known.register.get_async(rank), known.parts[rank]) for known, rank in chosen]
        self.burst()
        for future, expected in reads:
            with self.excusing(self.excuses):
                assert np.array_equal(future.result(PATIENCE), expected), "a wrong value"
                self.tally["checked"] += 1

    def sync(self):
        with self.excusing(self.excuses and ANY_CLAIM):
            self.session.sync(PATIENCE)

    # ---- Names, which hold a pattern plus a version on every rank ----

    @property
    def pattern(self):
        return np.arange(np.prod(SHAPES[1]), dtype=np.float32).reshape(SHAPES[1]) % 97

    def version_of(self, register):
        differences = register.get(concat=0, timeout=PATIENCE) - np.tile(
            self.pattern, (self.size, 1)
        )
        assert differences.min() == differences.max(), "a named register is of two versions"
        self.tally["checked"] += 1
        return int(differences.min())

    def write_version(self, name, register, version):
        if register is None or self.draw.random() < 0.3:
            self.session.put(self.pattern + version).keep(name)
        else:
            register.set(self.pattern + version)

    def open(self, name):
        with self.excusing({"not_found"}):
            return self.session.open(name)

    def use_common_name(self):
        """Every session on these workers writes it."""
        name = f"common/{'+'.join(self.session.workers)}"
        register = self.open(name)
        if register is None or self.draw.random() < 0.4:
            self.write_version(name, register, self.draw.randrange(1000))
            return

        register += 1
        with self.excusing(ANY_CLAIM):
            self.version_of(register)

    def use_own_name(self):
        """It holds the version that was last read, or one that has been written since."""
        name = f"{self.versions.owner}/{'+'.join(self.session.workers)}"
        register, possible = self.open(name), self.versions.get(name)
        if register is not None:
            with self.excusing(ANY_CLAIM):
                version = self.version_of(register)
                assert possible is None or version in possible, f"{name} went back to {version}"
                possible = self.versions[name] = {version}

        version = self.draw.randrange(EXACT)
        if possible is not None:
            possible.add(version)
        self.write_version(name, register, version)

    STEPS = (
        *(put, rewrite, compute, burst, reduce, scatter_and_gather, broadcast, look_up, cancel),
        *(read, read, read, sync, use_common_name, use_own_name),
    )


class Versions(dict):
    def __init__(self, owner):
        super().__init__()
        self.owner = owner


def run_episode(options, draw, versions, team):
    """Returns what came of it."""
    try:
        session = dref.connect(options.url, workers=team)
    except dref.Error as error:
        if options.calm or error.code not in ("unavailable", "not_found"):
            raise
        time.sleep(0.05)
        return {"refused": 1}

    episode = None
    with contextlib.closing(session):
        try:
            episode = Episode(session, draw, options.calm, versions)
            steps = Episode.STEPS if options.calm else draw.choices(Episode.STEPS, k=60)
            for step in steps:
                step(episode)
        except dref.Error as error:
            if options.calm or error.code != "unavailable":
                raise
    return episode.tally if episode else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("owner", help="the start of names that no other client writes")
    parser.add_argument("seed")
    parser.add_argument("teams", nargs="+", help="workers for a session, with commas between them")
    parser.add_argument("--calm", action="store_true", help="once for each team, with no excuses")
    options = parser.parse_args()

    draw, versions = random.Random(options.seed), Versions(options.owner)
    teams = [team.split(",") for team in options.teams]
    signal.signal(signal.SIGTERM, lambda *_: teams.clear())

    while remaining := teams[:]:
        faulthandler.dump_traceback_later(2 * PATIENCE, exit=True)
        team = teams.pop() if options.calm else draw.choice(remaining)
        tally = run_episode(options, draw, versions, team)
        sys.stdout.write(f"{json.dumps(tally)}\n")  # in one piece, since clients share the file


if __name__ == "__main__":
    main()
