"""Choosing each token from its logits, on the workers."""

import hashlib
import math
from pathlib import Path

import numpy as np

import dref
from dref import Register

TASKS = Path(__file__).with_name("sample.task").read_text("utf-8")

COLDEST, HOTTEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)

Position = int | Register  # in a program, its parameter


class Sampler:
    """Draws from softmax(logits / temperature), or at a temperature of 0 takes the likeliest."""

    def __init__(self, s: dref.Session, vocabulary: int) -> None:
        self.s = s
        self.noise = s.task(TASKS, "noise", N=2 * (math.isqrt(vocabulary - 1) + 1))
        self.sample = s.task(TASKS, "sample")

    def __call__(self, logits: Register, pos: Position, temperature: float, seed: int) -> Register:
        """The token [1] for `logits` [1, V]. Its luck depends only on `seed` and `pos`."""
        if not temperature >= 0:
            raise ValueError(f"the temperature must be 0 or more, not {temperature}")
        if temperature < COLDEST:
            return self.s.call("argmax", logits, axis=1)

        noise = self.noise(key_of(seed), pos)
        token: Register = self.sample(logits, noise, min(temperature, HOTTEST))
        return token


def key_of(seed: int) -> int:
    """The generator needs an odd key with irregular digits, which a small seed is not."""
    return int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8]) >> 1 | 1
