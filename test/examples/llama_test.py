"""Builds and runs the Llama demo on its small random model."""

import json
import subprocess
import unittest

import numpy as np
from demo_case import BUILD_DIR, EXAMPLES, DemoCase, read_json, read_scores
from llama_reference import Reference
from safetensors.numpy import load_file

RECIPE_FILES = {"int4": "{num_bits: 4}", "per_head": "{num_bits: 8, axis: 1}"}
PRESETS = ["int8_kv", "fp8_kv", "fp8_qkv", "int8_per_token_kv"]
# Two layers of keys and values, each with two heads of 16 channels.
CACHED_PER_TOKEN = 2 * 2 * 2 * 16
CONTEXT = 100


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
            *("--context", str(CONTEXT), "--score-tokens", "150", "--time", "1"),
        )
        cls.reference = Reference(cls.model)
        cls.original = read_scores(cls.output / "original.json")["float"]
        cls.cache, cls.product, cls.codes = (
            read_scores(cls.output / f"{name}.json") for name in ("cache", "product", "codes")
        )

    def run_original(self, config_changes=None, **prompt_changes):
        model = self.copy_of_model()
        config = self.reference.config | (config_changes or {})
        (model / "config.json").write_text(json.dumps(config))
        job = self.job | {"model": str(model), "prompt": self.job["prompt"] | prompt_changes}
        (model / "job.json").write_text(json.dumps(job))
        program = BUILD_DIR / "examples" / "llama" / "llama-original"
        return model, subprocess.run([program, model], capture_output=True, text=True)

    def test_model_never_mentions_attnquant(self):
        for name in ("config.h", "model.h", "model.cpp", "floats/cache.h"):
            self.assertNotRegex((EXAMPLES / "llama" / name).read_text(), "(?i)quant")

    def test_shows_the_wrap_at_the_cache(self):
        self.assertIn(
            "cache.update(positions.first, k_bmm_quantizer(k), v_bmm_quantizer(v));",
            self.offline.stdout,
        )

    def test_prefill_and_decoding_match_a_model_without_a_cache(self):
        prompt, answer = self.job["prompt"]["tokens"], self.original["tokens"]
        self.assertEqual(len(answer), 32)
        expected = self.reference.logits(prompt + answer[:-1])
        logits = np.fromfile(self.output / "logits.f32", np.float32).reshape(expected.shape)
        np.testing.assert_allclose(logits, expected, atol=5e-5)
        self.assertEqual(answer, expected[len(prompt) - 1 :].argmax(-1).tolist())

    def test_logits_keep_their_bits_until_a_recipe_is_applied(self):
        hashes = self.original["logit_hashes"]
        self.assertEqual(len(hashes), 3)  # Two scored windows, and the generation.
        self.assertEqual(self.cache["float"]["logit_hashes"], hashes)
        for label in (*PRESETS, *RECIPE_FILES):
            self.assertFalse({*self.cache[label]["logit_hashes"]} & {*hashes}, label)

    def test_calibration_sees_the_rotated_keys_and_no_unwritten_row(self):
        state = load_file(self.output / "fp8_qkv.safetensors")
        expected = self.reference.amax(self.job["calibration"])
        self.assertEqual(len(expected), 6)
        for name, value in expected.items():
            np.testing.assert_allclose(state[f"{name}._amax"], value, rtol=1e-5, err_msg=name)

    def test_per_head_scales_are_per_key_head(self):
        state = load_file(self.output / "per_head.safetensors")
        self.assertEqual([x.size for name, x in state.items() if name.endswith("_amax")], [2] * 4)

    def test_cache_and_product_placement_give_the_same_bits(self):
        for label in (*PRESETS, "int4"):
            expected = self.cache[label]["logit_hashes"]
            self.assertEqual(self.product[label]["logit_hashes"], expected, label)

    def test_codes_give_the_same_bits_from_fewer_bytes(self):
        float_bytes = CACHED_PER_TOKEN * CONTEXT * 4
        self.assertEqual(self.original["cache_bytes"], float_bytes)
        for label, share in {"int8_kv": 4, "fp8_kv": 4, "per_head": 4, "int4": 8}.items():
            with self.subTest(label):
                expected = self.cache[label]["logit_hashes"]
                self.assertEqual(self.codes[label]["logit_hashes"], expected)
                self.assertEqual(self.codes[label]["cache_bytes"], float_bytes // share)

    def test_says_which_recipes_a_program_cannot_use(self):
        self.assertEqual(self.cache.keys() - self.product.keys(), {"float", "per_head"})
        self.assertEqual(
            self.cache.keys() - self.codes.keys(), {"float", "fp8_qkv", "int8_per_token_kv"}
        )
        for label in ("per_head", "fp8_qkv", "int8_per_token_kv"):
            self.assertIn(f"{label} is left out: ", self.offline.stderr)
        self.assertRegex(self.offline.stdout, r"int8_kv .* same bits +same bits .*\(25.00%\)")

    def test_a_step_rounds_one_token_at_the_cache_and_all_at_the_product(self):
        def values(placement):
            steps = read_json(self.output / f"timing-{placement}.json")["steps"]
            return {step["context"]: step["quantized_values"] for step in steps}

        contexts = [128, 256, 512, 1024, 2048]
        self.assertEqual(values("cache"), dict.fromkeys(contexts, CACHED_PER_TOKEN))
        self.assertEqual(values("product"), {n: 3 * n * CACHED_PER_TOKEN for n in contexts})

    def test_generation_ends_at_a_stop_token(self):
        answer = self.original["tokens"]
        folder, result = self.run_original(stop_tokens=[answer[5]])
        self.assertEqual(result.returncode, 0, result.stderr)
        tokens = read_scores(folder / "original.json")["float"]["tokens"]
        self.assertEqual(tokens, answer[: answer.index(answer[5]) + 1])

    def test_reads_the_rotary_base_as_transformers_5_saves_it(self):
        rope = {"rope_type": "default", "rope_theta": self.reference.config["rope_theta"]}
        folder, result = self.run_original({"rope_theta": None, "rope_parameters": rope})
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(read_scores(folder / "original.json")["float"], self.original)

    def test_other_variants_of_llama_are_refused(self):
        for changes, message in [
            ({"rope_scaling": {"rope_type": "llama3"}}, "config.json: rope_scaling is"),
            ({"rope_parameters": {"rope_type": "yarn"}}, "config.json: rope_type is"),
            ({"attention_bias": True}, "config.json: attention_bias is"),
            ({"num_key_value_heads": 4}, "num_key_value_heads must divide"),
            ({"tie_word_embeddings": False}, "the checkpoint has no lm_head.weight"),
        ]:
            with self.subTest(message):
                _, result = self.run_original(changes)
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)

    def test_bad_prompts_are_named(self):
        for option, message in [
            ("--prompt=", "--prompt is empty"),
            ("--new-tokens=2048", "exceed the model's 2048 positions"),
        ]:
            with self.subTest(message):
                result = self.demo("--output", self.scratch / "refused", option)
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
