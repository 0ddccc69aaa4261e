"""A small GPT-2 with seeded random weights, for when no trained one can be had."""

import json
from pathlib import Path

import numpy as np
from common.job import write_byte_tokenizer
from safetensors.numpy import save_file

WIDTH = 64
LAYERS = 2
POSITIONS = 128


def write_random_model(folder: Path) -> Path:
    """Writes the files of a Hugging Face model folder."""
    vocab_size = write_byte_tokenizer(folder)
    config = {
        "model_type": "gpt2",
        "vocab_size": vocab_size,
        "n_positions": POSITIONS,
        "n_embd": WIDTH,
        "n_head": 4,
        "n_layer": LAYERS,
        "layer_norm_epsilon": 1e-5,
    }
    (folder / "config.json").write_text(json.dumps(config))

    block = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    layers = {f"h.{i}.{name}": shape for i in range(LAYERS) for name, shape in block.items()}
    random = np.random.default_rng(0)
    weights = {
        "wte.weight": random.normal(0, 0.2, (vocab_size, WIDTH)),
        "wpe.weight": random.normal(0, 0.2, (POSITIONS, WIDTH)),
    }
    for name, shape in (layers | {"ln_f": (WIDTH,)}).items():
        is_norm = len(shape) == 1
        weights[f"{name}.weight"] = random.normal(1 if is_norm else 0, shape[0] ** -0.5, shape)
        weights[f"{name}.bias"] = random.normal(0, 0.1, shape[-1])
    save_file(
        {name: values.astype(np.float32) for name, values in weights.items()},
        folder / "model.safetensors",
    )
    return folder
