"""Llama in NumPy and float64, without a cache: the oracle for the example's C++ model."""

import numpy as np
from reference import LanguageModel


class Reference(LanguageModel):
    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T

    def norm(self, name, x):
        mean_square = (x**2).mean(-1, keepdims=True) + self.config["rms_norm_eps"]
        return x / np.sqrt(mean_square) * self.weights[f"{name}.weight"]

    def rotate(self, x):
        """Channels i and i + half are one complex number."""
        _, length, size = x.shape
        frequencies = self.config["rope_theta"] ** (-np.arange(0, size, 2) / size)
        real, imaginary = np.split(x, 2, -1)
        turned = (real + 1j * imaginary) * np.exp(1j * np.outer(np.arange(length), frequencies))
        return np.concatenate([turned.real, turned.imag], -1)

    def attention(self, name, x, quantizer):
        size = x.shape[1] // self.config["num_attention_heads"]
        q, k, v = (
            self.linear(f"{name}.{role}_proj", x).reshape(len(x), -1, size).swapaxes(0, 1)
            for role in "qkv"
        )
        y = self.attend(name, self.rotate(q), self.rotate(k), v, quantizer)
        return self.linear(f"{name}.o_proj", y.swapaxes(0, 1).reshape(x.shape))

    def logits(self, tokens, quantizer=lambda name, x: x):
        """`quantizer(name, x)` stands in for each quantizer, on [head, token, channel]."""
        x = self.weights["model.embed_tokens.weight"][tokens]
        for layer in (f"model.layers.{i}" for i in range(self.config["num_hidden_layers"])):
            h = self.norm(f"{layer}.input_layernorm", x)
            x = x + self.attention(f"{layer}.self_attn", h, quantizer)
            h = self.norm(f"{layer}.post_attention_layernorm", x)
            gate, up = (self.linear(f"{layer}.mlp.{part}_proj", h) for part in ("gate", "up"))
            x = x + self.linear(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
        return self.linear("model.embed_tokens", self.norm("model.norm", x))
