"""Checks a run of the demo against transformers and nvidia-modelopt, on the same tokens.

Needs `pip install torch transformers nvidia-modelopt`, which attnquant itself does not.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import modelopt.torch.quantization as mtq
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.dont_write_bytecode = True

from common.finished_run import parse_folder  # noqa: E402

TOLERANCE = 0.001

FP8 = {"num_bits": (4, 3), "axis": None}
INT4_PER_TOKEN = {"num_bits": 4, "type": "dynamic", "block_sizes": {-1: None}}
MODELOPT_RULES = {
    "fp8_kv": {"quantizer_name": "*[kv]_bmm_quantizer", "cfg": FP8},
    "fp8_qkv": {"quantizer_name": "*[qkv]_bmm_quantizer", "cfg": FP8},
    "int8_kv": {"quantizer_name": "*[kv]_bmm_quantizer", "cfg": {"num_bits": 8, "axis": None}},
    "int4_per_token_kv": {"quantizer_name": "*[kv]_bmm_quantizer", "cfg": INT4_PER_TOKEN},
}


def load_model(job: dict[str, Any]) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        job["model"], attn_implementation="eager", dtype=torch.float32
    ).eval()


def quantized_model(job: dict[str, Any], rule: dict[str, Any]) -> Any:
    def calibrate(model: Any) -> None:
        for window in job["calibration"]:
            model.transformer(torch.tensor([window]))

    # ModelOpt's quantizers start out enabled, also those of the linear layers.
    rules = [{"quantizer_name": "*", "enable": False}, rule]
    return mtq.quantize(load_model(job), {"quant_cfg": rules, "algorithm": "max"}, calibrate)


def perplexity(model: Any, windows: list[list[int]]) -> float:
    log_loss = 0.0
    for window in windows:
        tokens = torch.tensor([window])
        log_loss += model(tokens, labels=tokens).loss.item() * (len(window) - 1)
    return math.exp(log_loss / sum(len(window) - 1 for window in windows))


def amax_values(state: dict[str, Any]) -> dict[str, float]:
    return {name: value.item() for name, value in state.items() if name.endswith("._amax")}


def agrees(what: str, ours: float, theirs: float) -> bool:
    difference = abs(ours / theirs - 1)
    print(f"{what}: {ours:.6f} against {theirs:.6f}, off by {difference:.6%}", flush=True)
    return difference <= TOLERANCE


def amax_agrees(label: str, ours: dict[str, float], theirs: dict[str, float]) -> bool:
    if ours.keys() != theirs.keys():
        print(f"{label}: only one side has {', '.join(sorted(ours.keys() ^ theirs.keys()))}")
        return False
    if not ours:  # A dynamic recipe keeps none.
        return True
    worst = max(ours, key=lambda name: abs(ours[name] / theirs[name] - 1))
    return agrees(f"{label}, the worst of {len(ours)} amax values", ours[worst], theirs[worst])


def main() -> int:
    folder = parse_folder(__doc__, "job.json", "quantized.json")
    job = json.loads((folder / "job.json").read_text())
    unquantized, *scores = json.loads((folder / "quantized.json").read_text())["scores"]

    torch.set_grad_enabled(False)
    reference = perplexity(load_model(job), job["scoring"])
    checks = [agrees("float, perplexity", unquantized["perplexity"], reference)]
    for score in scores:
        label = score["label"]
        if label not in MODELOPT_RULES:
            print(f"{label}: left out; only {', '.join(MODELOPT_RULES)} can be compared")
            continue
        model = quantized_model(job, MODELOPT_RULES[label])
        state = load_file(folder / f"{label}.safetensors")
        checks.append(amax_agrees(label, amax_values(state), amax_values(model.state_dict())))
        reference = perplexity(model, job["scoring"])
        checks.append(agrees(f"{label}, perplexity", score["perplexity"], reference))
    print(f"{sum(checks)} of {len(checks)} comparisons are within {TOLERANCE:.1%}")
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
