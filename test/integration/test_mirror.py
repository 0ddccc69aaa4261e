"""--output-dir, by hand and from the manual's Makefile."""

import re
import time

from scratch import CHECKOUT, CLANG, FLAGS, GCC, HEADER, INLINE, SOURCE, TOOL, ScratchTest

# Exits with the number of quantizers that ran.
MAIN = (
    '#include "attention.h"\nint main() { return AttentionImpl().forward({}, {}, {}).quantized; }\n'
)


class Mirror(ScratchTest):
    def run_mirrored(self, *sources, flags=()):
        self.alone("--output-dir", "out", *sources, flags=flags)
        self.call(GCC, *FLAGS, *flags, *(f"out/{source}" for source in sources), "-o", "program")
        self.call(self.root / "program", status=3)

    def test_every_way_of_including_reaches_the_copy(self):
        self.split_class()
        (self.root / "src/alias.h").symlink_to("attention.h")
        self.write("../outside.h", f'#include "{self.root}/src/attention.h"\n')
        self.write("src/gcc_only.h", '#include "attention.h"\n')
        self.write(
            "app/main.cpp",
            '#include <attention.h>\n#include "../src/alias.h"\n#include "../../outside.h"\n'
            '#define NAME "attention.h"\n#include NAME\n'
            '#ifndef __clang__\n#include "../src/gcc_only.h"\n#endif\n' + MAIN,
        )
        self.run_mirrored("app/main.cpp", "src/attention.cpp", flags=["-Isrc"])
        self.assertEqual(self.read("src/attention.h"), HEADER)

    def test_a_forced_include_stays_the_original(self):
        self.split_class()
        self.write("src/config.h", "#pragma once\nstruct Config {};\n")
        self.write("src/main.cpp", '#include "config.h"\n' + MAIN)
        self.run_mirrored("src/main.cpp", "src/attention.cpp", flags=["-include", "src/config.h"])
        flags = ["-include", "src/attention.h"]
        result = self.alone("--output-dir=other", "src/attention.cpp", flags=flags, status=2)
        self.assertIn("two layouts", result.err)
        self.assertFalse((self.root / "other").exists())

    def test_lines_keep_their_file_and_number(self):
        one_line = (
            "struct B : torch::nn::Module { auto f(at::Tensor q, at::Tensor k, at::Tensor v) "
        )
        one_line += "{ return at::scaled_dot_product_attention(q, k, v); } }; HERE\n"
        lines = ("#define HERE static_assert(true, __FILE__); int at_line_(char (*)[__LINE__]);\n",)
        lines += ("HERE\n", INLINE, "HERE\n", one_line, "HERE")
        path = self.write('a "b".cpp', "\ufeff" + "".join(lines).replace("\n", "\r\n"))
        self.alone("--output-dir=out", path)
        self.assert_wrapped(f"out/{path.name}", sites=2)
        for compiler in (GCC, CLANG):
            original, copy = (
                re.findall(r"static_assert\(true,\s*(.*?)\);.*?(\d+)\s*\]", text.out, re.DOTALL)
                for text in (
                    self.call(compiler, *FLAGS, "-E", "-P", source)
                    for source in (path, f"out/{path.name}")
                )
            )
            self.assertEqual(len(original), 4)
            self.assertEqual(copy, original)

    def test_an_unchanged_copy_keeps_its_timestamp(self):
        self.split_class()
        self.tool("-p", "build", "--output-dir=out")
        copies = [self.root / "out/src/attention.h", self.root / "out/src/attention.cpp"]
        before = [copy.stat().st_mtime_ns for copy in copies]
        self.write("src/attention.cpp", SOURCE + "// more\n")
        self.tool("-p", "build", "--output-dir=out")
        same = [copy.stat().st_mtime_ns == then for copy, then in zip(copies, before, strict=True)]
        self.assertEqual(same, [True, False])

    def test_no_file_of_the_users_is_overwritten(self):
        self.write("a.cpp", INLINE)
        self.write("old/a.cpp", "precious")
        self.assertIn("would overwrite", self.alone("--output-dir=old", "a.cpp", status=2).err)
        self.assertEqual(self.read("old/a.cpp"), "precious")

    def test_the_manuals_makefile(self):
        manual = (CHECKOUT / "docs/builds.md").read_text()
        self.write("Makefile", re.search(r"```make\n(.*?)```", manual, re.DOTALL)[1])
        self.split_class()
        self.write("src/main.cpp", MAIN)
        make = ["make", f"ATTNQUANT={TOOL}", f"CXX={GCC}", f"CXXFLAGS={' '.join(FLAGS)}", "LDLIBS="]
        self.call(*make, "-j2")
        self.call(self.root / "model", status=3)
        self.call(*make, "--question")
        time.sleep(0.05)
        self.write("src/attention.h", HEADER + "#define main main(){ return 7; } int unused\n")
        self.call(*make, "-j2")
        self.call(self.root / "model", status=7)
        self.call(*make, "--question")
