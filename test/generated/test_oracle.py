"""The checks must be able to fail. These give them wraps and runs that were spoilt by hand."""

import os
import tempfile
import unittest
from pathlib import Path

from generator.sample import RUN, Sample, generate
from oracle import Oracle
from outcomes import Outcome, Pass, ToolFailed, classify

TRUTH = """{.sizes = {2, 1, 3, 1, 5, 7, 8, 10}, .inputs = {"b h i d", "b j h d", "b h j e"},
            .output = "b h i e"}"""
MEMBERS = "".join(
    f'attnquant::TensorQuantizer {role.upper()}{{*this, "{role}_bmm_quantizer"}};' for role in "qkv"
)


def module(q="q", k="k", v="v", members=MEMBERS, axis=-1):
    return f"""
struct Model : torch::nn::Module {{
  Tensor forward(Tensor q, Tensor k, Tensor v, bool flag) {{
    return torch::einsum("bhid,bjhd->bhij", {{{q}, {k}}}).softmax({axis}).matmul({v});
  }}
  {members}
}};
{RUN}
  Model model;
  prepare(&model);
  return model.forward(q, k, v, flag);
}}
"""


def sample(text, truth=TRUTH):
    return Sample(0, 0, None, text, truth)


ORIGINAL = module(members="")
K = 'K(k, "bthd")'
# A rewrite, and the start of its verdict. The crash is early, so that it could hide the others.
REWRITES = [
    (module("(std::abort(), q)"), "wrong: the program ends"),
    (module("Q(q)", K, "V(v)"), "right"),
    (None, "float"),
    (module("(flag ? q : Q(q))", f"(flag ? k : {K})", "(flag ? v : V(v))"), "float"),
    (module(), "wrong: it was edited, but no quantizer acts"),
    (module("K(q)", 'Q(k, "bthd")', "V(v)"), "wrong: q_bmm_quantizer gets k"),
    (module("Q(q)", 'V(k, "bthd")', "K(v)"), "wrong: k_bmm_quantizer gets v"),
    (module("Q(q)", "K(k)", "V(v)"), "wrong: k_bmm_quantizer gets the wrong tensor or token"),
    (module("Q(q)", K, 'V(v, "...dt")'), "wrong: v_bmm_quantizer gets the wrong tensor or channel"),
    (module("Q(q)", K, "v"), "wrong: a scale for each token has no effect for v"),
    (module("Q(q)", K, "(flag ? v : V(v))"), "wrong: a scale for each token has no effect for v"),
    (module("Q(q) * 1.000001", K, "V(v)"), "wrong: the bits differ"),
    (module("Q(&q)", K, "V(v)"), "wrong: does not compile"),
]


class Verdicts(unittest.TestCase):
    def test_each_fault_is_found(self):
        pairs = [(sample(ORIGINAL), rewrite) for rewrite, _ in REWRITES]
        pairs.append((sample(module(members="", axis=-2)), None))
        expected = [*(verdict for _, verdict in REWRITES), "broken: the original computes"]
        with tempfile.TemporaryDirectory() as folder:
            oracle = Oracle(Path(os.environ["ATTNQUANT_BUILD_DIR"]), Path(folder))
            verdicts = oracle.judge(pairs, Path(folder))
        starts = [verdict[: len(start)] for verdict, start in zip(verdicts, expected, strict=True)]
        self.assertEqual(starts, expected)


class Outcomes(unittest.TestCase):
    def test_each_run_counts(self):
        warning = [{"id": "cannot-wrap", "severity": "warning", "message": ""}]
        remark = [{"id": "near-miss", "severity": "remark", "message": ""}]
        old, new = Pass("old"), Pass("new")
        rows = [
            (TRUTH, (new, new, old), "right", Outcome.REWRITTEN),
            (TRUTH, (new, new, old), "wrong: why", Outcome.WRONG_EDIT),
            (TRUTH, (new, Pass("newer"), old), "right", Outcome.WRONG_EDIT),
            (TRUTH, (new, Pass("new", warning), old), "right", Outcome.WRONG_EDIT),
            (TRUTH, (new, new, new), "right", Outcome.WRONG_EDIT),
            (TRUTH, (old, old, old), "float", Outcome.SILENT_MISS),
            (TRUTH, (Pass("old", warning), Pass("old", warning), old), "float", Outcome.REPORTED),
            (TRUTH, ToolFailed("status 2"), "float", Outcome.TOOL_FAILED),
            (TRUTH, (old, old, old), "broken: why", Outcome.BROKEN),
            (None, (Pass("old", remark), old, old), "", Outcome.LEFT_ALONE),
            (None, (Pass("old", warning), old, old), "", Outcome.DISTURBED),
            (None, (new, new, old), "", Outcome.DISTURBED),
        ]
        for truth, passes, verdict, expected in rows:
            with self.subTest(passes=passes, verdict=verdict):
                self.assertEqual(classify(sample("old", truth), passes, verdict)[0], expected)


class Seeds(unittest.TestCase):
    def test_a_class_depends_on_its_seed_and_number_alone(self):
        texts = [generate(seed, number).text for seed in (1, 2) for number in range(50)]
        self.assertEqual(len(set(texts)), len(texts))
        self.assertEqual(generate(2, 7).text, texts[57])
