"""The claim rules of docs/concepts.md as a small model, with no cluster and no dref in it.

A register is a list with a Slot for each rank. Commands are numbered by `Model.step`, and a root
failure is known by the number of the command that failed.
"""

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True, order=True)
class Claim:
    """Of several, the least is passed on."""

    root: int
    worker: int
    depth: int
    code: str


class Fault(Exception):
    """Raised by the arithmetic of a command."""

    def __init__(self, code, midway=False, member=0):
        self.code = code
        self.midway = midway  # it may have begun to write
        self.member = member  # of a collective: the one to blame


@dataclass
class Slot:
    value: np.ndarray | None = None  # None is absent. Under a claim, this is the old value.
    written: int | None = None  # the command that wrote it; None if there never was a value
    claim: Claim | None = None
    attempts: list = field(default_factory=list)  # (command, its ranks) that claimed it since
    doubtful: bool = False  # one of them may have changed the old value


class Model:
    def __init__(self, workers):
        self.workers = workers
        self.step = 0
        self.unseen = {}  # by root

    def fresh(self, ranks):
        """A register for a command on `ranks` to write. Elsewhere its value is "absent"."""
        return [Slot(written=None if rank in ranks else self.step) for rank in range(self.workers)]

    def write(self, out, rank, value):
        out[rank] = Slot(value, self.step)

    def hide(self, out, rank, claim, ranks):
        out[rank].claim = claim
        out[rank].attempts.append((self.step, ranks))

    def fail(self, rank, code):
        claim = Claim(self.step, rank, 0, code)
        self.unseen[self.step] = min(claim, self.unseen.get(self.step, claim))
        return claim

    def obstacle(self, rank, slots):
        """The claim that stops a command from running on these inputs, if any."""
        if claims := [slot.claim for slot in slots if slot.claim]:
            first = min(claims)
            return replace(first, depth=first.depth + 1)
        return self.fail(rank, "absent") if any(slot.value is None for slot in slots) else None

    def call(self, compute, inputs, outputs, ranks, in_place=False):
        """compute(rank, *values) gives one value for each output, or raises Fault."""
        for rank in ranks:
            slots = [register[rank] for register in inputs]
            claim = self.obstacle(rank, slots)
            if not claim:
                try:
                    values = compute(rank, *(slot.value for slot in slots))
                except Fault as fault:
                    claim = self.fail(rank, fault.code)
                    outputs[0][rank].doubtful |= in_place and fault.midway
            for index, out in enumerate(outputs):
                if claim:
                    self.hide(out, rank, claim, ranks)
                else:
                    self.write(out, rank, values[index])

    def make_late(self, out, code):
        """Makes this step's faults with `code` late ones, with a fence just after them."""
        faults = [
            s.claim for s in out if s.claim and s.claim.root == self.step and s.claim.code == code
        ]
        for rank, slot in enumerate(out):
            if faults and (slot.claim in faults or slot.written == self.step):
                out[rank] = Slot()
                self.hide(out, rank, min(faults), range(self.workers))

    def collect(self, combine, source, out, groups):
        """combine(values) gives one value for each member of a group, or raises Fault."""
        ranks = [rank for group in groups for rank in group]
        for group in groups:
            # Each member judges its own input before the vote, and may fail whatever others say.
            votes = [self.obstacle(rank, [source[rank]]) for rank in group]
            claim = min(filter(None, votes), default=None)
            if not claim:
                try:
                    values = combine([source[rank].value for rank in group])
                except Fault as fault:
                    claim = self.fail(group[fault.member], fault.code)
            for index, rank in enumerate(group):
                if claim:
                    self.hide(out, rank, claim, ranks)
                else:
                    self.write(out, rank, values[index])

    def can_roll_back(self, register):
        """True or False; None where the rules allow either, since a value may have been touched."""
        for slot in register:
            for step, ranks in slot.attempts:
                kept = (register[rank].written for rank in ranks)
                if not all(written is not None and written < step for written in kept):
                    return False
        return None if any(slot.doubtful for slot in register) else True

    def roll_back(self, register):
        register[:] = [Slot(slot.value, slot.written) for slot in register]

    def see(self, claim):
        self.unseen.pop(claim.root, None)
