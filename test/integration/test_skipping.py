"""Which units are parsed. A parse is seen by the cache entry that it leaves."""

from scratch import BODY, HEADER, INLINE, PARAMETERS, SOURCE, UNRELATED, ScratchTest, module

TORCH = "#include <torch/torch.h>\n"
CALLER = module("Layer", "return blend(q, k, v);\n")


class Skipping(ScratchTest):
    def test_unrelated_files_pass_in_silence_and_unparsed(self):
        self.split_class("other.cpp")
        self.write("config.h", "#pragma once\nconstexpr int kHeads = 4;\n")
        self.write("src/attention.cpp", '#include "../config.h"\n' + SOURCE)
        self.write("other.cpp", '#include "config.h"\n' + UNRELATED)
        self.write("unused.h", "int unused();\n")
        self.write("notes.txt", "To do.\n")
        result = self.tool("--check", "other.cpp", "config.h", "unused.h", "notes.txt")
        self.assertEqual(result.out + result.err, "")
        self.assertFalse(self.cache.exists())
        self.tool("src/attention.cpp")
        self.assertTrue(self.cache.exists())

    def test_another_class_is_left_alone(self):
        self.split_class("other.cpp")
        self.write("other.cpp", TORCH + module("Other"))
        self.tool("-i", "other.cpp")
        self.assert_split_class_untouched()

    def test_a_missing_header_might_have_held_attention(self):
        self.write("a.cpp", '#include "model.h"\n')
        self.assertIn("'model.h' file not found", self.alone("a.cpp", status=2).err)

    def test_attention_in_an_included_file(self):
        self.write("model.h", INLINE)
        self.write("a.cpp", '#define NAME "model.h"\n#include NAME\n')
        self.write("b.cpp", "")
        self.assertIn("+++ b/model.h", self.alone("a.cpp").out)
        self.assertIn("+++ b/model.h", self.alone("b.cpp", flags=["-include", "model.h"]).out)

    def test_attention_from_a_macro_of_a_flag_or_a_system_header(self):
        self.write("a.cpp", TORCH + module(body="return torch::RUN(q, k, v);\n"))
        self.write("../system/run.h", "#define OP scaled_dot_product_attention\n#define RUN OP\n")
        for flags in (
            ["-DRUN=scaled_dot_product_attention"],
            ["-isystem", "../system", "-include", "run.h"],
        ):
            self.assertIn("1 site", self.alone("a.cpp", flags=flags).err)

    def helper_elsewhere(self, *sources):
        self.write("blend.h", f"{TORCH}torch::Tensor blend({PARAMETERS});\n")
        self.write("layer.cpp", '#include "blend.h"\n' + CALLER)
        self.database("layer.cpp", *sources)

    def test_a_helper_in_another_source(self):
        self.write(
            "ops.cpp", f'#include "blend.h"\ntorch::Tensor blend({PARAMETERS}) {{\n{BODY}}}\n'
        )
        for selection in (["layer.cpp"], ["ops.cpp"], ["blend.h"], ["-p", "build"]):
            with self.subTest(selection):
                self.helper_elsewhere("ops.cpp")
                self.tool("-i", *selection)
                self.assert_wrapped("layer.cpp")

    def test_a_chain_of_helpers(self):
        self.write("deep.cpp", f"{TORCH}torch::Tensor deep({PARAMETERS}) {{\n{BODY}}}\n")
        self.write(
            "middle.cpp",
            f'#include "blend.h"\ntorch::Tensor deep({PARAMETERS});\n'
            f"torch::Tensor blend({PARAMETERS}) {{ return deep(q, k, v); }}\n",
        )
        for selection in (["layer.cpp"], ["deep.cpp"], ["-p", "build"]):
            with self.subTest(selection):
                self.helper_elsewhere("middle.cpp", "deep.cpp")
                self.tool("-i", *selection)
                self.assert_wrapped("layer.cpp")

    def test_a_source_without_attention_brings_in_the_rest_of_its_class(self):
        self.split_class("src/setup.cpp")
        self.write("src/attention.h", HEADER.replace("};", "  AttentionImpl();\n};"))
        self.write("src/setup.cpp", '#include "attention.h"\nAttentionImpl::AttentionImpl() {}\n')
        self.tool("-i", "src/setup.cpp")
        self.assert_split_class_rewritten()
