"""What the NumPy models share. A subclass has `logits(tokens, quantizer)`."""

import json

import numpy as np
from safetensors.numpy import load_file


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


class LanguageModel:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        weights = load_file(folder / "model.safetensors")
        self.weights = {name: values.astype(np.float64) for name, values in weights.items()}

    def attend(self, name, q, k, v, quantizer):
        """Causal attention on [head, token, channel]. The queries are the last tokens'."""
        q, k, v = (
            quantizer(f"{name}.{role}_bmm_quantizer", operand)
            for role, operand in zip("qkv", (q, k, v), strict=True)
        )
        k, v = (np.repeat(heads, len(q) // len(heads), 0) for heads in (k, v))
        scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])
        visible = np.tri(k.shape[1])[-q.shape[1] :]
        return np.exp(log_softmax(np.where(visible, scores, -np.inf))) @ v

    def perplexity(self, windows):
        losses = [-log_softmax(self.logits(w))[np.arange(len(w) - 1), w[1:]] for w in windows]
        return np.exp(np.concatenate(losses).mean())

    def logit_error(self, windows, quantizer):
        errors = [self.logits(w, quantizer) - self.logits(w) for w in windows]
        return np.sqrt((np.concatenate(errors) ** 2).mean())

    def amax(self, windows):
        largest = {}

        def observe(name, x):
            largest[name] = max(largest.get(name, 0), np.abs(x).max())
            return x

        for window in windows:
            self.logits(window, observe)
        return largest
