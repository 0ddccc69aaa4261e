"""attnquant_rewrite, with stand-ins for LibTorch and the runtime."""

import re
import shutil
import time

from scratch import CHECKOUT, CLANG, GCC, HEADER, RUNTIME, SOURCE, TOOL, TORCH, ScratchTest, module

START = f"""\
cmake_minimum_required(VERSION 3.25)
project(net CXX)
set(CMAKE_CXX_STANDARD 20)
include_directories("{TORCH}")
add_executable(attnquant::attnquant IMPORTED)
set_target_properties(attnquant::attnquant PROPERTIES IMPORTED_LOCATION "{TOOL}")
add_library(attnquant::runtime INTERFACE IMPORTED)
target_include_directories(attnquant::runtime INTERFACE "{RUNTIME}")
include("{CHECKOUT}/tool/cmake/attnquant-rewrite.cmake")
add_subdirectory(src)
"""
LIBRARY = """\
add_library(net STATIC attention.cpp size.cpp attention.h)
add_library(net::net ALIAS net)
target_include_directories(net PUBLIC .)
set_source_files_properties(size.cpp PROPERTIES COMPILE_DEFINITIONS SIZE=sizeof)
attnquant_rewrite(net::net)
"""
APP = "add_executable(app main.cpp plain.cpp)\ntarget_link_libraries(app net::net)\n"
SIZE = '#include "attention.h"\nunsigned long size() { return SIZE(AttentionImpl); }\n'
# Exits with the number of quantizers that ran, if both sides agree on the layout.
MAIN = """\
#include <attention.h>
unsigned long size();
int main() {
  return size() == sizeof(AttentionImpl) ? AttentionImpl().forward({}, {}, {}).quantized : 99;
}
"""


