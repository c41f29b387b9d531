"""SmolLM2-135M on two cores: beside llama.cpp and transformers, and on two workers beside one."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

import decoder
import dref
import generate
import llama_cpp
from bandwidth import memory_reader
from contest import let_peers_sleep, reuse_freed_memory
from measure import Row, best_of, shared_memory, timed
from proxy import Proxy

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
THREADS = 2
PROMPT = [19556]  # "Hello": with one token, every step is a decoding step
TOKENS = 64
PREFILLED = 512
PASSAGE = "Short waves of light are scattered more than long ones, and so the sky is blue. "
TRIAL_TOKENS, TRIAL_PREFILLED = 16, 128  # for choosing among a peer's settings
ROUNDS = 3
SCALING_ROUNDS = 10
DISTANCE_ROUNDS = 20
ROUND_TRIP = 0.01  # seconds

# The ways for dref to use both cores, as workers and the threads of each.
LAYOUTS = {"2 workers of 1 thread": (2, 1), "1 worker of 2 threads": (1, 2)}

# llama.cpp's dtypes for the same weights. The checkpoint is in bf16.
GGUF_DTYPES = {"16-bit": ["f16", "bf16"], "q8": ["q8"]}

# Of the largest logit. llama.cpp rounds activations to the weights' dtype, and dref does not.
TOLERANCES = {"16-bit": 0.02, "q8": 0.05}

Peer = TypeVar("Peer")


@functools.cache
def checkpoint() -> Path:
    return generate.fetch(MODEL, generate.DESCRIPTION + generate.WEIGHTS)


@functools.cache
def tokenizer() -> Tokenizer:
    return generate.read_tokenizer(checkpoint() / "tokenizer.json")


def passage(count: int) -> list[int]:
    return tokenizer().encode(PASSAGE * count).ids[:count]


@contextlib.contextmanager
def our_model(weights: str, workers: int, threads: int) -> Iterator[decoder.Decoder]:
    with dref.local(workers, "cpu", threads=threads) as s:
        yield decoder.load(s, checkpoint(), PREFILLED + 1, "q8" if weights == "q8" else None)


@contextlib.contextmanager
def our_models(weights: str) -> Iterator[dict[str, decoder.Decoder]]:
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(our_model(weights, *how)) for name, how in LAYOUTS.items()}


def our_tokens(model: decoder.Decoder, prompt: list[int] = PROMPT, count: int = TOKENS) -> list:
    return list(model.decode(prompt, count))


def our_timer(*arguments: object) -> Callable[[], float]:
    return timed(lambda: our_tokens(*arguments))


@contextlib.contextmanager
def llama_cpp_settings(weights: str) -> Iterator[list[llama_cpp.Setting]]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{dtype}.gguf") for dtype in GGUF_DTYPES[weights]]
        for path in paths:
            llama_cpp.write_gguf(checkpoint(), path.stem, path)
        yield [llama_cpp.Setting(path, flash, THREADS) for path in paths for flash in (False, True)]


def fastest(peers: Iterable[Peer], seconds: Callable[[Peer], float]) -> Peer:
    return min(peers, key=lambda peer: min(seconds(peer), seconds(peer)))


def check_logits(ours: list[np.ndarray], theirs: np.ndarray, weights: str, peer: object) -> None:
    error = np.abs(np.array(ours) - theirs).max() / np.abs(theirs).max()
    assert error <= TOLERANCES[weights], f"dref and {peer} differ by {error:.3f} of the top logit"


def check_llama_cpp(
    peer: llama_cpp.Setting, ids: list[int], batch: int, ours: list[np.ndarray], weights: str
) -> None:
    their_ids, theirs = peer.logits(tokenizer().decode(ids), batch)
    assert their_ids == ids, "llama.cpp read the text as other tokens"
    check_logits(ours, theirs, weights, peer)


def logits_in_steps(model: decoder.Decoder, ids: list[int]) -> np.ndarray:
    for pos, token in enumerate(ids):
        logits = model.forward(model.s.put(np.array([token], np.int64)), pos)
    return logits.get()[0]


def decode_rows(weights: str) -> Iterator[Row]:
    with our_models(weights) as models, llama_cpp_settings(weights) as settings:
        peer = fastest(settings, lambda setting: setting.seconds(0, TRIAL_TOKENS))

        ids = passage(TOKENS)
        check_llama_cpp(peer, ids, 1, [logits_in_steps(m, ids) for m in models.values()], weights)
        for model in models.values():
            in_steps = [token for token, _ in model.generate(PROMPT, TOKENS)]
            assert our_tokens(model) == in_steps, "the program chose other tokens than its steps"

        contestants = {name: our_timer(model) for name, model in models.items()}
        best = best_of(contestants | {"peer": lambda: peer.seconds(0, TOKENS)}, ROUNDS)
        for name in LAYOUTS:
            speeds = TOKENS / best[name], TOKENS / best["peer"]
            yield Row(f"SmolLM2 decode, {weights}, {name}", "tokens/s", *speeds, str(peer), 1.0)


def weight_bytes(model: decoder.Decoder) -> int:
    """What a step reads. The norms' gains and the KV cache add about a hundredth."""
    matrices = [w for layer in model.layers for w in layer.values() if len(w.shape()) == 2]
    count = sum(int(np.prod(w.shape())) for w in [*matrices, model.head])
    return count * 34 // 32 if model.quantize else count * 2


