"""Builds one program from the C++ samples and the recipes, and runs it on cpp/model.h."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from pages import BLOCKS, PAGES, RUN, blocks, column, wording
from scratch import CHECKOUT
from user import (
    CLANG,
    HERE,
    PRECOMPILED,
    SETTINGS,
    TORCH_FLAGS,
    TORCH_LIBRARIES,
    UserTest,
    link_flags,
)

CODE = [b for b in blocks("cpp") if b.section != "docs/annotators.md#adding-an-annotator"]
RECIPES = [b for b in blocks("yaml") + blocks("json") if re.search("quant_cfg|^- ", b.text)]
CONFIGS = [span for span in column("`cfg`") if ": " in span.text] + [
    span
    for span in PAGES["docs/formats.md"].spans
    if re.match(r"(calibrator|bias|rotate|\w*constant_amax|keep_\w+): ", span.text)
]
OUTPUTS = [
    after
    for before, after in pairwise(BLOCKS)
    if after.language == "text" and before in CODE and before.section == after.section
]
RUN.update(CODE + RECIPES + OUTPUTS)

INCLUDE = re.compile(r"^#include <.*>$", re.M)


def located(sample, code):
    return f'#line {sample.line} "{sample.page}"\n{code}\n'


def test_of(sample, index, body):
    name = re.sub(r"\W", "_", f"{sample}_{index}")
    return located(sample, f"TEST_F(Sample, {name}) {{") + f"{body}}}\n"


def recipe_with(config):
    if config.text == "num_bits: 32":  # Only a bias beside integers can have it.
        return f"quant_cfg: [{{quantizer_name: '*', preset: 8a8w}}, {rule('*bias', config)}]"
    if config.page == "docs/layers.md":
        return f"quant_cfg: [{rule('*weight', config)}]"
    # A rotation that is not undone suits only these two.
    return f"quant_cfg: [{rule('*[qk]_bmm', config)}]"


def rule(name, config):
    return f"{{quantizer_name: '{name}_quantizer', cfg: {{{config.text}}}}}"


class Program(UserTest):
    def write_samples(self):
        """Returns the tests for the samples that samples.cpp does not include."""
        with_own_test = self.read("cpp/samples.cpp")
        tests = []
        for sample in CODE:
            place = blocks("cpp", sample.section).index(sample) + 1
            name = sample.section + (f".{place}" if place > 1 else "")
            self.write(f"samples/{name}", located(sample, INCLUDE.sub("", sample.text)))
            if f'#include "{name}"' not in with_own_test:
                self.assertNotRegex(
                    sample.text, r"(?m)^(struct|class) ", f"{sample}: use it in cpp/samples.cpp"
                )
                tests.append((sample, f'#include "{name}"\n'))
        return tests

    def write_tests(self):
        recipes = [(b, re.sub("^- ", "quant_cfg:\n- ", b.text)) for b in RECIPES]
        recipes += [(config, recipe_with(config)) for config in CONFIGS]
        tests = self.write_samples() + [
            (sample, f'apply(attnquant::Recipe::parse(R"recipe({text})recipe"));\n')
            for sample, text in recipes
        ]
        includes = [located(s, line) for s in CODE for line in INCLUDE.findall(s.text)]
        bodies = [test_of(sample, index, body) for index, (sample, body) in enumerate(tests)]
        self.write(
            "tests.cpp", "".join([*includes, '#include "mirror/cpp/samples.cpp"\n', *bodies])
        )

    def build(self):
        self.write("cpp/model.cpp", '#include "model.h"\n')
        self.tool(
            *("--ops=attention,linear,conv", "--strict", "--output-dir=mirror"),
            *("src/attention.cpp", "cpp/model.cpp", "--", *TORCH_FLAGS),
        )
        for name in ("samples.cpp", "fixture.h"):
            shutil.copy(self.root / "cpp" / name, self.root / "mirror/cpp")
        flags = [*TORCH_FLAGS, *PRECOMPILED, f"-I{CHECKOUT}/runtime/include", "-Isamples"]
        flags += [f"-idirafter{folder}" for folder in SETTINGS["gtest_includes"].split(";")]
        sources = ["tests.cpp", "mirror/src/attention.cpp"]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda source: self.call(CLANG, *flags, "-c", source), sources))
        libraries = [SETTINGS["runtime"], *SETTINGS["gtest"].split(";")]
        folders = {TORCH_LIBRARIES, *(Path(library).parent for library in libraries)}
        self.call(
            *(CLANG, "tests.o", "attention.o", "-o", "tests"),
            *(*libraries, *link_flags(*folders), "-ltorch_cpu", "-lc10"),
        )

    def test_every_sample(self):
        shutil.copytree(HERE / "cpp", self.root / "cpp")
        self.write_tests()
        self.build()
        printed = self.call("./tests", "--gtest_brief=1").out
        wordings = [wording(line) for line in printed.splitlines()]
        for sample in OUTPUTS:
            for line in sample.text.splitlines():
                if line != "..." and wording(line) not in wordings:
                    self.fail(f"{sample}: no line like\n{line}\nwas printed:\n{printed}")
