"""GPT-2 on two workers of one thread: speed beside transformers on two threads, and memory."""

import re
from pathlib import Path

import torch
import transformers

import decoder
import dref
import generate
from measure import Row, interleave

MODEL = "openai-community/gpt2"
WORKERS = 2
PROMPT = [15496]  # "Hello": with one token, every step is a decoding step
TOKENS = 64
ROUNDS = 5
MIB = 1 << 20
ALLOWANCE = 64 * MIB


@torch.inference_mode()
def peer_tokens(model):
    """A bare loop over the KV cache, which spares transformers the bookkeeping of generate()."""
    ids, cache, tokens = torch.tensor([PROMPT]), None, []
    for _ in range(TOKENS):
        output = model(ids, cache=cache, use_cache=True)
        ids, cache = output.logits[:, -1:].argmax(dim=2), output.cache
        tokens.append(ids.item())
    return tokens


def our_tokens(model):
    return list(model.decode(PROMPT, TOKENS))


def resident_bytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"^VmRSS:\s*(\d+) kB", status, re.MULTILINE)[1]) * 1024


def memory_row(ours, peer):
    """The share is an even one of the peer's parameters, and of a cache with every row in use."""
    weights = sum(parameter.nbytes for parameter in peer.parameters())
    cache = 2 * peer.config.n_layer * ours.context * peer.config.n_embd * 4
    budget = (weights + cache) / WORKERS + ALLOWANCE

    largest = max(resident_bytes(worker["pid"]) for worker in ours.s.status()["workers"])
    work, limit = "a worker's resident memory with GPT-2", "its share + 64 MiB"
    return Row(work, "MiB", largest / MIB, budget / MIB, limit, 1.0, lower_is_better=True)


def rows():
    folder = generate.fetch(MODEL, generate.DESCRIPTION + generate.WEIGHTS)
    torch.set_num_threads(WORKERS)
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()

    with dref.local(WORKERS, "cpu", threads=1) as s:
        ours = decoder.load(s, folder, context=len(PROMPT) + TOKENS)
        assert our_tokens(ours) == peer_tokens(peer), "dref and transformers chose different tokens"
        best = interleave(
            {"ours": lambda: our_tokens(ours), "peer": lambda: peer_tokens(peer)}, ROUNDS
        )

        work, speeds = (
            "GPT-2 decode, 2 workers of 1 thread",
            (TOKENS / best["ours"], TOKENS / best["peer"]),
        )
        yield Row(work, "tokens/s", *speeds, "transformers, 2 threads", 1.0)
        yield memory_row(ours, peer)
