"""The language-model example against transformers, on the published models: `make test-models`."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import decoder
import dref
import generate
from config import Config

pytestmark = pytest.mark.timeout(900)

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPTS = [
    "Why is the sky blue?",
    "Hello",
    "def fibonacci(n):\n    # Naïve, and slow beyond n ≈ 35. Explain how memoisation would help, "
    "and then write a version that needs only a constant amount of memory.\n",
]
TOKENS = 32
TOLERANCE = 1e-3  # of the largest logit's magnitude, at each step


@dataclass
class Answer:
    prompt: list[int]
    tokens: list[int]
    logits: np.ndarray


@dataclass
class Reference:
    folder: Path
    tokenizer: transformers.PreTrainedTokenizerBase
    answers: list[Answer]


def encode(tokenizer, text):
    if not tokenizer.chat_template:
        return tokenizer(text).input_ids
    turn = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=True)[
        "input_ids"
    ]


@torch.inference_mode()
def answer(model, prompt):
    """Greedy decoding that goes on past an end token, so that every prompt gives TOKENS."""
    ids, cache, rows = torch.tensor([prompt]), None, []
    for _ in range(TOKENS):
        output = model(ids, cache=cache, use_cache=True)
        rows.append(output.logits[0, -1])
        ids, cache = rows[-1].argmax().reshape(1, 1), output.cache
    logits = torch.stack(rows).numpy()
    return Answer(prompt, logits.argmax(axis=1).tolist(), logits)


def answers_of(folder, prompts):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    return [answer(model, prompt) for prompt in prompts]


@pytest.fixture(scope="module", params=MODELS)
def reference(request):
    folder = generate.fetch(request.param, generate.DESCRIPTION + generate.WEIGHTS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = [encode(tokenizer, text) for text in PROMPTS]
    return Reference(folder, tokenizer, answers_of(folder, prompts))


def check_answers(folder, answers, workers):
    with dref.local(workers, "cpu") as s:
        model = decoder.load(s, folder, context=max(len(a.prompt) for a in answers) + TOKENS)
        for expected in answers:
            tokens, registers = zip(*model.generate(expected.prompt, TOKENS), strict=True)
            logits = np.concatenate([register.get(workers - 1) for register in registers])

            assert list(tokens) == expected.tokens
            errors = abs(logits - expected.logits).max(axis=1) / abs(expected.logits).max(axis=1)
            print(f"largest error: {errors.max():.1e} of the largest logit")
            assert errors.max() <= TOLERANCE


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_greedy_tokens_and_logits_match_transformers(reference, workers):
    check_answers(reference.folder, reference.answers, workers)


def test_a_checkpoint_in_several_files_with_its_own_output_layer(tmp_path):
    torch.manual_seed(1)
    config = transformers.LlamaConfig(
        vocab_size=301,
        hidden_size=96,
        intermediate_size=200,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=3,
        head_dim=24,
        rope_theta=500.0,
        initializer_range=0.2,
        tie_word_embeddings=False,
    )
    model = transformers.LlamaForCausalLM(config).to(torch.float16)
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    assert (tmp_path / "model.safetensors.index.json").exists()

    check_answers(tmp_path, answers_of(tmp_path, [[5, 300, 0, 151]]), workers=2)


def run_script(*arguments):
    command = [sys.executable, generate.__file__, "--device", "cpu", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_script_prints_the_text_that_transformers_would(reference):
    tokens = reference.answers[0].tokens
    ends = [i for i, token in enumerate(tokens) if token == reference.tokenizer.eos_token_id]
    text = reference.tokenizer.decode(tokens[: min(ends, default=TOKENS)])

    result = run_script("--model", reference.folder, "--tokens", TOKENS, PROMPTS[0])

    assert result.returncode == 0, result.stderr
    assert result.stdout.removeprefix(PROMPTS[0]) == text + "\n"


def test_too_many_workers_are_refused_before_the_weights_are_looked_for(reference, tmp_path):
    (tmp_path / "config.json").symlink_to(reference.folder / "config.json")
    limit = Config.read(tmp_path).kv_heads

    result = run_script("--model", tmp_path, "--workers", limit + 1, "Hello")

    assert result.returncode == 1
    assert f"runs on 1 to {limit} workers, not {limit + 1}" in result.stderr
    assert "Traceback" not in result.stderr
