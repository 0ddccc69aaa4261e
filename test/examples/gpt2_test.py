"""Builds and runs the GPT-2 demo on its small random model, with the hub switched off."""

import json
import socketserver
import subprocess
import threading
import unittest

import numpy as np
from demo_case import BUILD_DIR, EXAMPLES, DemoCase, read_json, read_scores
from gpt2_reference import Reference
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

TEXT = (EXAMPLES / "common" / "text.txt").read_text()


def example_files():
    return {path: path.read_bytes() for path in EXAMPLES.rglob("*") if path.is_file()}


class DemoTest(DemoCase):
    script = "gpt2/demo.py"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.files_before = example_files()
        cls.run_offline("--score-tokens", "300")
        cls.reference = Reference(cls.model)
        cls.scores = read_scores(cls.output / "quantized.json")

    def test_model_never_mentions_attnquant(self):
        for name in ("cache.h", "config.h", "model.h", "model.cpp"):
            self.assertNotRegex((EXAMPLES / "gpt2" / name).read_text(), "(?i)quant")

    def test_leaves_the_sources_alone(self):
        self.assertEqual(example_files(), self.files_before)

    def test_shows_the_diff_and_the_summary(self):
        self.assertIn(
            "+  auto scores = torch::matmul(q_bmm_quantizer(q), "
            "k_bmm_quantizer(k).transpose(-2, -1));",
            self.offline.stdout,
        )
        self.assertIn("transformer.h.1.attn.v_bmm_quantizer", self.offline.stdout)

    def test_compares_each_recipe_and_says_where_its_page_is(self):
        self.assertRegex(self.offline.stdout, r"k_bmm_quantizer .*model\.cpp:\d+")
        for label in ("fp8_kv", "int8_kv", "int4_per_token_kv"):
            page = self.output / f"{label}.html"
            self.assertIn(str(page), self.offline.stdout)
            self.assertIn("transformer.h.1.attn.v_bmm_quantizer", page.read_text())

    def test_without_the_hub_reports_logit_error_for_perplexity(self):
        self.assertIn("Hugging Face cannot be reached", self.offline.stdout)
        results = self.offline.stdout.split("== Results")[1]
        self.assertIn("logit error", results)
        self.assertNotIn("perplexity", results)

    def test_a_hub_that_hangs_up_counts_as_unreachable(self):
        class HangUp(socketserver.BaseRequestHandler):
            def handle(self):
                self.request.recv(65536)

        server = self.enterContext(socketserver.TCPServer(("127.0.0.1", 0), HangUp))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)
        result = self.demo(
            *("--output", self.scratch / "hang-up", "--score-tokens", "2"),
            HF_HUB_OFFLINE="0",
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_address[1]}",
            no_proxy="127.0.0.1",
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("Hugging Face cannot be reached", result.stdout)

    def test_calibration_and_scoring_use_different_tokens(self):
        tokens = Tokenizer.from_file(str(self.model / "tokenizer.json")).encode(TEXT).ids
        self.assertEqual(sum(self.job["calibration"], []), tokens[:1024])
        self.assertEqual(sum(self.job["scoring"], []), tokens[1024:1324])

    def test_float_perplexity_matches_the_reference(self):
        expected = self.reference.perplexity(self.job["scoring"])
        np.testing.assert_allclose(self.scores["float"]["perplexity"], expected, rtol=1e-5)

    def test_logits_keep_their_bits_until_a_recipe_is_applied(self):
        [original] = read_json(self.output / "original.json")["scores"]
        self.assertEqual(len(original["logit_hashes"]), 3)
        self.assertEqual(self.scores["float"]["logit_hashes"], original["logit_hashes"])
        for label in ("fp8_kv", "int8_kv", "int4_per_token_kv"):
            self.assertFalse(set(self.scores[label]["logit_hashes"]) & {*original["logit_hashes"]})

    def test_each_quantizer_observes_its_own_operand(self):
        state = load_file(self.output / "fp8_kv.safetensors")
        amax = self.reference.amax(self.job["calibration"])
        expected = {f"{name}._amax": amax[name] for name in amax if ".q_" not in name}
        self.assertEqual({name for name in state if name.endswith("._amax")}, set(expected))
        for name, value in expected.items():
            np.testing.assert_allclose(state[name], value, rtol=1e-5, err_msg=name)

    def test_int4_rounds_keys_and_values_per_token(self):
        def int4_kv(name, x):
            scale = 7 / np.abs(x).max(-1, keepdims=True)
            return x if ".q_" in name else np.rint(x * scale) / scale

        expected = self.reference.logit_error(self.job["scoring"], int4_kv)
        measured = self.scores["int4_per_token_kv"]["logit_error"]
        np.testing.assert_allclose(measured, expected, rtol=2e-3)

    def test_takes_a_folder_a_text_and_a_recipe(self):
        model = self.copy_of_model()
        weights = load_file(model / "model.safetensors")
        save_file({f"transformer.{k}": v for k, v in weights.items()}, model / "model.safetensors")
        text = model / "from windows.txt"
        text.write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
        result = self.demo(
            *("--model", model, "--text", text, "--recipe", "fp8_qkv"),
            *("--score-tokens", "300", "--time", "2", "--output", model / "results"),
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stdout, r"recipe +perplexity .* time / float")
        self.assertRegex(result.stdout, rf"float +{self.scores['float']['perplexity']:.3f}")
        unquantized, fp8 = read_json(model / "results" / "quantized.json")["scores"]
        self.assertEqual(unquantized, self.scores["float"])
        self.assertEqual(fp8["label"], "fp8_qkv")
        self.assertGreater(fp8["logit_error"], self.scores["fp8_kv"]["logit_error"])

    def test_bad_options_are_named(self):
        short, latin = self.scratch / "short.txt", self.scratch / "latin.txt"
        short.write_text("ab")
        latin.write_text("café au lait", encoding="latin-1")
        for options, message in [
            (["--text", self.scratch / "absent.txt"], "absent.txt"),
            (["--text", short], "short.txt has 2 tokens"),
            (["--text", latin], "latin.txt is not UTF-8"),
            (["--model", self.scratch], "has no config.json"),
            (["--model", self.scratch / "absent"], "absent is neither a folder nor a model"),
            (["--context", "129"], "the model has 128 positions"),
            (["--recipe", "absent.yaml"], "no recipe file absent.yaml"),
            (["--recipe", "fp8_kv", "--recipe", "fp8_kv"], "two recipes are called fp8_kv"),
        ]:
            with self.subTest(message):
                result = self.demo("--output", self.scratch / "refused", *options)
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)

    def test_bad_checkpoints_are_named(self):
        config = read_json(self.model / "config.json")
        weights = (self.model / "model.safetensors").read_bytes()
        for changes, content, message in [
            ({}, weights[:-1], "model.safetensors: is truncated"),
            ({}, b"<html>Not found</html>", "model.safetensors: is not a safetensors file"),
            ({"activation_function": "relu"}, weights, "config.json: activation_function is"),
            ({"n_layer": 3}, weights, "the checkpoint has no transformer.h.2."),
            ({"n_inner": 32}, weights, "c_fc.weight has the shape [256, 64]"),
        ]:
            with self.subTest(message):
                model = self.copy_of_model()
                (model / "config.json").write_text(json.dumps(config | changes))
                (model / "model.safetensors").write_bytes(content)
                (model / "job.json").write_text(json.dumps(self.job | {"model": str(model)}))
                program = BUILD_DIR / "examples" / "gpt2" / "gpt2-original"
                result = subprocess.run([program, model], capture_output=True, text=True)
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
