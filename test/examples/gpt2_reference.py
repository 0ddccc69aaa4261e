"""GPT-2 in NumPy and float64: the oracle for the example's C++ model and its quantizers."""

import numpy as np
from reference import LanguageModel


class Reference(LanguageModel):
    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, name, x):
        variance = x.var(-1, keepdims=True) + self.config["layer_norm_epsilon"]
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(variance)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attention(self, name, x, quantizer):
        heads = self.linear(f"{name}.c_attn", x).reshape(len(x), 3, self.config["n_head"], -1)
        y = self.attend(f"transformer.{name}", *heads.transpose(1, 2, 0, 3), quantizer)
        return self.linear(f"{name}.c_proj", y.swapaxes(0, 1).reshape(x.shape))

    def logits(self, tokens, quantizer=lambda name, x: x):
        """`quantizer(name, x)` stands in for each quantizer, on [head, token, channel]."""
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][: len(tokens)]
        for block in (f"h.{i}" for i in range(self.config["n_layer"])):
            x = x + self.attention(f"{block}.attn", self.norm(f"{block}.ln_1", x), quantizer)
            h = self.linear(f"{block}.mlp.c_fc", self.norm(f"{block}.ln_2", x))
            h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
            x = x + self.linear(f"{block}.mlp.c_proj", h)
        return self.norm("ln_f", x) @ self.weights["wte.weight"].T
