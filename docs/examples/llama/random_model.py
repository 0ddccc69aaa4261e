"""A small Llama with seeded random weights, for when no trained one can be had."""

import json
from pathlib import Path

import numpy as np
from common.job import write_byte_tokenizer
from safetensors.numpy import save_file

WIDTH = 96
INNER = 128
LAYERS = 2
HEADS = 6
KV_HEADS = 2


def write_random_model(folder: Path) -> Path:
    """Writes the files of a Hugging Face model folder."""
    vocab_size = write_byte_tokenizer(folder)
    config = {
        "model_type": "llama",
        "vocab_size": vocab_size,
        "max_position_embeddings": 2048,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500.0,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))

    kv_width = WIDTH // HEADS * KV_HEADS
    layer = {
        "input_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (kv_width, WIDTH),
        "self_attn.v_proj": (kv_width, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "post_attention_layernorm": (WIDTH,),
        "mlp.gate_proj": (INNER, WIDTH),
        "mlp.up_proj": (INNER, WIDTH),
        "mlp.down_proj": (WIDTH, INNER),
    }
    shapes = {f"layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    shapes |= {"embed_tokens": (vocab_size, WIDTH), "norm": (WIDTH,)}
    random = np.random.default_rng(0)
    weights = {}
    for name, shape in shapes.items():
        mean = 1 if len(shape) == 1 else 0
        values = random.normal(mean, shape[-1] ** -0.5, shape)
        weights[f"model.{name}.weight"] = values.astype(np.float32)
    save_file(weights, folder / "model.safetensors")
    return folder
