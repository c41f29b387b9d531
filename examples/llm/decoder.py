"""GPT-2 and Llama, tensor-parallel, with a KV cache.

Every worker has all of the residual stream `x`, and its own share of the attention heads, of the
MLP's columns and of the vocabulary. Attention and the MLP each end in an allreduce, which adds the
shares up. Weights stay in the dtype that they are stored in, unless the matrices are quantised;
activations are f32.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import dref
from config import Config
from dref import Register
from sampler import Position, Sampler

OPS = Path(__file__).with_name("ops.task").read_text("utf-8")

BLOCK = 32  # the elements of a q8 or q4 row that share a scale

Weights = dict[str, Register]


class Decoder(ABC):
    """What both families share. `context` is the most tokens that the cache holds."""

    def __init__(
        self, s: dref.Session, folder: Path, config: Config, context: int, quantize: str | None
    ) -> None:
        config.check_workers(s.num_workers)
        if context > config.positions:
            raise ValueError(f"the model takes at most {config.positions} tokens, not {context}")
        self.s, self.config, self.context, self.quantize = s, config, context, quantize
        self.mlp_unit = BLOCK if quantize else 1

        index = folder / "model.safetensors.index.json"
        self.path = index if index.exists() else folder / "model.safetensors"
        self.embed_part = s.task(OPS, "embed")
        self.attend_cached = s.task(OPS, "attend")
        self.is_among = s.task(OPS, "is_among")
        self.choose = Sampler(s, config.vocabulary)

        # The output layer decides between tokens, and loses too much in q4.
        ends: dict[str, Any] = {"shard": 0, "dtype": "q8" if quantize else None}
        self.table = s.load(self.path, self.load_weights(), **ends)
        self.head = self.table if config.tied else s.load(self.path, "lm_head.weight", **ends)
        rows = [self.table.shape(rank)[0] for rank in range(s.num_workers)]
        if sum(rows) != config.vocabulary:
            raise ValueError(f"vocab_size is {config.vocabulary}, but {sum(rows)} are embedded")
        self.first_token = s.put_each([sum(rows[:rank]) for rank in range(s.num_workers)])

        self.unfinished: dref.Run | None = None
        self.clear_cache()
        s.sync()

    def clear_cache(self) -> None:
        s, config = self.s, self.config
        shape = (config.kv_heads, self.context, config.head_size)
        self.keys = [s.zeros(shape, "f32", shard=0) for _ in range(config.layers)]
        self.values = [s.zeros(shape, "f32", shard=0) for _ in range(config.layers)]

    @abstractmethod
    def load_weights(self) -> str:
        """Loads all but the embedding and the output layer, and returns the embedding's key."""

    @abstractmethod
    def transform(self, x: Register, pos: Position) -> Register:
        """Takes embeddings [S, D] through all layers, and returns the last token's state [1, D]."""

    def matrix(self, shard: int, unit: int, sections: int = 1) -> dict[str, Any]:
        """How to load one of a layer's matrices."""
        return {"shard": shard, "unit": unit, "sections": sections, "dtype": self.quantize}

    def attend(self, layer: int, qkv: Register, pos: Position) -> Register:
        heads: Register = self.attend_cached(qkv, self.keys[layer], self.values[layer], pos)[0]
        return heads

    def forward(self, ids: Register, pos: Position) -> Register:
        """The logits [1, V] of the token after `ids`, which start at `pos`. Nothing waits."""
        x = self.s.allreduce(self.embed_part(self.table, ids, self.first_token))
        return self.s.allgather(self.s.call("linear", self.transform(x, pos), self.head), axis=1)

    def prefill(self, prompt: Sequence[int], count: int) -> Register:
        """Starts a text that will get `count` more tokens. Returns the logits of the first."""
        if not prompt or not all(0 <= token < self.config.vocabulary for token in prompt):
            raise ValueError(f"the prompt must be one or more ids below {self.config.vocabulary}")
        if len(prompt) + count > self.context:
            raise ValueError(f"{len(prompt)} + {count} tokens do not fit in {self.context}")

        # A run that is cancelled, or fails, leaves the cache claimed.
        if self.unfinished:
            self.unfinished.cancel()
            self.unfinished = None
            self.keys = self.values = []
            self.clear_cache()
        return self.forward(self.s.put(np.array(prompt, np.int64)), 0)

    def generate(
        self, prompt: Sequence[int], count: int, temperature: float = 0, seed: int = 0
    ) -> Iterator[tuple[int, Register]]:
        """Yields the next `count` tokens, each with its logits. The client sends every step."""
        logits = self.prefill(prompt, count)
        end = len(prompt) + count
        for pos in range(len(prompt), end):
            token = self.choose(logits, pos - 1, temperature, seed)
            chosen, chosen_from = token.get_async(), logits
            # The token stays on the workers, so the next step is queued before it is known here.
            if pos + 1 < end:
                logits = self.forward(token, pos)
            yield int(chosen.result()[0]), chosen_from

    def record_step(
        self, token: Register, temperature: float, seed: int, ends: Sequence[int]
    ) -> dref.Program:
        """A program that replaces `token`, which is at `pos`, with the next, and emits that."""
        end_tokens = self.s.put(np.array(ends, np.int64))
        with self.s.record("pos") as p:
            self.choose(self.forward(token, p.pos), p.pos, temperature, seed).copy(out=token)
            p.emit(token)
            if ends:
                p.stop_if(self.is_among(token, end_tokens))
        return p

    def decode(
        self,
        prompt: Sequence[int],
        count: int,
        temperature: float = 0,
        seed: int = 0,
        ends: Sequence[int] = (),
    ) -> Generator[int, None, None]:
        """Yields the tokens of `generate` as they come, up to the first that is among `ends`.

        The workers repeat one program, and wait for nothing from here. Closing the generator, or
        starting another text, cancels it.
        """
        token = self.choose(self.prefill(prompt, count), len(prompt) - 1, temperature, seed)
        first = token.get_async()
        if count <= 1:
            yield from first.result()[: max(count, 0)].tolist()
            return

        program = self.record_step(token, temperature, seed, ends)
        run = self.unfinished = program.run(pos=len(prompt), repeat=count - 1, step={"pos": 1})
        try:
            yield (latest := int(first.result()[0]))
            if latest in ends:
                return
            for emitted in run:
                yield int(emitted[0])
        finally:
            if not run.done():
                run.cancel()
        if self.unfinished is run:
            self.unfinished = None


