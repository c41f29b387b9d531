"""The language-model example against transformers, on the published models: `make test-models`."""

import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import Mock

import gguf
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.decoders import Metaspace
from tokenizers.models import WordLevel

import decoder
import devices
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
FAKE_TOKENS = 3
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


def round_matrices(model, quantize):
    """Leaves of each matrix what gguf's quantisation would."""
    for name, weight in model.named_parameters():
        if weight.ndim == 2 and "wpe" not in name:
            is_end = weight.shape[0] == model.config.vocab_size
            kind = gguf.GGMLQuantizationType["Q8_0" if is_end else f"{quantize.upper()}_0"]
            blocks = gguf.quantize(weight.detach().numpy(), kind)
            weight.data = torch.from_numpy(gguf.dequantize(blocks, kind))


def answers_of(folder, prompts, quantize=None):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    if quantize:
        round_matrices(model, quantize)
    return [answer(model, prompt) for prompt in prompts]


@pytest.fixture(scope="module", params=MODELS)
def reference(request):
    folder = generate.fetch(request.param, generate.DESCRIPTION + generate.WEIGHTS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = [encode(tokenizer, text) for text in PROMPTS]
    return Reference(folder, tokenizer, answers_of(folder, prompts))


def check_answers(folder, answers, workers, device="cpu", quantize=None):
    with dref.local(workers, device) as s:
        context = max(len(a.prompt) for a in answers) + TOKENS
        model = decoder.load(s, folder, context, quantize)
        for expected in answers:
            steps = model.generate(expected.prompt, len(expected.tokens))
            tokens, registers = zip(*steps, strict=True)
            logits = np.concatenate([register.get(workers - 1) for register in registers])

            assert list(tokens) == expected.tokens
            assert list(model.decode(expected.prompt, len(tokens))) == expected.tokens
            errors = abs(logits - expected.logits).max(axis=1) / abs(expected.logits).max(axis=1)
            print(f"largest error: {errors.max():.1e} of the largest logit")
            assert errors.max() <= TOLERANCE


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_greedy_tokens_and_logits_match_transformers(reference, workers):
    check_answers(reference.folder, reference.answers, workers)


@pytest.mark.parametrize(("quantize", "workers"), [("q8", 2), ("q4", 3)])
def test_a_quantised_model_matches_transformers_on_rounded_weights(reference, quantize, workers):
    answers = answers_of(reference.folder, [reference.answers[0].prompt], quantize)
    check_answers(reference.folder, answers, workers, quantize=quantize)


def test_the_script_quantises(reference):
    tokens = answers_of(reference.folder, [reference.answers[0].prompt], "q4")[0].tokens[:8]

    result = run_script("--model", reference.folder, "--tokens", 8, "--quantize", "q4", PROMPTS[0])

    assert result.returncode == 0, result.stderr
    assert result.stdout.removeprefix(PROMPTS[0]) == reference.tokenizer.decode(tokens) + "\n"


@devices.needs_cuda
def test_the_cuda_backend_matches_transformers(reference, monkeypatch):
    """On the fakes, which are slow, unless DREF_TEST_DEVICE=gpu."""
    for name, value in devices.environment(devices.CUDA).items():
        monkeypatch.setenv(name, value)

    answers = reference.answers
    if devices.CUDA == "fake":
        monkeypatch.setenv("DREF_CACHE_DIR", str(devices.BUILD / "test-cache"))
        first = min(answers, key=lambda answer: len(answer.prompt))
        answers = [Answer(first.prompt, first.tokens[:FAKE_TOKENS], first.logits[:FAKE_TOKENS])]
    check_answers(reference.folder, answers, workers=2, device="cuda")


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


def test_the_script_samples_by_its_seed(reference):
    def text(seed, workers):
        sampling = ["--temperature", 1.5, "--seed", seed, "--workers", workers]
        result = run_script("--model", reference.folder, "--tokens", 12, *sampling, PROMPTS[0])
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert text(1, workers=1) == text(1, workers=2) != text(2, workers=2)


def test_ctrl_c_ends_the_script_quietly_in_mid_text():
    arguments = ["--model", "openai-community/gpt2", "--tokens", "1000", "Hello"]
    command = [sys.executable, generate.__file__, "--device", "cpu", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as script:
        script.stdout.read(len("Hello") + 10)
        script.send_signal(signal.SIGINT)
        rest, errors = script.communicate()

    assert script.returncode == 130
    assert len(rest) < 1000
    assert b"Traceback" not in errors


def test_the_first_token_keeps_its_space(capsys):
    tokenizer = Tokenizer(WordLevel({"\u2581one": 0, "\u2581two": 1}))
    tokenizer.decoder = Metaspace()
    model = Mock(config=Mock(end_tokens=()))
    model.decode = lambda prompt, count, *_: (1 for _ in range(count))

    generate.stream(model, tokenizer, [0], 2)

    assert capsys.readouterr().out == " two two\n"


def test_a_chat_template_gets_no_unset_token_and_may_fail(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": null, "eos_token": "$"}')
    template = tmp_path / "chat_template.jinja"

    template.write_text("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}")
    assert generate.as_chat(tmp_path, "{{ 1 }}") == "{{ 1 }}$"
    template.write_text("{{ unknown() }}")
    with pytest.raises(ValueError, match="--raw"):
        generate.as_chat(tmp_path, "Hello")


def test_a_truncated_tokenizer_is_named(reference, tmp_path):
    (tmp_path / "config.json").symlink_to(reference.folder / "config.json")
    whole = (reference.folder / "tokenizer.json").read_bytes()
    (tmp_path / "tokenizer.json").write_bytes(whole[:1000])

    result = run_script("--model", tmp_path, "Hello")

    assert result.returncode == 1
    assert "tokenizer.json is damaged" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_prompt_that_is_not_utf8_is_refused(tmp_path):
    result = run_script("--model", tmp_path, "caf\udce9")
    assert (result.returncode, "not UTF-8" in result.stderr) == (2, True)


def test_too_many_workers_are_refused_before_the_weights_are_looked_for(reference, tmp_path):
    (tmp_path / "config.json").symlink_to(reference.folder / "config.json")
    limit = Config.read(tmp_path).kv_heads

    result = run_script("--model", tmp_path, "--workers", limit + 1, "Hello")

    assert result.returncode == 1
    assert f"runs on 1 to {limit} workers, not {limit + 1}" in result.stderr
    assert "Traceback" not in result.stderr