class Rewrite(ScratchTest):
    def setUp(self):
        super().setUp()
        self.write("src/attention.h", HEADER)
        self.write("src/attention.cpp", SOURCE)
        self.write("src/size.cpp", SIZE)
        self.write("main.cpp", MAIN)
        self.write("plain.cpp", "int plain() { return 0; }\n")

    def configure(self, top=APP, library=LIBRARY, generator="Ninja", compiler=GCC, status=0):
        self.write("CMakeLists.txt", START + top)
        self.write("src/CMakeLists.txt", library)
        options = [f"-DCMAKE_CXX_COMPILER={compiler}", "-DCMAKE_BUILD_TYPE=Debug"]
        return self.call("cmake", "-B", "build", "-G", generator, *options, status=status)

    def build(self, status=0):
        result = self.call("cmake", "--build", "build", "-j2", status=status)
        # File times are coarse, and the next edit must be later.
        time.sleep(0.05)
        return result.out + result.err

    def compiled(self):
        return sorted(re.findall(r"Building CXX object .*/(\w+)\.cpp\.o", self.build()))

    def assert_quantizers_ran(self, count, program="app"):
        self.call(self.root / "build" / program, status=count)

    def daily_use(self, generator, compiler):
        self.configure(generator=generator, compiler=compiler)
        self.assertIn("+++ b/src/attention.cpp", self.tool("src/attention.h").out)
        self.assertEqual(self.compiled(), ["attention", "main", "plain", "size"])
        self.assert_quantizers_ran(3)
        self.assertEqual(self.read("src/attention.h"), HEADER)
        self.assertIn("attnquant-mirror", self.read("build/compile_commands.json"))
        lines = self.call("readelf", "--debug-dump=decodedline", "--wide", "build/app").out
        self.assertIn(f"{self.root}/src/attention.cpp:", lines)
        self.assertNotRegex(self.build(), "Building|Rewriting|Linking")

        self.write("src/attention.cpp", SOURCE)
        self.assertEqual(self.compiled(), [])
        self.write("src/attention.h", HEADER.replace("};", "  int more = 0;\n};"))
        self.assertEqual(self.compiled(), ["attention", "main", "size"])
        self.assert_quantizers_ran(3)
        self.assertNotRegex(self.build(), "Building|Rewriting|Linking")

        self.write("main.cpp", MAIN + "int broken = undeclared;\n")
        self.assertIn(f"{self.root}/main.cpp:6:14: error", self.build(status=None))

    def test_ninja_and_gcc(self):
        self.daily_use("Ninja", GCC)

    def test_ninja_and_clang(self):
        self.daily_use("Ninja", CLANG)

    def test_make_and_gcc(self):
        self.daily_use("Unix Makefiles", GCC)

    def test_make_and_clang(self):
        self.daily_use("Unix Makefiles", CLANG)

    def test_a_later_edit_that_the_rewrite_would_break(self):
        self.configure()
        self.build()
        self.assert_quantizers_ran(3)
        self.write("src/size.cpp", SIZE + "static_assert(sizeof(AttentionImpl) == 8);\n")
        self.assertIn("[does-not-compile]", self.build())
        self.assert_quantizers_ran(0)
        self.write("src/size.cpp", SIZE)
        self.build()
        self.assert_quantizers_ran(3)

    def test_only_the_units_that_changed_are_checked_again(self):
        """A parse is seen by the cache entry that it leaves, and size.cpp has its own."""
        # With these names, only a check has reason to parse size.cpp.
        files = {"src/net.h": HEADER, "src/attention.cpp": SOURCE, "src/size.cpp": SIZE}
        for name, text in files.items():
            self.write(name, text.replace("Attention", "Net").replace("attention.h", "net.h"))
        self.configure("", LIBRARY.replace("SIZE=sizeof", '"SIZE=sizeof;STAND_IN_VERSION=2"'))
        for name, entries in (("src/size.cpp", 2), ("src/attention.cpp", 1), ("src/net.h", 2)):
            shutil.rmtree(self.cache, ignore_errors=True)
            self.write(name, self.read(name) + "\n")
            self.build()
            self.assertEqual(len(list(self.cache.glob("llvmcache-*"))), entries, name)

    def test_the_runtime_raises_an_older_standard(self):
        self.write("src/attention.h", HEADER + "#include <source_location>\n")
        self.write("main.cpp", MAIN + "std::source_location needs_cxx20;\n")
        top = "target_compile_features(attnquant::runtime INTERFACE cxx_std_20)\n" + APP
        top += "set_target_properties(net app PROPERTIES CXX_STANDARD 17)\n"
        self.configure(top)
        self.assertNotIn("[not-checked]", self.build())
        self.assert_quantizers_ran(3)

    def test_a_deleted_mirror_comes_back(self):
        for generator in ("Ninja", "Unix Makefiles"):
            self.configure(generator=generator)
            self.build()
            shutil.rmtree(self.root / "build/attnquant-mirror")
            self.build()
            self.assert_quantizers_ran(3)
            shutil.rmtree(self.root / "build")

    def test_an_object_that_includes_an_original_fails_the_build(self):
        self.write("stray.cpp", '#include "src/attention.h"\nAttentionImpl stray;\n')
        top = APP + "add_library(stray stray.cpp)\ntarget_link_libraries(app stray)\n"
        self.configure(top)
        self.assertRegex(
            self.build(status=None), r"stray.cpp would see the original of .*attention.h"
        )
        self.assertIn("attnquant_rewrite(stray)", self.build(status=None))
        self.configure(top + "attnquant_rewrite(stray)\n")
        self.build()
        self.assert_quantizers_ran(3)

    def test_sources_that_cannot_be_swapped_are_guarded(self):
        self.configure(APP.replace("main.cpp", "$<1:main.cpp>"))
        self.assertIn("main.cpp would see the original", self.build(status=None))
        self.configure(APP + "target_precompile_headers(app PRIVATE src/attention.h)\n")
        self.assertIn("precompiled header", self.build(status=None))

    def test_a_list_in_a_generator_expression_settles(self):
        for name in "abcde":
            self.write(f"{name}.cpp", f"int {name};\n")
        self.write("sub/f.cpp", "int f;\n")
        for lists in (
            "main.cpp $<$<BOOL:OFF>:a.cpp;b.cpp;absent.cpp;c.cpp>",
            "$<IF:$<CONFIG:Debug>,a.cpp;main.cpp;b.cpp,c.cpp;d.cpp;e.cpp>",
            "main.cpp sub/$<JOIN:f.cpp;f.cpp;f.cpp,$<SEMICOLON>sub/>",
        ):
            with self.subTest(lists):
                self.configure(APP.replace("main.cpp", lists))
                self.build()
                self.assert_quantizers_ran(3)
                self.assertNotRegex(self.build(), "Building|Rewriting|Linking")

    def test_a_header_from_cpath(self):
        self.env["CPATH"] = str(self.root / "src")
        self.configure(library=LIBRARY.replace("target_include_directories(net PUBLIC .)\n", ""))
        self.build()
        self.assert_quantizers_ran(3)

    def test_object_folders_with_short_names(self):
        self.env["CMAKE_INTERMEDIATE_DIR_STRATEGY"] = "SHORT"
        self.write("stray.cpp", '#include "src/attention.h"\n')
        for generator in ("Ninja", "Unix Makefiles"):
            self.configure(generator=generator)
            self.build()
            self.assert_quantizers_ran(3)
            self.assertNotRegex(self.build(), "Building|Rewriting|Linking")
            top = APP + "add_library(stray stray.cpp)\ntarget_link_libraries(app stray)\n"
            self.configure(top, generator=generator)
            self.assertIn("attnquant_rewrite(stray)", self.build(status=None))
            shutil.rmtree(self.root / "build")

    def test_a_separate_program_may_keep_the_originals(self):
        self.configure(
            APP + "add_executable(float main.cpp src/attention.cpp src/size.cpp)\n"
            "target_include_directories(float PRIVATE src)\n"
            "target_compile_definitions(float PRIVATE SIZE=sizeof)\n"
        )
        self.build()
        self.assert_quantizers_ran(3)
        self.assert_quantizers_ran(0, "float")

    def test_unity_precompiled_generated_and_system(self):
        self.write("made.in", "#include <attention.h>\nAttentionImpl made;\n")
        self.configure(
            APP + "add_custom_command(OUTPUT made.cpp\n"
            '  COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_SOURCE_DIR}/made.in" made.cpp)\n'
            "target_sources(app PRIVATE made.cpp)\n"
            "target_precompile_headers(app PRIVATE <torch/torch.h>)\n"
            "set_target_properties(app net PROPERTIES UNITY_BUILD ON SYSTEM ON)\n"
        )
        self.build()
        self.assert_quantizers_ran(3)

    def test_a_library_of_headers(self):
        self.write("src/attention.h", "#include <torch/torch.h>\n" + module())
        self.write("plain.cpp", SIZE.replace("SIZE", "sizeof"))
        self.configure(
            library="add_library(net INTERFACE)\nadd_library(net::net ALIAS net)\n"
            "target_include_directories(net INTERFACE .)\nattnquant_rewrite(net)\n"
        )
        self.build()
        self.assert_quantizers_ran(3)

    def test_options(self):
        self.configure(
            library=LIBRARY.replace("(net::net)", '(net OPTIONS --exclude-class "^(A|B)")')
        )
        self.build()
        self.assert_quantizers_ran(0)
        self.configure()
        self.build()
        self.assert_quantizers_ran(3)

    def test_strict_fails_every_build(self):
        library = LIBRARY.replace("attnquant_rewrite(net::net)", "")
        top = APP + "attnquant_rewrite(app OPTIONS --strict)\n"
        self.configure(top, library, generator="Unix Makefiles")
        for _ in range(2):
            self.assertIn("attnquant_rewrite was not called on", self.build(status=None))

    def test_a_wrong_target(self):
        result = self.configure("attnquant_rewrite(nothing)\n", status=None)
        self.assertIn("'nothing' is not a library or an executable", result.err)
