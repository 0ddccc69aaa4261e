"""Builds and runs the Llama demo on its small random model."""

import json
import subprocess
import unittest

import numpy as np
from demo_case import BUILD_DIR, EXAMPLES, DemoCase, read_json, read_scores
from llama_reference import Reference
from safetensors.numpy import load_file

RECIPE_FILES = {"int4": "{num_bits: 4}", "per_head": "{num_bits: 8, axis: 1}"}
PRESETS = ["int8_kv", "fp8_kv", "fp8_qkv", "int8_per_token_kv", "nvfp4_rotate_kv", "int4_kv"]
LABELS = [*PRESETS, *RECIPE_FILES]
# Two layers of keys and values, each with two heads of 16 channels.
CACHED_PER_TOKEN = 2 * 2 * 2 * 16
CONTEXT = 100
CACHE_TOKENS = 65536
SEARCH_BITS = 4.5


def rms(x):
    return np.sqrt(np.mean(x**2))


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
            *(f"--cache-tokens={CACHE_TOKENS}", f"--search={SEARCH_BITS}"),
        )
        cls.reference = Reference(cls.model)
        cls.original = read_scores(cls.output / "original.json")["float"]
        cls.cache, cls.product, cls.kv_cache = (
            read_scores(cls.output / f"{name}.json") for name in ("cache", "product", "kv_cache")
        )
        cls.costs = read_json(cls.output / "kv_cache-costs.json")

    def changed_job(self, config_changes=None, **job_changes):
        model = self.copy_of_model()
        config = self.reference.config | (config_changes or {})
        (model / "config.json").write_text(json.dumps(config))
        job = self.job | {"model": str(model), "cache_tokens": 1, "search_bits": 0} | job_changes
        (model / "job.json").write_text(json.dumps(job))
        return model

    def run_program(self, name, folder):
        program = BUILD_DIR / "examples" / "llama" / f"llama-{name}"
        return subprocess.run([program, folder], capture_output=True, text=True)

    def run_original(self, config_changes=None, **prompt_changes):
        folder = self.changed_job(config_changes, prompt=self.job["prompt"] | prompt_changes)
        return folder, self.run_program("original", folder)

    def logits(self, folder, program, label):
        values = np.fromfile(folder / f"{program}-{label}.f32", np.float32)
        return values.reshape(-1, self.reference.config["vocab_size"])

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
        for program in ("original", "kv_cache"):
            logits = self.logits(self.output, program, "float")
            np.testing.assert_allclose(logits, expected, atol=5e-5, err_msg=program)
        self.assertEqual(answer, expected[len(prompt) - 1 :].argmax(-1).tolist())

    def test_logits_keep_their_bits_until_a_recipe_is_applied(self):
        hashes = self.original["logit_hashes"]
        self.assertEqual(len(hashes), 3)  # Two scored windows, and the generation.
        self.assertEqual(self.cache["float"]["logit_hashes"], hashes)
        self.assertEqual(self.product["float"]["logit_hashes"], hashes)
        for label in LABELS:
            self.assertFalse({*self.product[label]["logit_hashes"]} & {*hashes}, label)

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
        for label in {*LABELS} - {"int4_kv"}:
            expected = self.cache[label]["logit_hashes"]
            self.assertEqual(self.product[label]["logit_hashes"], expected, label)

    def test_kv_cache_decodes_as_fake_quantization_does(self):
        # With one layer both programs round the same keys and values, so no code can differ.
        folder = self.changed_job({"num_hidden_layers": 1})
        for program in ("kv-cache", "product"):
            result = self.run_program(program, folder)
            self.assertEqual(result.returncode, 0, result.stderr)
        for label in LABELS:
            with self.subTest(label):
                logits = self.logits(folder, "kv_cache", label)
                self.assertEqual(len(logits), len(self.job["prompt"]["tokens"]) + 31)
                expected = self.logits(folder, "product", label)
                np.testing.assert_allclose(logits, expected, rtol=0, atol=5e-4)
                harm = rms(expected - self.logits(folder, "product", "float"))
                self.assertLess(rms(logits - expected), harm / 100)

    def test_kv_cache_costs_the_whole_model_what_fake_quantization_does(self):
        # The first layer's last bits may move a value of the second to the next code.
        for label in LABELS:
            with self.subTest(label):
                error = self.product[label]["logit_error"]
                self.assertAlmostEqual(self.kv_cache[label]["logit_error"] / error, 1, delta=0.01)

    def test_bytes_agree_with_the_bits_that_compare_counts(self):
        values = CACHED_PER_TOKEN * CACHE_TOKENS
        original = read_json(self.output / "original-costs.json")["float"]
        self.assertEqual(original["cache_bytes"], values * 4)
        # A head of 16 channels has one scale: of 32 bits, of 8 in NVFP4, and of 16 in int4_kv.
        widths = {"int8_per_token_kv": 10, "nvfp4_rotate_kv": 4.5, "int4_kv": 5, "int4": 4}
        for label in LABELS:
            with self.subTest(label):
                bits = self.costs[label]["comparison"]["bits_per_value"]
                self.assertAlmostEqual(bits, widths.get(label, 8), delta=0.05)
                held = self.costs[label]["cache_bytes"] * 8 / values
                self.assertAlmostEqual(held, bits, delta=bits / 8)

    def test_attention_reads_the_codes_and_makes_no_floats(self):
        for label in LABELS:
            with self.subTest(label):
                self.assertGreater(self.costs[label]["fused_calls"], 0)
                self.assertEqual(self.costs[label]["decoded_calls"], 0)

    def test_peak_memory_shows_the_saving(self):
        floats = self.costs["float"]
        for label in ("int8_kv", "int4_kv"):
            with self.subTest(label):
                saving = floats["cache_bytes"] - self.costs[label]["cache_bytes"]
                self.assertGreater(
                    floats["peak_bytes"] - self.costs[label]["peak_bytes"], saving / 2
                )
                self.assertRegex(self.offline.stdout, rf"KvCache, {label} +[\d,]+( +[\d.]+){{4}}\n")

    def test_compare_ranks_the_recipes(self):
        comparisons = [self.costs[label]["comparison"] for label in ("int8_kv", "fp8_kv", "int4")]
        self.assertEqual([len(c["quantizers"]) for c in comparisons], [4] * 3)
        int8, fp8, int4 = (c["output"]["kl_divergence"] for c in comparisons)
        self.assertTrue(0 < int8 < fp8 < int4, (int8, fp8, int4))

    def test_the_searched_recipe_keeps_its_budget_in_the_cache(self):
        recipe = {"label": "searched", "file": str(self.output / "searched.yaml")}
        folder = self.changed_job(recipes=[recipe], cache_tokens=CACHE_TOKENS)
        result = self.run_program("kv-cache", folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        cost = read_json(folder / "kv_cache-costs.json")["searched"]
        bits = cost["comparison"]["bits_per_value"]
        self.assertLessEqual(bits, SEARCH_BITS)
        self.assertIn(f"Found a recipe of {bits:.6g} bits", self.offline.stdout)
        held = cost["cache_bytes"] * 8 / (CACHED_PER_TOKEN * CACHE_TOKENS)
        self.assertAlmostEqual(held, bits, delta=bits / 8)
        self.assertEqual(cost["decoded_calls"], 0)

    def test_says_which_recipes_a_program_cannot_use(self):
        self.assertEqual(self.kv_cache.keys(), {"float", *LABELS})
        self.assertEqual(self.product.keys(), self.kv_cache.keys())
        self.assertEqual(self.product.keys() - self.cache.keys(), {"int4_kv"})
        self.assertIn("int4_kv is left out: ", self.offline.stderr)
        self.assertRegex(self.offline.stdout, r"int8_kv .* same bits\n")

    def test_a_step_rounds_one_token_at_the_cache_and_all_at_the_product(self):
        def values(placement):
            steps = read_json(self.output / f"timing-{placement}.json")["steps"]
            return {step["context"]: step["quantized_values"] for step in steps}

        contexts = [128, 256, 512, 1024, 2048]
        self.assertEqual(values("cache"), dict.fromkeys(contexts, CACHED_PER_TOKEN))
        self.assertEqual(values("product"), {n: n * CACHED_PER_TOKEN for n in contexts})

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

    def test_bad_options_are_named(self):
        for option, message in [
            ("--prompt=", "--prompt is empty"),
            ("--new-tokens=2048", "exceed the model's 2048 positions"),
            ("--search=0", "must be a positive number"),
        ]:
            with self.subTest(message):
                result = self.demo("--output", self.scratch / "refused", option)
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
