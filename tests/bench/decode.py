"""The language-model example. `decode:WORD` runs only the parts whose names have the word."""

from collections.abc import Iterator
from functools import partial

import gpt2
import smollm
from measure import Missing, Row, Skipped

PARTS = {
    "GPT-2": gpt2.rows,
    "SmolLM2 decode, 16-bit": partial(smollm.decode_rows, "16-bit"),
    "SmolLM2 decode, q8": partial(smollm.decode_rows, "q8"),
    "SmolLM2 prefill, 16-bit": partial(smollm.prefill_rows, "16-bit"),
    "SmolLM2 prefill, q8": partial(smollm.prefill_rows, "q8"),
    "SmolLM2 scaling, 16-bit": partial(smollm.scaling_rows, "16-bit"),
    "SmolLM2 scaling, q8": partial(smollm.scaling_rows, "q8"),
    "SmolLM2 at a distance": smollm.distance_rows,
}


def rows(word: str = "") -> Iterator[Row | Skipped]:
    for name, part in PARTS.items():
        try:
            yield from part() if word in name else ()
        except Missing as missing:
            yield Skipped(name, str(missing))