def decode_side_by_side(*models: decoder.Decoder) -> None:
    """Each does its share of the tokens as a text of its own, and so waits for no other."""
    texts = [model.decode(PROMPT, TOKENS // len(models)) for model in models]
    assert len(list(zip(*texts, strict=True))) == TOKENS // len(models)


def scaling_rows(weights: str) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        one, other, two = (stack.enter_context(our_model(weights, n, 1)) for n in (1, 1, 2))
        assert our_tokens(one) == our_tokens(two), "1 worker and 2 chose different tokens"

        size = weight_bytes(one)
        read_on_one, read_on_two = (stack.enter_context(memory_reader(size, n)) for n in (1, 2))
        contestants = {
            "one": our_timer(one),
            "two": our_timer(two),
            "apart": timed(lambda: decode_side_by_side(one, other)),
            "limit": lambda: read_on_two(TOKENS),
            "limit of one": lambda: read_on_one(TOKENS),
            "burst": read_on_two,
        }
        best = best_of(contestants, SCALING_ROUNDS)

    work, speed = f"SmolLM2 decode, {weights}, 2 workers of 1 thread", TOKENS / best["two"]
    yield Row(work, "tokens/s", speed, TOKENS / best["one"], "1 worker of 1 thread", 1.7)
    yield Row(work, "tokens/s", speed, TOKENS / best["apart"], "2 lone workers, in all", None)

    work, gigabytes = f"its {size >> 20} MiB of weights, read", size / 1e9
    both, single = gigabytes / best["limit"], gigabytes / best["limit of one"]
    peers = {f"2 bare threads, {TOKENS} times": both, "their best pass": gigabytes / best["burst"]}
    for name, rate in peers.items():
        yield Row(f"{work} by those workers", "GB/s", gigabytes * speed, rate, name, None)
    yield Row(f"{work} by 2 bare threads", "GB/s", both, single, "1 bare thread", None)


def distance_rows() -> Iterator[Row]:
    """Both sessions go through a proxy, so that only its delay differs."""
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(dref.local(THREADS, "cpu", threads=1))
        near, far = (stack.enter_context(Proxy(cluster.url, delay)) for delay in (0, ROUND_TRIP))

        def timer_through(proxy: Proxy) -> Callable[[], float]:
            with shared_memory(False):
                s = stack.enter_context(dref.connect(proxy.url))
            return our_timer(decoder.load(s, checkpoint(), TOKENS + 1, "q8"))

        timers = {"near": timer_through(near), "far": timer_through(far)}
        best = best_of(timers, DISTANCE_ROUNDS)

        before = far.turns
        timers["far"]()
        turns = far.turns - before

    work = f"SmolLM2 decode of {TOKENS} tokens, q8, over a round trip of {ROUND_TRIP * 1e3:g} ms"
    budget = best["near"] + 3 * ROUND_TRIP
    beside = "with no delay, + 3 round trips"
    yield Row(work, "ms", best["far"] * 1e3, budget * 1e3, beside, 1.0, lower_is_better=True)
    yield Row("its round trips, counted", "trips", turns, 3, "the limit", 1.0, lower_is_better=True)


class Transformers:
    def __init__(self, dtype: torch.dtype) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint(), dtype=dtype)

    def __str__(self) -> str:
        return f"transformers, {str(self.model.dtype).removeprefix('torch.')}"

    @torch.inference_mode()
    def logits(self, ids: list[int]) -> np.ndarray:
        return self.model(torch.tensor([ids]), logits_to_keep=1).logits[0, 0].float().numpy()

    def seconds(self, ids: list[int]) -> float:
        seconds = timed(lambda: self.logits(ids))()
        let_peers_sleep()
        return seconds


def prefill_rows(weights: str) -> Iterator[Row]:
    reuse_freed_memory()
    torch.set_num_threads(THREADS)
    ids = passage(PREFILLED)

    with our_models(weights) as models, llama_cpp_settings(weights) as settings:
        logits = [model.prefill(ids, 1).get()[0] for model in models.values()]
        contestants = {name: our_timer(model, ids, 1) for name, model in models.items()}

        cpp = fastest(settings, lambda setting: setting.seconds(TRIAL_PREFILLED, 0))
        check_llama_cpp(cpp, ids, PREFILLED, logits, weights)
        contestants[str(cpp)] = lambda: cpp.seconds(PREFILLED, 0)

        dtypes = torch.float32, torch.bfloat16
        hf = fastest(map(Transformers, dtypes), lambda peer: peer.seconds(ids[:TRIAL_PREFILLED]))
        check_logits(logits, hf.logits(ids), weights, hf)
        contestants[str(hf)] = lambda: hf.seconds(ids)
        best = best_of(contestants, ROUNDS)

    faster = min(best.keys() - LAYOUTS.keys(), key=best.get)
    for name in LAYOUTS:
        work = f"SmolLM2 prefill of {PREFILLED} tokens, {weights}, {name}"
        yield Row(work, "tokens/s", PREFILLED / best[name], PREFILLED / best[faster], faster, 0.9)