class GPT2(Decoder):
    def load_weights(self) -> str:
        s, size = self.s, self.config.head_size
        self.add_positions = s.task(OPS, "add_positions")
        self.affine = s.task(OPS, "affine")
        self.affine_gelu = s.task(OPS, "affine_gelu")
        self.add_affine = s.task(OPS, "add_affine")

        splits: dict[str, dict[str, Any]] = {
            "ln_1.weight": {},
            "ln_1.bias": {},
            "attn.c_attn.weight": self.matrix(shard=1, unit=size, sections=3),
            "attn.c_attn.bias": {"shard": 0, "sections": 3, "unit": size},
            "attn.c_proj.weight": self.matrix(shard=0, unit=size),
            "attn.c_proj.bias": {},
            "ln_2.weight": {},
            "ln_2.bias": {},
            "mlp.c_fc.weight": self.matrix(shard=1, unit=self.mlp_unit),
            "mlp.c_fc.bias": {"shard": 0, "unit": self.mlp_unit},
            "mlp.c_proj.weight": self.matrix(shard=0, unit=self.mlp_unit),
            "mlp.c_proj.bias": {},
        }
        root = "" if "wte.weight" in s.keys(self.path) else "transformer."
        self.layers = [
            {key: s.load(self.path, f"{root}h.{n}.{key}", **split) for key, split in splits.items()}
            for n in range(self.config.layers)
        ]
        self.ends = {
            key: s.load(self.path, root + key) for key in ("wpe.weight", "ln_f.weight", "ln_f.bias")
        }
        return f"{root}wte.weight"

    def norm(self, x: Register, w: Weights, name: str) -> Register:
        gain, bias = w[f"{name}.weight"], w[f"{name}.bias"]
        return self.s.call("layer_norm", x, gain, bias, eps=self.config.eps)

    def transform(self, x: Register, pos: Position) -> Register:
        s = self.s
        x = self.add_positions(x, self.ends["wpe.weight"], pos)
        for layer, w in enumerate(self.layers):
            h = self.norm(x, w, "ln_1")
            qkv = self.affine(h, w["attn.c_attn.weight"], w["attn.c_attn.bias"])
            h = self.attend(layer, qkv, pos)
            x = s.allreduce(self.add_affine(x, h, w["attn.c_proj.weight"], w["attn.c_proj.bias"]))

            h = self.affine_gelu(self.norm(x, w, "ln_2"), w["mlp.c_fc.weight"], w["mlp.c_fc.bias"])
            x = s.allreduce(self.add_affine(x, h, w["mlp.c_proj.weight"], w["mlp.c_proj.bias"]))
        return self.norm(x.slice(0, -1), self.ends, "ln_f")


