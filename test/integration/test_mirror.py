"""--output-dir, by hand and from the manual's Makefile."""

import re
import shutil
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

    def header_only(self):
        self.write("include/attention.h", "#pragma once\n" + INLINE)
        self.write("main.cpp", MAIN)

    def test_every_way_of_naming_a_folder_reaches_the_copy(self):
        self.header_only()
        self.write("include/wrapper/attention.h", "#include_next <attention.h>\n")
        for flags in (
            ["--include-directory=include"],
            ["-Wp,-Iinclude"],
            ["-Xpreprocessor", "-I", "-Xpreprocessor", "include"],
            ["-iprefix", "./", "-iwithprefixbefore", "include"],
            ["-Iinclude/wrapper", "-Iinclude"],
        ):
            with self.subTest(flags):
                self.run_mirrored("main.cpp", flags=flags)
                shutil.rmtree(self.root / "out")
        for folders in (f"/nowhere:{self.root}/include", "include"):
            self.env["CPATH"] = folders
            self.run_mirrored("main.cpp")
            shutil.rmtree(self.root / "out")

    def test_a_system_header_from_the_environment_includes_the_copy(self):
        self.header_only()
        self.write("vendor/vendor.h", '#include "../include/attention.h"\n')
        self.write("main.cpp", "#include <vendor.h>\n" + MAIN)
        self.write("other.cpp", '#include "attention.h"\n')
        self.env["CPLUS_INCLUDE_PATH"] = str(self.root / "vendor")
        self.run_mirrored("main.cpp", "other.cpp", flags=["-Iinclude"])

    def test_a_wrapper_of_a_system_header_stays_the_original(self):
        self.header_only()
        self.write("include/math.h", "#ifndef OWN\n#define OWN\n#include_next <math.h>\n#endif\n")
        self.write("main.cpp", "#include <math.h>\ndouble (*root)(double) = sqrt;\n" + MAIN)
        self.run_mirrored("main.cpp", flags=["-Iinclude"])

    def test_has_include_answers_as_in_the_original(self):
        self.header_only()
        self.write("beside.h", "")
        self.write("include/gone.h", "#define GONE\n")
        (self.root / "link.h").symlink_to("include/attention.h")
        conditions = [
            '__has_include("beside.h")',
            '__has_include ( "link.h" )',
            '__has_include("../my project/beside.h")',
            'HAS("beside.h")',
            "HAS_BESIDE",
            "__has_include(NAME)",
            "__has_include(QUOTE(beside.h))",
            '!__has_include("absent.h")',
            "!__has_include(QUOTE(absent.h))",
        ]
        self.write(
            "main.cpp",
            '#define HAS(x) __has_include(x)\n#define HAS_BESIDE __has_include("beside.h")\n'
            '#define NAME "beside.h"\n#define QUOTE(x) #x\n'
            + "".join(f"#if 0\n#elif {each}\n#else\n#error\n#endif\n" for each in conditions)
            + '#if __has_include("include/gone.h")\n#include "include/gone.h"\n#endif\n'
            + MAIN,
        )
        self.run_mirrored("main.cpp", flags=["-Iinclude"])
        macros = [GCC, *FLAGS, "-Iinclude", "-E", "-dM", "out/main.cpp"]
        self.assertIn("#define GONE", self.call(*macros).out)
        (self.root / "include/gone.h").unlink()
        self.alone("--output-dir=out", "main.cpp", flags=["-Iinclude"])
        self.assertNotIn("#define GONE", self.call(*macros).out)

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
