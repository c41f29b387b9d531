"""A model's sizes, from the config.json that transformers writes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

# Settings that change the arithmetic, with the one value that the decoders implement.
IMPLEMENTED: dict[str, dict[str, object]] = {
    "gpt2": {
        "activation_function": "gelu_new",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
    },
    "llama": {
        "hidden_act": "silu",
        "attention_bias": False,
        "mlp_bias": False,
        "rope_scaling": None,
        "rope_type": "default",
    },
}


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON object. Raises a ValueError that names the file if it holds anything else."""
    try:
        settings = json.loads(path.read_text("utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{path} is damaged: it holds no JSON object")
    return settings


@dataclass(frozen=True)
class Config:
    family: str
    vocabulary: int
    positions: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    eps: float
    tied: bool  # the embedding also serves as the output layer
    end_tokens: tuple[int, ...]
    rope_theta: float

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises ValueError for a model that the decoders would get wrong."""
        settings = read_settings(folder / "config.json")
        settings |= settings.get("rope_parameters") or {}

        family = settings.get("model_type")
        if family not in IMPLEMENTED:
            raise ValueError(f"model_type is {family!r}; this example runs {list(IMPLEMENTED)}")
        for name, value in IMPLEMENTED[family].items():
            if settings.get(name, value) != value:
                raise ValueError(f"{name} is {settings[name]!r}; this example needs {value!r}")

        def setting(*spellings: str, default: Any = None) -> Any:
            for value in (*map(settings.get, spellings), default):
                if value is not None:
                    return value
            raise ValueError(f"config.json has no {' or '.join(spellings)}")

        heads = setting("n_head", "num_attention_heads")
        end = setting("eos_token_id", default=[])
        return cls(
            family=family,
            vocabulary=setting("vocab_size"),
            positions=setting("n_positions", "max_position_embeddings"),
            layers=setting("n_layer", "num_hidden_layers"),
            heads=heads,
            kv_heads=setting("num_key_value_heads", default=heads),
            head_size=setting("head_dim", default=setting("n_embd", "hidden_size") // heads),
            eps=setting("layer_norm_epsilon", "rms_norm_eps"),
            tied=setting("tie_word_embeddings", default=family == "gpt2"),
            end_tokens=tuple(end) if isinstance(end, list) else (end,),
            rope_theta=float(setting("rope_theta", default=10000)),
        )

    def check_workers(self, workers: int) -> None:
        if not 1 <= workers <= self.kv_heads:
            raise ValueError(
                f"this model runs on 1 to {self.kv_heads} workers, not {workers}: "
                f"each needs at least one of its {self.kv_heads} key and value heads"
            )
