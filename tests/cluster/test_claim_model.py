"""Random command streams with injected failures, on real workers and on claim_model.py.

Each command is a line of Python, compiled under its number as file name. So a claim's `source` says
which command failed, and a stream that goes wrong is printed as a script that repeats it.
"""

import random

import numpy as np
import pytest

import devices
import dref
import support
from claim_model import Claim, Fault, Model

WORKERS = 3
STEPS = 150
MOST_REGISTERS = 6

# `pair` and `double` fail before they write, and `bump` on its second element.
TASKS = """
task pair(x: i64[N], bad: i64) -> (y: i64[N], z: i64[N]) {
    assert bad == 0, "injected"
    y[i] = x[i] + 1
    z[i] = x[i] + 2
}
task double(x: i64[N], bad: i64) -> (y: i64[N] shares x) {
    assert bad == 0, "injected"
    y[i] = x[i] * 2
}
task bump(x: i64[N], steps: i64[K], at: i64[2]) -> (y: i64[N] shares x) {
    y[i] = x[i] + steps[at[i % 2]]
}
"""
PRELUDE = f"""
pair, double, bump = (s.task({TASKS!r}, name) for name in ("pair", "double", "bump"))
"""


def add(_, a, b):
    if a.shape != b.shape:
        raise Fault("invalid_argument")
    return [a + b]


def same_shapes(values):
    for member, value in enumerate(values):
        if value.shape != values[0].shape:
            raise Fault("mismatch", member=member)
    return values


COLLECTIVES = {
    "allreduce": lambda values: [sum(same_shapes(values))] * len(values),
    "reduce": lambda values: [sum(same_shapes(values))] + [None] * (len(values) - 1),
}


