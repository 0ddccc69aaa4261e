"""The checks of caches must be able to fail. These give them wraps and runs spoilt by hand."""

import os
import tempfile
import unittest
from pathlib import Path

from cache_outcomes import Passes, classify
from generator.cached_sample import RUN, generate
from generator.sample import Sample
from oracle import Oracle
from outcomes import Outcome, Pass

TRUTH = """{.attention = {.sizes = {2, 1, 3, 1, 5, 7, 8, 16},
            .inputs = {"b h i d", "b h j d", "b h j e"}, .output = "b h i e"}}"""


def module(new="k", old="keys", read="keys", places=(), new_v="v", read_v="values"):
    members = [
        f'attnquant::TensorQuantizer {role.upper()}{{*this, "{role}_bmm_quantizer", '
        f"attnquant::Placement::{place}}};"
        for role, place in zip("qkv", places, strict=False)
    ]
    return f"""
struct Model : torch::nn::Module {{
  Tensor forward(Tensor q, Tensor k, Tensor v) {{
    keys = keys.defined() ? torch::cat({{{old}, {new}}}, 2) : {new};
    values = values.defined() ? torch::cat({{values, {new_v}}}, 2) : {new_v};
    return {"Q(q)" if places else "q"}.matmul({read}.mT()).softmax(-1).matmul({read_v});
  }}
  Tensor keys, values;
  {"".join(members)}
}};
{RUN}
  Model model;
  drive(&model, [&] {{ for (auto [q, k, v, mask] : steps) emit(model.forward(q, k, v)); }});
}}
"""


def placed(place, **spoilt):
    return module(**{"new": "K(k)", "new_v": "V(v)", "places": ("kProduct", place, place)} | spoilt)


def at_cache(**spoilt):
    return placed("kCache", **spoilt), PACKED


def packed(**spoilt):
    return placed("kCache"), placed("kPacked", **spoilt)


ORIGINAL = module()
AT_PRODUCT = module(read="K(keys)", read_v="V(values)", places=["kProduct"] * 3)
PACKED = placed("kPacked")
NOT_ONCE = "wrong: k does not pass exactly once"
# The rewrites with --kv-at=cache and with --pack, and the start of their verdict.
REWRITES = [
    (at_cache(), "cache"),
    ((AT_PRODUCT, AT_PRODUCT), "product"),
    ((ORIGINAL, ORIGINAL), "float"),
    (at_cache(new="K(K(k))"), NOT_ONCE),
    (at_cache(new="(k.size(2) == 3 ? k : K(k))"), NOT_ONCE),
    (at_cache(old="K(keys)"), NOT_ONCE),
    (at_cache(new='K(k, "bthd")'), "wrong: k passes with the wrong token axis"),
    (at_cache(new="k", read="K(keys)"), "wrong: k passes with the wrong token axis"),
    (at_cache(new='K(k, "hbtd")'), "wrong: the heads are not those"),
    (at_cache(places=("kProduct", "kCache", "kProduct")), "wrong: k and v are not in one place"),
    (at_cache(new="K(k) * 1.000001"), "wrong: the bits differ"),
    ((placed("kCache"), AT_PRODUCT), "wrong: --pack places k and v elsewhere"),
    (packed(new_v="v"), "wrong: with --pack it computes something else"),
    (packed(read="keys.clamp(-99, 99)"), "decoded"),
]


class Verdicts(unittest.TestCase):
    def test_each_fault_is_found(self):
        sample = Sample(0, 0, None, ORIGINAL, TRUTH)
        rows = [(sample, AT_PRODUCT, *rewrites) for rewrites, _ in REWRITES]
        rows.append((Sample(0, 0, None, module(old="keys * 2"), TRUTH), None, None, None))
        expected = [*(verdict for _, verdict in REWRITES), "broken: the original computes"]
        with tempfile.TemporaryDirectory() as folder:
            oracle = Oracle(Path(os.environ["ATTNQUANT_BUILD_DIR"]), Path(folder), "cache_oracle")
            verdicts = oracle.judge(rows, Path(folder))
        starts = [verdict[: len(start)] for verdict, start in zip(verdicts, expected, strict=True)]
        self.assertEqual(starts, expected)


class Outcomes(unittest.TestCase):
    def test_each_run_counts(self):
        remark = [{"id": "kv-at-product", "severity": "remark", "message": ""}]
        old, cache, pack = Pass("old"), Pass("cache"), Pass("pack")
        quiet = Passes(Pass("product"), cache, cache, old, pack, pack, old, pack)
        remarked = quiet._replace(at_cache=Pass("cache", remark), packed=Pass("pack", remark))
        rows = [
            ("cache", quiet, "cache", Outcome.REWRITTEN),
            ("cache", quiet, "wrong: why", Outcome.WRONG_EDIT),
            ("cache", quiet, "decoded: how", Outcome.DECODED),
            ("cache", remarked, "cache", Outcome.WRONG_EDIT),
            ("cache", quiet, "product", Outcome.SILENT_MISS),
            ("cache", quiet, "float", Outcome.SILENT_MISS),
            ("cache", remarked, "product", Outcome.REPORTED),
            ("product", remarked, "product", Outcome.UNPLACEABLE),
            ("product", remarked._replace(packed=pack), "packed", Outcome.UNPLACEABLE),
            ("no cache", quiet, "product", Outcome.LEFT_ALONE),
            ("no cache", remarked, "product", Outcome.DISTURBED),
            ("no cache", quiet, "cache", Outcome.DISTURBED),
        ]
        for run in Passes._fields[1:]:
            rows.append(("cache", quiet._replace(**{run: Pass("?")}), "cache", Outcome.WRONG_EDIT))
        for place, passes, verdict, expected in rows:
            with self.subTest(place=place, passes=passes, verdict=verdict):
                sample = Sample(0, 0, None, "old", TRUTH, place)
                self.assertEqual(classify(sample, passes, verdict)[0], expected)


class Seeds(unittest.TestCase):
    def test_a_class_depends_on_its_seed_and_number_alone(self):
        texts = [generate(seed, number).text for seed in (1, 2) for number in range(50)]
        self.assertEqual(len(set(texts)), len(texts))
        self.assertEqual(generate(2, 7).text, texts[57])
