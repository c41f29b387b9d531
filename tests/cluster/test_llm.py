"""The language-model example on tiny random checkpoints, against NumPy with no cache or shards."""

import json
import signal
from unittest import mock

import numpy as np
import pytest

import decoder
import dref
import support
from proxy import Proxy

VOCABULARY, POSITIONS, LAYERS, WIDTH, HIDDEN = 53, 72, 2, 48, 70
PROMPT = [52, 0, 17, 18, 35]
TOKENS = 6

GPT2 = {
    "model_type": "gpt2",
    "vocab_size": VOCABULARY,
    "n_positions": POSITIONS,
    "n_layer": LAYERS,
    "n_embd": WIDTH,
    "n_head": 3,
    "layer_norm_epsilon": 1e-5,
}
LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "max_position_embeddings": POSITIONS,
    "num_hidden_layers": LAYERS,
    "hidden_size": WIDTH,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "tie_word_embeddings": True,
}


def gpt2_shapes():
    matrices = {
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "mlp.c_fc": (WIDTH, HIDDEN),
        "mlp.c_proj": (HIDDEN, WIDTH),
    }
    layer = matrices | {"ln_1": (WIDTH,), "ln_2": (WIDTH,)}
    parts = {f"h.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    for name, shape in (parts | {"ln_f": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


def llama_shapes():
    layer = {
        "input_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (WIDTH // 2, WIDTH),
        "self_attn.v_proj": (WIDTH // 2, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "post_attention_layernorm": (WIDTH,),
        "mlp.gate_proj": (HIDDEN, WIDTH),
        "mlp.up_proj": (HIDDEN, WIDTH),
        "mlp.down_proj": (WIDTH, HIDDEN),
    }
    parts = {f"layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    parts |= {"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)}
    return {f"model.{name}.weight": shape for name, shape in parts.items()}


def heads_of(x, count):
    return x.reshape(len(x), count, -1).swapaxes(0, 1)


def attention(q, k, v):
    k, v = (np.repeat(part, len(q) // len(part), axis=0) for part in (k, v))
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2])
    weights = np.tril(np.exp(scores - scores.max(axis=2, keepdims=True)))
    return np.hstack(weights / weights.sum(axis=2, keepdims=True) @ v)


def gpt2_logits(w, ids):
    def affine(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids] + w["wpe.weight"][: len(ids)]
    for n in range(LAYERS):
        qkv = heads_of(affine(norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn"), 9)
        x = x + affine(attention(*np.split(qkv, 3)), f"h.{n}.attn.c_proj")
        h = affine(norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + affine(h, f"h.{n}.mlp.c_proj")
    return norm(x, "ln_f")[-1] @ w["wte.weight"].T


def llama_logits(w, ids):
    def linear(x, name):
        return x @ w[f"model.{name}.weight"].T

    def norm(x, name):
        return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5) * w[f"model.{name}.weight"]

    def rope(x):
        half = x.shape[2] // 2
        angles = np.outer(np.arange(len(ids)), LLAMA["rope_theta"] ** (-np.arange(half) / half))
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=2)

    x = w["model.embed_tokens.weight"][ids]
    for layer in (f"layers.{n}" for n in range(LAYERS)):
        h = norm(x, f"{layer}.input_layernorm")
        q = rope(heads_of(linear(h, f"{layer}.self_attn.q_proj"), 6))
        k = rope(heads_of(linear(h, f"{layer}.self_attn.k_proj"), 3))
        v = heads_of(linear(h, f"{layer}.self_attn.v_proj"), 3)
        x = x + linear(attention(q, k, v), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return linear(norm(x, "norm")[-1], "embed_tokens")


FAMILIES = {"gpt2": (GPT2, gpt2_shapes, gpt2_logits), "llama": (LLAMA, llama_shapes, llama_logits)}


def write_checkpoint(folder, family, rng):
    """Returns the weights. They are multiples of 1/64 below 1, which bf16 holds exactly."""
    config, shapes, _ = FAMILIES[family]
    weights = {key: rng.integers(-24, 25, shape) / 64 for key, shape in shapes().items()}
    (folder / "config.json").write_text(json.dumps(config))
    support.write_safetensors(folder / "model.safetensors", weights, bf16=family == "llama")
    return weights


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.always), 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_decoding_matches_numpy(connect, tmp_path, rng, family, workers):
    weights = write_checkpoint(tmp_path, family, rng)
    model = decoder.load(connect(workers), tmp_path, context=len(PROMPT) + TOKENS)

    # The second prompt starts on a cache that the first has filled.
    for prompt in (PROMPT, PROMPT[1:2]):
        ids = list(prompt)
        for token, logits in model.generate(prompt, TOKENS):
            expected = FAMILIES[family][2](weights, ids)
            np.testing.assert_allclose(logits.get(workers - 1)[0], expected, atol=1e-4)
            assert token == logits.get().argmax()
            ids.append(token)
        assert len(ids) == len(prompt) + TOKENS
        assert [*prompt, *model.decode(prompt, TOKENS)] == ids


def test_a_seed_gives_one_text_on_any_number_of_workers(connect, tmp_path):
    write_checkpoint(tmp_path, "llama", np.random.default_rng(0))
    one, three = (decoder.load(connect(n), tmp_path, POSITIONS) for n in (1, 3))

    def text(model, *sampling):
        return list(model.decode(PROMPT, TOKENS, *sampling))

    sampled = text(one, 1.5, 7)
    assert [token for token, _ in one.generate(PROMPT, TOKENS, 1.5, 7)] == sampled
    assert text(three, 1.5, 7) == sampled
    assert text(one, 1.5, 8) != sampled
    assert text(one) != sampled


def load_llama(session, folder):
    """The model, and the first tokens that NumPy gives it."""
    weights, ids = write_checkpoint(folder, "llama", np.random.default_rng(0)), list(PROMPT)
    for _ in range(TOKENS):
        ids.append(int(llama_logits(weights, ids).argmax()))
    return decoder.load(session, folder, POSITIONS), ids[len(PROMPT) :]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_short_text_has_its_count(session, tmp_path, count):
    model, expected = load_llama(session, tmp_path)
    assert list(model.decode(PROMPT, count)) == expected[:count]


def test_a_text_stops_at_an_end_token(session, tmp_path):
    model, expected = load_llama(session, tmp_path)
    assert len(set(expected)) > 1

    for end in expected:
        text = model.decode(PROMPT, TOKENS, ends=(VOCABULARY, end))
        assert list(text) == expected[: expected.index(end) + 1]


@pytest.mark.parametrize("how", ["close", "interrupt", "leave"])
def test_a_text_that_is_given_up_is_cancelled_and_spoils_no_other(daemons, tmp_path, how):
    cluster = daemons.start(2)
    with cluster.connect() as session:
        model, expected = load_llama(session, tmp_path)
        text = model.decode(PROMPT, POSITIONS - len(PROMPT))
        record = model.record_step

        def record_once_prefilled(*arguments):
            """A worker that is stopped keeps the run from ending before it is given up."""
            program = record(*arguments)
            session.sync()
            arguments[0].get()
            cluster.signal("w1", signal.SIGSTOP)
            return program

        with mock.patch.object(model, "record_step", record_once_prefilled):
            assert next(text) == expected[0]
        run = model.unfinished

        if how == "close":
            text.close()
        elif how == "interrupt":
            with pytest.raises(KeyboardInterrupt):
                text.throw(KeyboardInterrupt())
        else:
            model.prefill(PROMPT, 1)
        cluster.signal("w1", signal.SIGCONT)

        with pytest.raises(dref.Error, match="cancelled"):
            run.wait()
        assert list(model.decode(PROMPT, TOKENS)) == expected


@pytest.mark.always
def test_a_long_text_costs_at_most_three_round_trips(session, tmp_path, monkeypatch):
    monkeypatch.setenv("DREF_NO_SHM", "1")
    workers = [worker["name"] for worker in session.status()["workers"]][:2]
    with Proxy(session.url, 0.01) as proxy, dref.connect(proxy.url, workers) as far:
        model, expected = load_llama(far, tmp_path)

        def turns_for(text, count):
            before, tokens = proxy.turns, list(text)
            assert (len(tokens), tokens[:TOKENS]) == (count, expected)
            return proxy.turns - before

        assert turns_for(model.decode(PROMPT, 64, ends=(VOCABULARY,)), 64) <= 3
        assert turns_for((token for token, _ in model.generate(PROMPT, 16)), 16) > 3


def test_weights_keep_their_dtype_and_the_tied_embedding_is_held_once(session, tmp_path, rng):
    write_checkpoint(tmp_path, "llama", rng)
    model = decoder.load(session, tmp_path, context=8)

    assert model.head is model.table
    assert model.table.dtype == "bf16"
    assert [model.table.shape(rank) for rank in range(2)] == [(27, WIDTH), (26, WIDTH)]
    assert [model.keys[0].shape(rank) for rank in range(2)] == [(2, 8, 8), (1, 8, 8)]


@pytest.mark.parametrize(
    ("workers", "context", "change", "complaint"),
    [
        (4, 8, {}, "1 to 3 workers, not 4"),
        (2, POSITIONS + 1, {}, f"at most {POSITIONS} tokens"),
        (2, 8, {"model_type": "bert"}, "model_type is 'bert'"),
        (2, 8, {"rope_parameters": {"rope_type": "yarn"}}, "rope_type is 'yarn'"),
        (2, 8, {"hidden_size": None}, "has no n_embd or hidden_size"),
    ],
)
def test_what_cannot_work_is_refused_without_the_weights(
    connect, tmp_path, workers, context, change, complaint
):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | change))
    with pytest.raises(ValueError, match=complaint):
        decoder.load(connect(workers), tmp_path, context)


def test_a_vocabulary_that_is_not_the_embeddings_is_refused(session, tmp_path, rng):
    write_checkpoint(tmp_path, "gpt2", rng)
    (tmp_path / "config.json").write_text(json.dumps(GPT2 | {"vocab_size": 50}))
    with pytest.raises(ValueError, match=f"vocab_size is 50, but {VOCABULARY} are"):
        decoder.load(session, tmp_path, context=8)


@pytest.mark.parametrize("prompt", [[], [VOCABULARY], [-1], [0] * 8])
def test_a_bad_prompt_is_refused(session, tmp_path, rng, prompt):
    write_checkpoint(tmp_path, "gpt2", rng)
    with pytest.raises(ValueError, match=r"the prompt must be|do not fit"):
        next(decoder.load(session, tmp_path, context=8).generate(prompt, 1))


@pytest.mark.parametrize("contents", [b'{"model_type": "gp', b"[]", b"\xff"])
def test_a_damaged_config_is_named(session, tmp_path, contents):
    (tmp_path / "config.json").write_bytes(contents)
    with pytest.raises(ValueError, match=r"config\.json is damaged"):
        decoder.load(session, tmp_path, context=8)
