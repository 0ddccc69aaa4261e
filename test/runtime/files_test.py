"""Reads the files that files_test.cpp wrote, and saves the state again."""

import json
import sys
from pathlib import Path

try:
    import numpy as np
    from safetensors import safe_open
    from safetensors.numpy import load_file, save_file
except ImportError:
    sys.exit(77)

folder = Path(sys.argv[1])
state, scales = load_file(folder / "state"), load_file(folder / "scales")

expected = {}
for layer, role in ("ak", "av", "bk"):
    quantizer, stem = f"{layer}.{role}_bmm_quantizer", f"model.{layer}.{role}_proj.{role}"
    expected[f"{stem}_scale"] = state[f"{quantizer}._amax"] / np.float32(448)
    expected[f"{stem}_bias"] = state[f"{quantizer}._bias_value"]
expected["model.b.v_proj.v_scale"] = state["b.v_bmm_quantizer._amax"] / np.float32(127)
assert scales.keys() == expected.keys()
for key, value in expected.items():
    np.testing.assert_array_equal(scales[key], value, strict=True)
assert scales["model.a.k_proj.k_scale"].shape == ()
assert scales["model.a.k_proj.k_bias"].shape == (1, 2, 1, 16)

metadata = safe_open(folder / "scales", "np").metadata()
assert metadata["kv_cache_quant_algo"] == "MIXED"
assert metadata["model.b.v_proj.v_scale.scale_formula"] == "amax/127"

metadata = safe_open(folder / "state", "np").metadata()
settings = json.loads(metadata["attnquant_quantizers"])
assert settings["b.v_bmm_quantizer"]["note"] == '"quoted" \\ café'
save_file(state, folder / "resaved", metadata)