class Stream:
    def __init__(self, session, seed):
        self.random = random.Random(f"{support.SEED}/{seed}")
        self.model = Model(WORKERS)
        self.registers = {}
        self.roots = {}
        self.script = []
        self.scope = {"s": session}
        self.run(PRELUDE)

    def run(self, line):
        self.script.append(line)
        exec(compile(line, str(self.model.step), "exec"), self.scope)

    def ask(self, expression):
        """The expression's value, or the error that it raises."""
        try:
            self.run(f"answer = {expression}")
        except dref.Error as error:
            return error
        return self.scope.pop("answer")

    # ---- Choices ----

    def chance(self, probability):
        return self.random.random() < probability

    def any_name(self):
        return self.random.choice(list(self.registers))

    def some_ranks(self):
        count = self.random.randint(1, WORKERS) if self.chance(0.2) else WORKERS
        return sorted(self.random.sample(range(WORKERS), count))

    def victims(self):
        """For each rank, 1 if it is to fail."""
        probability = self.random.choice([0, 0, 0, 0.4, 1])
        return [int(self.chance(probability)) for _ in range(WORKERS)]

    def outputs(self, count, ranks, avoid=()):
        """Names for the outputs, which are made if they are new, and the text for out=."""
        old = [name for name in self.registers if name not in avoid]
        self.random.shuffle(old)
        names, outs = [], []
        for index in range(count):
            reused = old.pop() if old and self.chance(0.5) else None
            names.append(reused or f"r{self.model.step}_{index}")
            outs.append(str(reused))
            self.registers.setdefault(names[-1], self.model.fresh(ranks))
        return names, outs[0] if count == 1 else f"[{', '.join(outs)}]"

    def command(self, template, inputs, count, ranks, apply):
        """Runs `template` on inputs {0} and {1} into {out}, and `apply` on the model."""
        spent = {name for name in sorted(set(inputs)) if self.chance(0.2)}
        names, out = self.outputs(count, ranks, avoid=spent)
        operands = [name + ".last()" * (name in spent) for name in inputs]
        self.run(f"{', '.join(names)} = {template.format(*operands, out=out)}")

        apply([self.registers[name] for name in inputs], [self.registers[name] for name in names])
        for name in spent:
            del self.registers[name]

    def call(self, template, compute, inputs, count=1):
        ranks = self.some_ranks()
        self.command(
            template.replace("...", f"out={{out}}, on={ranks}"),
            inputs,
            count,
            ranks,
            lambda ins, outs: self.model.call(compute, ins, outs, ranks),
        )

    def call_in_place(self, template, compute, inputs):
        ranks = self.some_ranks()
        self.run(f"with s.on({ranks}): {template.format(*inputs)}")
        registers = [self.registers[name] for name in inputs]
        self.model.call(compute, registers, registers[:1], ranks, in_place=True)

    # ---- Commands ----

    def put(self):
        def value():
            size = 3 if self.chance(0.04) else 2
            return None if self.chance(0.04) else [self.random.randint(1, 99) for _ in range(size)]

        ranks = self.some_ranks()
        values = {rank: value() for rank in ranks}

        def apply(_, outputs):
            for rank, value in values.items():
                self.model.write(outputs[0], rank, value and np.array(value))

        template = f"s.put_each({list(values.values())}, out={{out}}, on={ranks})"
        self.command(template, [], 1, ranks, apply)

    def copy(self):
        self.call("{0}.copy(...)", lambda _, x: [x], [self.any_name()])

    def add(self):
        self.call("s.call('add', {0}, {1}, ...)", add, [self.any_name(), self.any_name()])

    def add_in_place(self):
        self.call_in_place("{0} += {1}", add, [self.any_name(), self.any_name()])

    def asserting(self, compute):
        """Puts the input `bad`, and returns `compute` with the failures that this causes."""
        victims = self.victims()

        def guarded(rank, x):
            if victims[rank]:
                raise Fault("assertion")
            return compute(x)

        self.run(f"bad = s.put_each({victims})")
        return guarded

    def pair(self):
        compute = self.asserting(lambda x: [x + 1, x + 2])
        self.call("pair({0}, bad, ...)", compute, [self.any_name()], count=2)

    def double(self):
        self.call_in_place("double({0}, bad)", self.asserting(lambda x: [x * 2]), [self.any_name()])

    def bump(self):
        victims = self.victims()

        def compute(rank, x):
            if victims[rank]:
                raise Fault("out_of_range", midway=True)
            return [x + 7]

        self.run(f"at = s.put_each({[[0, victim] for victim in victims]})")
        name = self.any_name()
        self.call_in_place("bump({0}, [7], at)", compute, [name])

        # How far a late fault reaches depends on timing, unless a read puts a fence behind it.
        if devices.ON_CUDA and any(victims):
            self.run("at.get()")
            self.model.make_late(self.registers[name], "out_of_range")

    def collective(self):
        kind = self.random.choice(list(COLLECTIVES))
        ranks = self.some_ranks()
        members = self.random.sample(ranks, len(ranks))
        cut = self.random.randrange(len(members)) if self.chance(0.4) else 0
        groups = [group for group in (members[:cut], members[cut:]) if group]
        self.command(
            f"s.{kind}({{0}}, groups={groups}, out={{out}}, on={ranks})",
            [self.any_name()],
            1,
            ranks,
            lambda ins, outs: self.model.collect(COLLECTIVES[kind], ins[0], outs[0], groups),
        )

    def free(self):
        name = self.any_name()
        self.run(self.random.choice([f"del {name}", f"{name}.free()"]))
        del self.registers[name]

    # ---- Questions ----

    def root_of(self, error):
        """The number of the command that failed. Root ids must be one for each, and in order."""
        assert isinstance(error, dref.Error) and error.source, f"expected a claim, got {error!r}"
        step = int(error.source.partition(":")[0])
        assert self.roots.setdefault(step, error.root) == error.root
        ids = [self.roots[known] for known in sorted(self.roots)]
        assert ids == sorted(set(ids))
        return step

    def expect_claim(self, error, claim):
        assert Claim(self.root_of(error), error.worker, error.depth, error.code) == claim
        self.model.see(claim)

    def get(self, name=None, rank=None):
        last = name is None and self.chance(0.15)
        name = name or self.any_name()
        rank = self.random.randrange(WORKERS) if rank is None else rank
        slot = self.registers[name][rank]

        answer = self.ask(f"{name}{'.last()' * last}.get({rank})")
        if slot.claim:
            self.expect_claim(answer, slot.claim)
        elif slot.value is None:
            assert isinstance(answer, dref.Error) and answer.code == "absent", answer
        else:
            np.testing.assert_array_equal(answer, slot.value, strict=True)
        if last:
            del self.registers[name]

    def error(self):
        name = self.any_name()
        claims = [slot.claim for slot in self.registers[name] if slot.claim]
        answer = self.ask(f"{name}.error()")
        if claims:
            self.expect_claim(answer, min(claims))
        else:
            assert answer is None

    def rollback(self):
        claimed = [name for name, slots in self.registers.items() if any(s.claim for s in slots)]
        name = self.random.choice(claimed or [self.any_name()])
        answer = self.ask(f"{name}.rollback()")
        assert self.model.can_roll_back(self.registers[name]) in (None, answer is None), answer
        if answer is None:
            self.model.roll_back(self.registers[name])
        else:
            assert answer.code == "mismatch"

    def sync(self):
        while self.model.unseen:
            self.expect_claim(self.ask("s.sync()"), min(self.model.unseen.values()))
        assert self.ask("s.sync()") is None

    def advance(self):
        self.model.step += 1
        if len(self.registers) < 2:
            return self.put()
        if len(self.registers) > MOST_REGISTERS:
            return self.free()
        # A session keeps only its first few unseen failures.
        if len(self.model.unseen) > 5:
            return self.sync()

        commands = [self.copy, self.add, self.add_in_place, self.pair, self.double, self.bump]
        often = [self.collective, self.get, self.rollback]
        rarely = [self.free, self.error, self.sync]
        return self.random.choice([self.put] * 5 + often * 2 + commands + rarely)()

    def check_everything(self):
        for name in self.registers:
            for rank in range(WORKERS):
                self.get(name, rank)
        self.sync()


@pytest.mark.parametrize("seed", support.sample(range(200), 25))
def test_a_random_stream_follows_the_claim_rules(connect, seed):
    stream = Stream(connect(WORKERS), seed)
    try:
        for _ in range(STEPS):
            stream.advance()
        stream.check_everything()
    finally:
        print("\n".join(stream.script))


def test_streams_leave_nothing_behind(daemons):
    def holdings():
        workers = session.status()["workers"]
        return [(worker["registers"], worker["claims"], worker["bytes"]) for worker in workers]

    with daemons.start(WORKERS).connect() as session:
        for seed in range(5):
            stream = Stream(session, seed)
            for _ in range(STEPS):
                stream.advance()
            stream.sync()
            stream.scope.clear()
        support.wait_until(lambda: holdings() == [(0, 0, 0)] * WORKERS, "all registers to go")
