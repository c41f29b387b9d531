"""The cost of a command in a session that holds a million registers, beside one with a thousand."""

import time

import dref
from measure import Row, best_of

FEW, MANY = 1_000, 1_000_000
WORKERS = 2
CALLS = 100_000
TRIPS = 300
SESSIONS = 20
ROUNDS = 9
FLAT = 1.2


def chained_calls(s, live):
    total = live[0]
    for _ in range(CALLS):
        total = total + 1
    assert total.get() == CALLS
    return CALLS


def replacing_calls(s, live):
    """A thousand registers, spread evenly over all that live, are made anew in turn."""
    places = range(0, len(live), len(live) // FEW)
    for _ in range(CALLS // FEW):
        for place in places:
            live[place] = live[place] * 1
    assert live[places[-1]].get() == 0
    return CALLS


def reads(s, live):
    for place in range(TRIPS):
        assert live[place].get() == 0
    return TRIPS


def other_sessions(s, live):
    for _ in range(SESSIONS):
        with dref.connect(s.url) as other:
            assert other.zeros([1], "f32").get() == 0
    return SESSIONS


WORK = {
    "a pipelined call": chained_calls,
    "a call that replaces an old register": replacing_calls,
    "a read": reads,
    "another session's whole life": other_sessions,
}


def timer(work, s, live):
    def microseconds():
        start = time.perf_counter()
        count = work(s, live)
        return 1e6 * (time.perf_counter() - start) / count

    return microseconds


def fill(s, count):
    """Each register has a buffer of its own."""
    zero = s.zeros([1], "f32")
    live = [zero * 1 for _ in range(count)]
    s.sync()
    return s, live


def rows():
    with dref.local(WORKERS, "cpu", threads=1) as a, dref.local(WORKERS, "cpu", threads=1) as b:
        sides = {FEW: fill(a, FEW), MANY: fill(b, MANY)}
        for name, work in WORK.items():
            best = best_of({count: timer(work, *side) for count, side in sides.items()}, ROUNDS)
            title = f"{name}, among a million registers"
            yield Row(title, "µs", best[MANY], best[FEW], "a thousand", FLAT, lower_is_better=True)
