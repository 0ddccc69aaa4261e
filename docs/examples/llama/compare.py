"""Checks the float logits of a run of the demo against transformers, on the same tokens.

Needs `pip install torch transformers`, which attnquant itself does not.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.dont_write_bytecode = True

from common.finished_run import parse_folder  # noqa: E402

LOGIT_TOLERANCE = 1e-3


def main() -> int:
    folder = parse_folder(__doc__, "job.json", "results.json", "float.f32")
    job = json.loads((folder / "job.json").read_text())
    ours = json.loads((folder / "results.json").read_text())["scores"][0]
    logits = torch.from_numpy(np.fromfile(folder / "float.f32", np.float32))

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32).eval()

    # One pass without a cache, against our prefill and our steps through the cache.
    prompt, answer = job["prompt"]["tokens"], ours["tokens"]
    theirs = model(torch.tensor([prompt + answer[:-1]]), use_cache=False).logits[0]
    worst = (logits.view_as(theirs) - theirs).abs().max().item()
    print(
        f"logits of {len(prompt)} prefilled and {len(answer) - 1} decoded tokens: "
        f"off by at most {worst:.2e}; the largest is {theirs.abs().max().item():.1f}"
    )
    same_text = theirs[len(prompt) - 1 :].argmax(-1).tolist() == answer
    print(f"the {len(answer)} greedy tokens are {'the same' if same_text else 'DIFFERENT'}")
    return 0 if same_text and worst <= LOGIT_TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
