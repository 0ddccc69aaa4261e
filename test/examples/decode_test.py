"""Runs `./dev bench decode` on the small random Llama, with the hub switched off."""

import sys
import unittest
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import llama_reference
import numpy as np
from demo_case import EXAMPLES, DemoCase
from reference import log_softmax

BENCH = Path(__file__).resolve().parents[1] / "bench"
sys.path[:0] = [str(BENCH), str(EXAMPLES)]

from decode import plan  # noqa: E402
from decode.results import Result, Row, read_result  # noqa: E402
from decode.tables import targets_table  # noqa: E402
from safetensors.numpy import load_file  # noqa: E402

TEXT = EXAMPLES / "common" / "text.txt"
SHORT, LONG, STEPS = 40, 2048, 16


class BenchTest(DemoCase):
    script = BENCH / "decode" / "bench.py"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.run_offline("--text", TEXT, f"--steps={STEPS}", "--contexts", str(LONG), str(SHORT))
        cls.result = read_result(cls.output / "result.json")
        cls.races = cls.result.races

    def test_the_rewrite_keeps_every_bit_until_a_recipe_is_applied(self):
        rows = self.races[SHORT]
        hashes = rows[plan.WRITTEN].logit_hashes
        self.assertEqual(len({*hashes}), STEPS)
        self.assertEqual(rows[plan.SWITCHED_OFF].logit_hashes, hashes)
        for contender in plan.PACKED.values():
            self.assertFalse({*rows[contender].logit_hashes} & {*hashes}, contender)

    def test_the_float_forms_agree(self):
        for rows in self.races.values():
            for contender in (plan.UNREPEATED, plan.FUSED):
                self.assertLess(abs(rows[contender].kl_divergence), 1e-9, contender)

    def test_a_step_matches_numpy_after_a_prefill_in_float(self):
        state = load_file(self.output / "int8_kv.safetensors")
        first_step = SHORT - STEPS - 1

        class Decoder(llama_reference.Reference):
            def attend(self, name, q, k, v, quantizer):
                y = super().attend(name, q, k, v, quantizer)
                y[:, :first_step] = super().attend(name, q, k, v, lambda _, x: x)[:, :first_step]
                return y

        def int8(name, x):
            if ".q_" in name:
                return x
            scale = 127 / state[f"{name}._amax"]
            return np.clip(np.rint(x * scale), -128, 127) / scale

        model, tokens = Decoder(self.model), self.job["scoring"][0][:SHORT]
        exact, rounded = (log_softmax(model.logits(tokens, *q))[-STEPS:] for q in ([], [int8]))
        np.testing.assert_allclose(
            self.races[SHORT][plan.PACKED["int8_kv"]].kl_divergence,
            (np.exp(exact) * (exact - rounded)).sum(-1).mean(),
            rtol=0.05,
        )

    def test_codes_cost_what_fake_quantization_does_and_are_never_decoded(self):
        rows = self.races[LONG]
        for contender in [*plan.PACKED.values(), *plan.BY_HAND.values()]:
            with self.subTest(contender):
                fake = rows[plan.FAKE[contender.recipe]]
                self.assertAlmostEqual(
                    rows[contender].kl_divergence / fake.kl_divergence, 1, delta=0.02
                )
                self.assertEqual(rows[contender].decoded_calls, 0)

    def test_pieces_of_many_tokens_cost_the_same_too(self):
        for recipe in plan.RECIPES:
            ours, fake = (self.result.pieces[form[recipe]] for form in (plan.PACKED, plan.FAKE))
            self.assertAlmostEqual(ours.divergence_over(fake)[0], 1, delta=0.02, msg=recipe)

    def test_resident_memory_shows_the_saving(self):
        rows = self.races[LONG]
        floats = rows[plan.WRITTEN]
        self.assertEqual(floats.cache_bytes, 2 * 2 * 2 * 16 * 4 * LONG)
        for contender in plan.PACKED.values():
            with self.subTest(contender):
                self.assertLess(rows[contender].cache_bytes, 0.3 * floats.cache_bytes)
                self.assertLess(rows[contender].resident_bytes, 0.6 * floats.resident_bytes)

    def test_writes_the_tables_and_a_chart(self):
        self.assertEqual((self.output / "tables.md").read_text(), self.offline.stdout)
        curves = ElementTree.parse(self.output / "decoding.svg").findall("{*}polyline")
        self.assertEqual([len(curve.get("points").split()) for curve in curves], [2] * 8)

    def test_bad_options_are_named(self):
        short = self.scratch / "short.txt"
        short.write_text("abc")
        for options, message in [
            (["--contexts=48"], "each context must exceed the 48 steps"),
            ([], "the model has 2048 positions"),
            (["--contexts=100", "--text", short], "has 3 tokens; 1,124 are needed"),
        ]:
            with self.subTest(message):
                run = self.demo("--text", TEXT, "--output", self.scratch / "refused", *options)
                self.assertEqual(run.returncode, 2)
                self.assertIn(message, run.stderr)


class TargetsTest(unittest.TestCase):
    def missed(self, context=8192, contender=plan.WRITTEN, **changes):
        """The numbers of the table's lines with a miss, after a change to one row."""
        packed = Row([1, 1], 16, 16, 0, [1.0] * 2, [])
        floats = Row([5, 5], 100, 100, 0, [0.0] * 2, [])
        rows = dict.fromkeys([plan.WRITTEN, plan.UNREPEATED, plan.FUSED], floats)
        for contenders in (plan.PACKED, plan.BY_HAND, plan.FAKE):
            rows |= dict.fromkeys(contenders.values(), packed)
        races = {128: dict(rows), 8192: dict(rows), "pieces": dict(rows)}
        races[context][contender] = replace(rows[contender], **changes)
        lines = targets_table(Result(1, races, races.pop("pieces"))).splitlines()[2:]
        return [i for i, line in enumerate(lines) if "**missed**" in line]

    def test_each_target_can_be_missed(self):
        int4 = plan.PACKED["int4_kv"]
        self.assertEqual(self.missed(), [])
        for line, context, contender, changes in [
            (0, 8192, plan.WRITTEN, {"seconds": [4.99] * 2}),
            (1, 8192, plan.UNREPEATED, {"seconds": [1.89] * 2}),
            (3, 8192, plan.BY_HAND["int8_kv"], {"seconds": [0.94] * 2}),
            (4, 8192, int4, {"cache_bytes": 17}),
            (5, 8192, int4, {"resident_bytes": 17}),
            (6, 8192, int4, {"kl_divergences": [1.06] * 2}),
            (6, 8192, int4, {"kl_divergences": [np.nan] * 2}),
            (7, "pieces", int4, {"kl_divergences": [0.94] * 2}),
            (8, 128, plan.WRITTEN, {"seconds": [0.99] * 2}),
            (9, 128, plan.UNREPEATED, {"seconds": [0.99] * 2}),
        ]:
            self.assertEqual(self.missed(context, contender, **changes), [line], changes)


if __name__ == "__main__":
    unittest.main()
