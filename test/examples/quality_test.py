"""Runs `./dev bench quality` on the small random models, with the hub switched off."""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import gpt2_reference
import llama_reference
import numpy as np
from demo_case import BUILD_DIR, EXAMPLES, DemoCase, read_json
from reference import log_softmax
from tokenizers import Tokenizer

BENCH = Path(__file__).resolve().parents[1] / "bench"
sys.path[:0] = [str(BENCH), str(EXAMPLES)]

from gpt2.random_model import write_random_model  # noqa: E402
from quality.markdown import Score, targets_table  # noqa: E402

TEXT = EXAMPLES / "common" / "text.txt"
CONTEXT = 128
SEARCH_BITS = 7  # Exact tokens weigh much in so short a window.
SEARCH = [f"--search-bits={SEARCH_BITS}", "--search-sequences=2", "--search-prefill=24"]
SLICES = ["--context=128", "--calibrate=0:256", "--search=256:384", "--score=512:768"]
HEAD_SIZES = {"gpt2": 32, "llama": 16}
BASELINE = "llama_cpp_q4_0"
ONE_PASS, STEPS, ALONE = "one pass", "token by token", "token by token, one window at a time"


def int3(x, axes):
    scale = 3 / np.abs(x).max(axes, keepdims=True, initial=1e-30)
    return np.rint(x * scale) / scale


def windowed(x):
    y = int3(x, 2)
    y[:, :2], y[:, -8:] = x[:, :2], x[:, -8:]
    return y


def centred(x):
    mean = x.mean(1, keepdims=True)
    return int3(x - mean, 2) + mean


# The keys of `cfg` beside `num_bits: 3`, the same on [head, token, channel], and the schedule.
PER_TOKEN = "block_sizes: {-1: null, type: dynamic}"
RECIPES = {
    "per_token": (PER_TOKEN, lambda x: int3(x, 2), ONE_PASS),
    "windowed": (f"{PER_TOKEN}, keep_first: 2, keep_last: 8", windowed, STEPS),
    "centred": (f"{PER_TOKEN}, bias: {{-2: null, type: dynamic}}", centred, STEPS),
    "per_channel": ("block_sizes: {-2: null, type: dynamic}", lambda x: int3(x, 1), STEPS),
    "per_tensor": ("type: dynamic", lambda x: int3(x, None), ALONE),
}


def as_decoder(reference):
    class Decoder(reference):
        def attend(self, name, q, k, v, quantizer):
            attend = super().attend
            steps = [
                attend(name, q[:, [end - 1]], k[:, :end], v[:, :end], quantizer)
                for end in range(1, q.shape[1] + 1)
            ]
            return np.concatenate(steps, 1)

    return Decoder


def table_lines(page):
    return [line.strip("| ").split(" | ") for line in page.splitlines() if line.startswith("|")]


