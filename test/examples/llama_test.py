"""Builds and runs the Llama demo on its small random model."""

import json
import re
import subprocess
import unittest

import numpy as np
from demo_case import BUILD_DIR, EXAMPLES, DemoCase, read_scores
from llama_reference import Reference
from reference import log_softmax
from safetensors.numpy import load_file

PER_TOKEN = "block_sizes: {-1: null, type: dynamic}"
RECIPE_FILES = {"int4": f"{{num_bits: 4, {PER_TOKEN}}}", "per_head": "{num_bits: 8, axis: 1}"}
PRESETS = ["int8_kv", "fp8_qkv", "nvfp4_rotate_kv", "int4_kv"]
LABELS = [*PRESETS, *RECIPE_FILES, "searched"]
CACHE_TOKENS = 2048
# Two layers of keys and values, each with two heads of 16 channels.
CACHED_VALUES = 2 * 2 * 2 * 16 * CACHE_TOKENS
SEARCH_BITS = 5.5


def int4(name, x):
    scale = 7 / np.abs(x).max(-1, keepdims=True)
    return x if ".q_" in name else np.rint(x * scale) / scale


class DemoTest(DemoCase):
    script = "llama/demo.py"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        for label, cfg in RECIPE_FILES.items():
            rule = f"{{quantizer_name: '*[kv]_bmm_quantizer', cfg: {cfg}}}"
            (cls.scratch / f"{label}.yaml").write_text(f"quant_cfg: [{rule}]")
        recipes = [*PRESETS, *sorted(cls.scratch.iterdir())]
        cls.run_offline(
            *(f"--recipe={recipe}" for recipe in recipes),
            *("--context=100", "--score-tokens=150", "--time=3"),
            *(f"--cache-tokens={CACHE_TOKENS}", f"--search={SEARCH_BITS}"),
        )
        cls.reference = Reference(cls.model)
        cls.rows = read_scores(cls.output / "results.json")

    def run_in_float(self, config_changes=None, **prompt_changes):
        folder = self.copy_of_model()
        config = self.reference.config | (config_changes or {})
        (folder / "config.json").write_text(json.dumps(config))
        job = self.job | {"model": str(folder), "prompt": self.job["prompt"] | prompt_changes}
        job |= {"recipes": [], "cache_tokens": 1, "timing_rounds": 0, "search_bits": 0}
        (folder / "job.json").write_text(json.dumps(job))
        program = BUILD_DIR / "examples" / "llama" / "llama"
        return folder, subprocess.run([program, folder], capture_output=True, text=True)

    def logits(self, folder, label):
        values = np.fromfile(folder / f"{label}.f32", np.float32)
        return values.reshape(-1, self.reference.config["vocab_size"])

    def test_model_never_mentions_attnquant(self):
        for name in ("config.h", "model.h", "model.cpp", "floats/cache.h"):
            self.assertNotRegex((EXAMPLES / "llama" / name).read_text(), "(?i)quant")

    def test_shows_the_diff_of_the_model_and_of_its_cache(self):
        for change in (
            "cache.update(positions.first, k_bmm_quantizer(k), v_bmm_quantizer(v));",
            "attnquant::packable(keys_).narrow(2, position, count).copy_(k);",
        ):
            self.assertIn(change, self.offline.stdout)

    def test_prints_a_row_and_an_answer_for_each_recipe(self):
        self.assertEqual(list(self.rows), ["float", *LABELS])
        row = self.rows["int4_kv"]
        self.assertEqual(len(row["seconds"]), 3)
        cells = [
            f"{row['cache_bytes']:,}",
            f"{row['cache_bytes'] / (4 * CACHED_VALUES):.2f}",
            f"{1 / sorted(row['seconds'])[1]:.1f}",
            f"{row['comparison']['output']['kl_divergence']:.4f}",
        ]
        self.assertIn(["int4_kv", *cells], map(str.split, self.offline.stdout.splitlines()))
        self.assertEqual(re.findall(r"(?m)^(\w+) +['\"]", self.offline.stdout), list(self.rows))

    def test_prefill_and_decoding_match_a_model_without_a_cache(self):
        prompt, answer = self.job["prompt"]["tokens"], self.rows["float"]["tokens"]
        self.assertEqual(len(answer), 32)
        expected = self.reference.logits(prompt + answer[:-1])
        np.testing.assert_allclose(self.logits(self.output, "float"), expected, atol=5e-5)
        self.assertEqual(answer, expected[len(prompt) - 1 :].argmax(-1).tolist())

    def test_a_packed_cache_decodes_as_rounding_in_numpy_does(self):
        tokens = self.job["prompt"]["tokens"] + self.rows["int4"]["tokens"][:-1]
        expected = self.reference.logits(tokens, int4)
        harm = np.linalg.norm(expected - self.reference.logits(tokens))
        # The first layer's last bits may move a value of the second to the next code.
        self.assertLess(np.linalg.norm(self.logits(self.output, "int4") - expected), harm / 10)

    def test_the_divergence_is_that_of_the_last_tokens_of_each_window(self):
        def predict(*quantizer):
            logits = [self.reference.logits(w, *quantizer)[1:][-64:] for w in self.job["scoring"]]
            return log_softmax(np.concatenate(logits))

        exact, rounded = predict(), predict(int4)
        self.assertEqual(len(exact), 64 + 49)
        np.testing.assert_allclose(
            self.rows["int4"]["comparison"]["output"]["kl_divergence"],
            (np.exp(exact) * (exact - rounded)).sum(-1).mean(),
            rtol=0.01,
        )

    def test_calibration_sees_the_rotated_keys_and_no_unwritten_row(self):
        state = load_file(self.output / "fp8_qkv.safetensors")
        expected = self.reference.amax(self.job["calibration"])
        self.assertEqual(len(expected), 6)
        for name, value in expected.items():
            np.testing.assert_allclose(state[f"{name}._amax"], value, rtol=1e-5, err_msg=name)

    def test_per_head_scales_are_per_key_head(self):
        state = load_file(self.output / "per_head.safetensors")
        self.assertEqual([x.size for name, x in state.items() if name.endswith("_amax")], [2] * 4)

    def test_bytes_agree_with_the_bits_that_compare_counts(self):
        self.assertEqual(self.rows["float"]["cache_bytes"], CACHED_VALUES * 4)
        # A head of 16 channels has one scale: of 32 bits, of 8 in NVFP4, and of 16 in int4_kv.
        # That preset also keeps 10 keys and 4 values in float32.
        widths = {"int4": 6, "nvfp4_rotate_kv": 4.5, "int4_kv": 5 + 7 * 32 / CACHE_TOKENS}
        for label in LABELS:
            with self.subTest(label):
                bits = self.rows[label]["comparison"]["bits_per_value"]
                if label == "searched":
                    self.assertLessEqual(bits, SEARCH_BITS)
                else:
                    self.assertAlmostEqual(bits, widths.get(label, 8), delta=0.05)
                held = self.rows[label]["cache_bytes"] * 8 / CACHED_VALUES
                self.assertAlmostEqual(held, bits, delta=bits / 8)

    def test_leaves_the_details_in_files(self):
        for name in ("int4_kv.txt", "int4_kv.html", "searched.yaml"):
            self.assertIn("k_bmm_quantizer", (self.output / name).read_text())

    def test_generation_ends_at_a_stop_token(self):
        answer = self.rows["float"]["tokens"]
        folder, result = self.run_in_float(stop_tokens=[answer[5]])
        self.assertEqual(result.returncode, 0, result.stderr)
        tokens = read_scores(folder / "results.json")["float"]["tokens"]
        self.assertEqual(tokens, answer[: answer.index(answer[5]) + 1])

    def test_reads_the_rotary_base_as_transformers_5_saves_it(self):
        rope = {"rope_type": "default", "rope_theta": self.reference.config["rope_theta"]}
        folder, result = self.run_in_float({"rope_theta": None, "rope_parameters": rope})
        self.assertEqual(result.returncode, 0, result.stderr)
        np.testing.assert_array_equal(
            self.logits(folder, "float"), self.logits(self.output, "float")
        )

    def test_other_variants_of_llama_are_refused(self):
        for changes, message in [
            ({"rope_scaling": {"rope_type": "llama3"}}, "config.json: rope_scaling is"),
            ({"rope_parameters": {"rope_type": "yarn"}}, "config.json: rope_type is"),
            ({"attention_bias": True}, "config.json: attention_bias is"),
            ({"num_key_value_heads": 4}, "num_key_value_heads must divide"),
            ({"tie_word_embeddings": False}, "the checkpoint has no lm_head.weight"),
        ]:
            with self.subTest(message):
                _, result = self.run_in_float(changes)
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)

    def test_bad_options_are_named(self):
        for option, message in [
            ("--prompt=", "--prompt is empty"),
            ("--new-tokens=2048", "exceed the model's 2048 positions"),
            ("--search=0", "must be a positive number"),
            ("--cache-tokens=16", "must exceed the 16 steps of --time"),
        ]:
            with self.subTest(message):
                result = self.demo("--output", self.scratch / "refused", option)
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