class Llama(Decoder):
    def load_weights(self) -> str:
        s, config = self.s, self.config
        self.angles = s.task(OPS, "angles", P=config.head_size // 2, theta=config.rope_theta)
        self.rotate = s.task(OPS, "rotate", R=config.heads // config.kv_heads)
        self.norm_linear = s.task(OPS, "norm_linear", eps=config.eps)
        self.norm_swiglu = s.task(OPS, "norm_swiglu", eps=config.eps)
        self.add_linear = s.task(OPS, "add_linear")

        self.layers = [self.load_layer(f"model.layers.{n}") for n in range(config.layers)]
        self.final_gain = s.load(self.path, "model.norm.weight")
        return "model.embed_tokens.weight"

    def load_layer(self, name: str) -> Weights:
        def read(key: str, **split: Any) -> Register:
            return self.s.load(self.path, f"{name}.{key}.weight", **split)

        # The query heads that share a key and value head must be on its worker.
        size = self.config.head_size
        group = size * self.config.heads // self.config.kv_heads

        # One long product keeps threads and memory busier than three short ones.
        qkv = self.s.call(
            "concat",
            read("self_attn.q_proj", shard=0, unit=group),
            read("self_attn.k_proj", shard=0, unit=size),
            read("self_attn.v_proj", shard=0, unit=size),
        )
        return {
            "attention_gain": read("input_layernorm"),
            "qkv": qkv.astype(self.quantize) if self.quantize else qkv,
            "out": read("self_attn.o_proj", **self.matrix(shard=1, unit=group)),
            "mlp_gain": read("post_attention_layernorm"),
            "gate": read("mlp.gate_proj", **self.matrix(shard=0, unit=self.mlp_unit)),
            "up": read("mlp.up_proj", **self.matrix(shard=0, unit=self.mlp_unit)),
            "down": read("mlp.down_proj", **self.matrix(shard=1, unit=self.mlp_unit)),
        }

    def transform(self, x: Register, pos: Position) -> Register:
        s = self.s
        cosine, sine = self.angles(x, pos)
        for layer, w in enumerate(self.layers):
            qkv = self.norm_linear(x, w["attention_gain"], w["qkv"])
            h = self.attend(layer, self.rotate(qkv, cosine, sine), pos)
            x = s.allreduce(self.add_linear(x, h, w["out"]))

            h = self.norm_swiglu(x, w["mlp_gain"], w["gate"], w["up"])
            x = s.allreduce(self.add_linear(x, h, w["down"]))
        return s.call("rms_norm", x.slice(0, -1), self.final_gain, eps=self.config.eps)


def load(s: dref.Session, folder: Path, context: int, quantize: str | None = None) -> Decoder:
    """Loads the model in `folder`, which the workers must be able to read.

    `quantize` is "q8" or "q4", to which the matrices are converted as they are read.
    """
    config = Config.read(folder)
    family = GPT2 if config.family == "gpt2" else Llama
    return family(s, folder, config, context, quantize)