class QualityTest(DemoCase):
    script = BENCH / "quality" / "bench.py"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        # Heads of 32 channels, which fill a block of the baseline. Llama is the fallback.
        gpt2 = write_random_model(cls.scratch / "wide heads")
        config = read_json(gpt2 / "config.json") | {"n_head": 2}
        (gpt2 / "config.json").write_text(json.dumps(config))
        cls.options = ["--text", TEXT, "--gpt2", gpt2, *SLICES, *SEARCH, "--search-steps=8"]
        for label, (keys, _, _) in RECIPES.items():
            rule = f"{{quantizer_name: '*[kv]_bmm_quantizer', cfg: {{num_bits: 3, {keys}}}}}"
            (cls.scratch / f"{label}.yaml").write_text(f"quant_cfg: [{rule}]")
            cls.options += ["--recipe", cls.scratch / f"{label}.yaml"]
        cls.first = cls.demo(*cls.options, "--output", cls.output)
        assert cls.first.returncode == 0, cls.first.stderr
        cls.references = {
            "gpt2": as_decoder(gpt2_reference.Reference)(gpt2),
            "llama": as_decoder(llama_reference.Reference)(cls.output / "llama" / "random-model"),
        }

    def job(self, model, label):
        return read_json(self.output / model / label / "job.json")

    def result(self, model, label):
        return read_json(self.output / model / label / "result.json")

    def measure(self, model, label, **changes):
        """Runs a row's program on a changed copy of its job."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        changes.setdefault("reference", str(folder / "reference.pt"))
        job = self.job(model, label) | changes
        (folder / "job.json").write_text(json.dumps(job))
        program = BUILD_DIR / "examples" / model / f"{model}-quality{'-packed' * job['is_packed']}"
        run = subprocess.run(
            [program, folder], env={"OMP_NUM_THREADS": "1"}, capture_output=True, text=True
        )
        self.assertEqual(run.returncode, 0, run.stderr)
        return read_json(folder / "result.json")

    def test_prints_a_row_for_float_each_preset_the_baseline_and_the_search(self):
        program = BUILD_DIR / "examples" / "gpt2" / "gpt2-quality"
        presets = subprocess.check_output([program, "--presets"], text=True).split()
        self.assertLessEqual({"fp8_kv", "int4_kv", "8a8w"}, set(presets))
        lines = table_lines(self.first.stdout)
        expected = [
            [title, f"`{label}`"]
            for title in ("wide heads", "random Llama")
            for label in ("float", *presets, BASELINE, "searched", *RECIPES)
        ]
        self.assertEqual([line[:2] for line in lines if len(line) == 8][2:], expected)
        result = self.result("llama", "int4_kv")
        [line] = [line for line in lines if line[:2] == ["random Llama", "`int4_kv`"]]
        self.assertEqual(
            [line[2], line[3], *line[5:]],
            [
                f"{result['bits']:.3f}",
                f"{result['perplexity']:.3f}",
                f"{result['kl_divergence']:.5f}",
                f"{result['top1_agreement']:.2%}",
                STEPS,
            ],
        )
        self.assertEqual(len([line for line in lines if len(line) == 4][2:]), 10)
        self.assertEqual((self.output / "table.md").read_text(), self.first.stdout)

    def test_calibration_search_and_scoring_take_their_own_tokens(self):
        job = self.job("llama", "searched")
        tokens = Tokenizer.from_file(f"{job['model']}/tokenizer.json").encode(TEXT.read_text()).ids
        self.assertEqual(job["calibration"], [tokens[:128], tokens[128:256]])
        self.assertEqual(job["search"]["sequences"], [tokens[256:288], tokens[320:352]])
        self.assertEqual(job["scoring"], [tokens[512:640], tokens[640:768]])

    def test_scores_match_a_decoder_in_numpy(self):
        for model, reference in self.references.items():
            windows = self.job(model, "float")["scoring"]
            following = np.concatenate([window[1:] for window in windows])

            def predict(rounding, reference=reference, windows=windows):
                def quantizer(name, x):
                    return x if ".q_" in name else rounding(x)

                logits = [reference.logits(window, quantizer)[:-1] for window in windows]
                return log_softmax(np.concatenate(logits))

            exact = predict(lambda x: x)
            for label, (_, rounding, schedule) in (
                RECIPES | {"float": ("", lambda x: x, ONE_PASS)}
            ).items():
                with self.subTest(model=model, label=label):
                    ours, theirs = self.result(model, label), predict(rounding)
                    self.assertEqual(ours["schedule"], schedule)
                    loss = -theirs[np.arange(len(following)), following].mean()
                    divergence = (np.exp(exact) * (exact - theirs)).sum(-1).mean()
                    agreement = (exact.argmax(-1) == theirs.argmax(-1)).mean()
                    # float32 may round a value on a boundary the other way.
                    np.testing.assert_allclose(ours["perplexity"], np.exp(loss), rtol=1e-3)
                    np.testing.assert_allclose(ours["kl_divergence"], divergence, rtol=5e-3)
                    np.testing.assert_allclose(ours["top1_agreement"], agreement, atol=0.005)

    def test_token_by_token_equals_one_pass_in_float(self):
        for model in HEAD_SIZES:
            steps = self.measure(model, "float", schedule=STEPS)
            self.assertEqual(steps["schedule"], STEPS)
            one_pass = self.result(model, "float")
            np.testing.assert_allclose(steps["log_losses"], one_pass["log_losses"], atol=1e-4)

    def test_no_score_depends_on_a_later_token_as_it_would_in_one_pass(self):
        # A scale across tokens feels a later token's value. Which tokens are exact depends only
        # on how many follow. So the windows both end sooner and end differently.
        kept = 80
        for model in HEAD_SIZES:
            windows = self.job(model, "float")["scoring"]
            changed = {
                "scoring": [[*window[:kept], window[kept] ^ 1] for window in windows],
                "reference": str(self.scratch / "changed.pt"),
            }
            self.measure(model, "float", **changed)
            original = {"reference": self.job(model, "float")["reference"]}

            def largest_change(a, b):
                a, b = (np.reshape(x["log_losses"], (2, -1))[:, : kept - 1] for x in (a, b))
                return np.abs(a - b).max()

            for label in ("int4_kv", "per_channel"):
                with self.subTest(model=model, label=label):
                    decoded = self.result(model, label), self.measure(model, label, **changed)
                    self.assertLess(largest_change(*decoded), 1e-5)
                    passes = (
                        self.measure(model, label, schedule=ONE_PASS, **text)
                        for text in (original, changed)
                    )
                    self.assertGreater(largest_change(*passes), 1e-3)

    def test_bits_count_every_overhead(self):
        for model, size in HEAD_SIZES.items():
            per_token = 3 + 32 / size
            for label, bits in {
                "fp8_kv": 8 + 32 / (2 * CONTEXT * size),  # Two heads, in Llama's cache too.
                BASELINE: {"gpt2": 4.5, "llama": 5}[model],
                "per_token": per_token,
                "windowed": (10 * 32 + (CONTEXT - 10) * per_token) / CONTEXT,
            }.items():
                with self.subTest(model=model, label=label):
                    self.assertAlmostEqual(self.result(model, label)["bits"], bits)

    def test_presets_go_through_a_cache_of_codes(self):
        for model in HEAD_SIZES:
            for label in ("int3_kv", "int8_kv", BASELINE, "searched"):
                self.assertGreater(self.result(model, label)["fused_calls"], 0, label)
            for label in ("int3_kv", "int2_kv"):
                reference = self.job(model, label)["reference"]
                fake = self.measure(model, label, is_packed=False, reference=reference)
                self.assertEqual(fake["fused_calls"], 0)
                np.testing.assert_allclose(
                    self.result(model, label)["kl_divergence"], fake["kl_divergence"], rtol=0.1
                )

    def test_a_long_window_is_scored_at_its_end_and_asked_for_its_facts(self):
        output = self.scratch / "long"
        options = [*self.options, "--model=llama", "--score=512:1536", "--long=1024"]
        run = self.demo(*options, "--row=int3_kv", "--output", output)
        self.assertEqual(run.returncode, 0, run.stderr)
        job = read_json(output / "llama" / "float" / "job.json")
        [window] = job["scoring"]
        self.assertEqual((len(window), len(job["answers"])), (1024, 2))
        text = Tokenizer.from_file(f"{job['model']}/tokenizer.json").decode
        for first, end in job["answers"]:
            fact = text(window[:end]).splitlines()[-1]
            self.assertTrue(fact.endswith(" is" + text(window[first:end])), fact)
            self.assertIn(fact, text(window[:128]))

        plain = llama_reference.Reference(Path(job["model"]))
        predicted = log_softmax(plain.logits(window, lambda name, x: x))[:-1]
        losses = -predicted[np.arange(1023), window[1:]]
        result = read_json(output / "llama" / "float" / "result.json")
        np.testing.assert_allclose(result["log_losses"], losses[1 - CONTEXT :], atol=1e-3)
        answers = [losses[first - 1 : end - 1].sum() for first, end in job["answers"]]
        np.testing.assert_allclose(result["answer_log_loss"], np.mean(answers), rtol=1e-4)
        self.assertEqual([line[-2] for line in table_lines(run.stdout)[2:]], ["0 of 2"] * 2)
        bits = read_json(output / "llama" / "int3_kv" / "result.json")["bits"]
        self.assertAlmostEqual(bits, 3 + 16 / 16 + (1.5 * 32 + 23 * (20 * 8 + 32) / 16) / 1024)

    def test_the_searched_row_is_its_file_and_keeps_the_budget(self):
        for model in HEAD_SIZES:
            searched = self.result(model, "searched")
            self.assertLessEqual(searched["bits"], SEARCH_BITS)
            reference = self.job(model, "searched")["reference"]
            from_file = self.measure(model, "searched", search=None, reference=reference)
            self.assertEqual(from_file, searched)

    def test_compare_names_the_lines_of_the_users_source(self):
        for model, marks in {
            "gpt2": {"k": "k.transpose(-2, -1)", "v": "torch::matmul(weights, v)"},
            "llama": {"k": "      keys,", "v": "      values,"},
        }.items():
            source = EXAMPLES / model / "model.cpp"
            lines = source.read_text().splitlines()
            folder = self.output / model / "per_token"
            quantizers = read_json(folder / "compare.json")["quantizers"]
            for role, mark in marks.items():
                [line] = [number for number, text in enumerate(lines, 1) if mark in text]
                places = [(x["file"], x["line"]) for x in quantizers if f".{role}_" in x["name"]]
                self.assertEqual(places, [(str(source), line)] * 2)
            self.assertIn(quantizers[0]["name"], (folder / "compare.html").read_text())

    def test_measures_one_row_again_and_keeps_the_others(self):
        again = self.demo(*self.options, "--output", self.output, "--row", "int8_kv")
        self.assertEqual(again.stdout, self.first.stdout)
        measured = set(re.findall(r"^\[(\w+ \w+) ", again.stderr, re.MULTILINE))
        self.assertEqual(measured, {"gpt2 int8_kv", "llama int8_kv"})

    def test_a_bad_recipe_costs_only_its_row_and_an_edited_one_is_measured_again(self):
        recipe = self.scratch / "edited.yaml"
        options = [*self.options, "--output", self.scratch / "edits", "--model=gpt2", "--resume"]
        options += ["--recipe", recipe, "--row=edited", "--row=fp8_cast_kv"]
        for bits, status, measured in [
            (6, 0, {"float", "fp8_cast_kv", "edited"}),
            (99, 2, {"edited"}),
        ]:
            recipe.write_text(f"quant_cfg: [{{quantizer_name: '*', cfg: {{num_bits: {bits}}}}}]")
            run = self.demo(*options)
            self.assertEqual(run.returncode, status, run.stderr)
            self.assertEqual(set(re.findall(r"^\[gpt2 (\w+) ", run.stderr, re.MULTILINE)), measured)
            self.assertIn("`fp8_cast_kv`", run.stdout)
            self.assertEqual("`edited`" in run.stdout, status == 0)
        self.assertIn(f"{recipe}:1", run.stderr)
        self.assertIn("failed: gpt2 edited", run.stderr)

    def test_bad_options_are_named(self):
        clash = self.scratch / "int8_kv.yaml"
        clash.write_text("")
        for options, message in [
            (["--score=99840:99968"], "but --score needs 99,968"),
            (["--score=128:256"], "--calibrate overlaps --score"),
            (["--search=640:768"], "--search overlaps --score"),
            (["--score=512:700"], "--score has 188 tokens, which is no multiple of --context"),
            (["--score=768:512"], "is not START:END"),
            (["--context=256", "--search=0:256"], "the model has 128 positions"),
            (["--search-sequences=5"], "32 tokens, and 5 of them do not fit in --search"),
            (["--search-prefill=121"], "129 tokens, but --context is 128"),
            (["--recipe", clash], "already has a row called int8_kv"),
            (["--long=512"], "--long is 512, but --score has 256 tokens"),
            (["--row=int5_kv"], "there is no row int5_kv"),
        ]:
            with self.subTest(message):
                refused = self.scratch / "refused"
                run = self.demo(*self.options, "--model=gpt2", "--output", refused, *options)
                self.assertEqual(run.returncode, 2)
                self.assertIn(message, run.stderr)


class TargetsTest(unittest.TestCase):
    # Each label's bits, perplexity and KL divergence.
    ROWS = {
        "float": (32, 20, 0),
        "faithful": (8.5, 20.03, 0.001),
        "lucky": (8, 20, 0.002),
        "int4_kv": (4.5, 21, 0.05),
        "int3_kv": (3.5, 21, 0.05),
        "int2_kv": (2.5, 23, 0.225),
        BASELINE: (4.5, 22, 0.1),
        "searched": (3.5, 22, 0.089),
    }

    def verdicts(self, **changes):
        scores = {
            label: Score(label, label in ("faithful", "lucky"), *figures, 1, ONE_PASS)
            for label, figures in (self.ROWS | changes).items()
            if figures
        }
        return [line[-1] for line in table_lines(targets_table([("model", scores)], 3.5))[2:]]

    def test_each_target_is_met_up_to_its_limit(self):
        self.assertEqual(self.verdicts(), ["met"] * 5)

    def test_each_condition_can_miss_its_target(self):
        for target, changes in [
            (0, {"faithful": (8.5, 20.05, 0.001)}),
            (0, {"faithful": (8.5, 19.95, 0.001)}),
            (1, {"int4_kv": (4.501, 21, 0.05)}),
            (1, {"int4_kv": (4.5, 21, 0.051)}),
            (2, {"int3_kv": (3.501, 21, 0.05)}),
            (3, {"int2_kv": (2.5, 23, 0.226)}),
            (4, {"searched": (3.501, 22, 0.089)}),
            (4, {"searched": (3.5, 22, 0.091)}),
            (4, {"searched": (3.5, np.nan, np.nan)}),
        ]:
            expected = ["**missed**" if i == target else "met" for i in range(5)]
            self.assertEqual(self.verdicts(**changes), expected, changes)

    def test_a_missing_row_meets_nothing(self):
        self.assertEqual(self.verdicts(**{BASELINE: None}), ["met", *["not measured"] * 4])


if __name__ == "__main__":
    unittest.main()
