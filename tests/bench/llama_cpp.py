"""llama.cpp as a peer: a Llama checkpoint as GGUF, and the programs that run it."""

import functools
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch

from config import Config, read_settings
from measure import LLAMA_CPP, Missing

KINDS = {
    "f16": gguf.GGMLQuantizationType.F16,
    "bf16": gguf.GGMLQuantizationType.BF16,
    "q8": gguf.GGMLQuantizationType.Q8_0,
}


def pair_neighbours(weight: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp's rotary embedding pairs neighbours, where transformers pairs a head's halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def describe(writer: gguf.GGUFWriter, folder: Path, config: Config) -> None:
    settings = read_settings(folder / "config.json")
    writer.add_context_length(config.positions)
    writer.add_embedding_length(settings["hidden_size"])
    writer.add_feed_forward_length(settings["intermediate_size"])
    writer.add_block_count(config.layers)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_layer_norm_rms_eps(config.eps)

    tokenizer = read_settings(folder / "tokenizer.json")["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges(tokenizer["merges"])
    writer.add_bos_token_id(settings["bos_token_id"])
    writer.add_eos_token_id(settings["eos_token_id"])


def write_gguf(folder: Path, dtype: str, path: Path) -> Path:
    """The matrices become `dtype`. The norms' gains become f32, as llama.cpp requires."""
    config = Config.read(folder)
    writer = gguf.GGUFWriter(path, "llama")
    describe(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    turned = {"q_proj": config.heads, "k_proj": config.kv_heads}
    for key, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
        name, weight = names.get_name(key, try_suffixes=[".weight"]), tensor.float().numpy()
        if heads := turned.get(key.split(".")[-2]):
            weight = pair_neighbours(weight, heads)
        kind = KINDS[dtype] if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def run(program: str, *arguments: object) -> subprocess.CompletedProcess:
    if not (LLAMA_CPP / program).exists():
        raise Missing(f"llama.cpp is not in {LLAMA_CPP}")
    command = [LLAMA_CPP / program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, f"{program} failed: {done.stderr[-2000:]}"
    return done


@functools.cache
def describe_build(model: Path) -> str:
    """With its widest vectors, which decide its speed. conda-forge builds it for any x86-64."""
    log = run("llama-debug", "-m", model, "-c", 256, "-p", "Hello").stderr
    found = [name for name in ("AVX512", "AVX2", "AVX", "SSE3", "NEON") if f" {name} = 1" in log]
    return " for ".join(["llama.cpp", *found[:1]])


@dataclass(frozen=True)
class Setting:
    """One way to run a file that is named after its dtype."""

    model: Path
    flash_attention: bool
    threads: int

    def __str__(self) -> str:
        attention = ", flash attention" if self.flash_attention else ""
        return f"{describe_build(self.model)}, {self.model.stem}{attention}"

    @property
    def flags(self) -> list[object]:
        return ["-m", self.model, "-t", self.threads, "-fa", int(self.flash_attention)]

    def seconds(self, prompt: int, generated: int) -> float:
        """For one or the other, as llama-bench times it: warm, and without choosing tokens."""
        work = ["-p", prompt, "-n", generated, "-r", 1]
        (result,) = json.loads(run("llama-bench", *self.flags, *work, "-o", "json").stdout)
        return result["avg_ns"] / 1e9

    def logits(self, text: str, batch: int) -> tuple[list[int], np.ndarray]:
        """The ids of `text`, and the logits after them when they are taken `batch` at a time."""
        with tempfile.TemporaryDirectory() as folder:
            saving = ["--save-logits", "--logits-output-dir", folder]
            run("llama-debug", *self.flags, "-c", 1024, "-ub", batch, *saving, "-p", text)
            stem = f"{folder}/llamacpp-{self.model.stem}"
            ids = np.fromfile(f"{stem}-tokens.bin", np.int32)
            return ids.tolist(), np.fromfile(f"{stem}.bin", np.float32)
