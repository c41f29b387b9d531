"""Decoding on one card, with graphs and without, beside transformers."""

import contextlib
import inspect
import os
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import transformers

import decoder
import dref
from measure import Row, interleave

SMOLLM2_135M = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "rope_theta": 100000.0,
    "rms_norm_eps": 1e-5,
    "initializer_range": 1 / 24,
    "tie_word_embeddings": True,
}
TINY = SMOLLM2_135M | {
    "hidden_size": 72,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "vocab_size": 128,
    "initializer_range": 0.5,
}

PROMPT = [7]  # with one token, every step is a decoding step
TOKENS, TINY_TOKENS = 256, 8
TARGET = 3
TOLERANCE = 1e-3  # of the largest logit


def write_checkpoint(folder: Path, shape: dict) -> None:
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**shape))
    model.to(torch.bfloat16).save_pretrained(folder)


def their_model(folder: Path, dtype: torch.dtype, device: torch.device) -> torch.nn.Module:
    return transformers.LlamaForCausalLM.from_pretrained(folder, dtype=dtype).to(device)


def their_tokens(model: torch.nn.Module, count: int) -> list[int]:
    """A bare loop, which unlike `generate` waits for the card only at its end."""
    tokens, cache = [torch.tensor([PROMPT], device=model.device)], None
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    for _ in range(count):
        output = model(tokens[-1], use_cache=True, **{name: cache})
        tokens.append(output.logits[:, -1:].argmax(-1))
        cache = output[name]
    return torch.cat(tokens[1:], 1)[0].tolist()


def our_tokens(model: decoder.Decoder, count: int) -> list[int]:
    return list(model.decode(PROMPT, count))


def check_tokens(tokens: list[int], reference: torch.nn.Module) -> None:
    """Random weights make near ties, after which texts part. So each is judged in dref's text."""
    ids = torch.tensor([PROMPT + tokens], device=reference.device)
    logits = reference(ids[:, :-1]).logits[0, len(PROMPT) - 1 :]
    chosen = logits.gather(1, ids[0, len(PROMPT) :, None])[:, 0]
    shortfall = ((logits.amax(1) - chosen).max() / logits.abs().max()).item()
    if not shortfall <= TOLERANCE:
        raise ArithmeticError(f"a token is {shortfall:.1e} of the top logit below transformers'")


def start(stack: contextlib.ExitStack, folder: Path, count: int, graphs: bool) -> decoder.Decoder:
    with mock.patch.dict(os.environ, DREF_NO_GRAPHS=str(int(not graphs))):
        session = stack.enter_context(contextlib.closing(dref.local(1, "cuda")))
    return decoder.load(session, folder, len(PROMPT) + count)


def rows(work: str, device: torch.device, rounds: int, tiny: bool) -> list[Row]:
    transformers.utils.logging.disable_progress_bar()
    count = TINY_TOKENS if tiny else TOKENS
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_checkpoint(folder, TINY if tiny else SMOLLM2_135M)
        graphed, plain = (start(stack, folder, count, graphs) for graphs in (True, False))

        tokens = our_tokens(graphed, count)
        check_tokens(tokens, their_model(folder, torch.float32, device))
        if tokens != our_tokens(plain, count):
            raise ArithmeticError("graphs chose other tokens than single launches")

        turns = {
            "graphed": partial(our_tokens, graphed, count),
            "plain": partial(our_tokens, plain, count),
            "theirs": partial(their_tokens, their_model(folder, torch.bfloat16, device), count),
        }
        speeds = {name: count / seconds for name, seconds in interleave(turns, rounds).items()}
        replays = graphed.s.status()["workers"][0]["graph_replays"]

    # One text was checked, and one warmed up.
    replayed = f"{replays / (count * (rounds + 2)):.0%} of tokens replayed"
    peer = speeds["theirs"], f"transformers {transformers.__version__}, eager"
    return [
        Row(f"{work}, with graphs ({replayed})", "tokens/s", speeds["graphed"], *peer, TARGET),
        Row(f"{work}, without graphs", "tokens/s", speeds["plain"], *peer, None),
    ]
