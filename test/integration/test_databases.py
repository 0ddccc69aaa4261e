"""Compilation databases as real builds write them."""

import json
import shlex
import shutil

from scratch import CLANG, GCC, HEADER, INLINE, RUNTIME, SOURCE, TOOL, TORCH, UNRELATED, ScratchTest

PROJECT = f"""\
cmake_minimum_required(VERSION 3.25...4.0)
project(net CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_library(net src/attention.cpp src/other.cpp)
target_include_directories(net PRIVATE "{TORCH}" "{RUNTIME}")
"""


class Finding(ScratchTest):
    def test_naming_either_half_rewrites_the_class(self):
        self.write("main.cpp", '#include "src/attention.h"\nint main() {}\n')
        for name in ("src/attention.h", "src/attention.cpp"):
            self.split_class("main.cpp")
            self.tool("-i", name)
            self.assert_split_class_rewritten()

    def test_a_header_finds_its_source_without_a_database(self):
        self.split_class()
        self.alone("-i", "src/attention.h")
        self.assert_split_class_rewritten()

    def test_usual_build_folders(self):
        self.split_class()
        for folder in ("cmake-build-debug", "out/build/linux", "build-x/release", "_build"):
            (self.root / folder).mkdir(parents=True)
            path = shutil.move(self.root / "build/compile_commands.json", self.root / folder)
            self.tool("--check", "src/attention.cpp", status=1)
            shutil.move(path, self.root / "build")

    def test_no_database(self):
        self.write("a.cpp", INLINE)
        for options in ([], ["-p", "."]):
            (message,) = self.tool("a.cpp", *options, status=2).err.splitlines()
            self.assertIn("cmake -B build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON", message)

    def test_a_damaged_database(self):
        self.split_class()
        whole = self.read("build/compile_commands.json")
        for text in ("", whole[:-1], whole[:40] + "]", '[{"file": "a.cpp"}]', "[1]"):
            self.write("build/compile_commands.json", text)
            self.assertIn("is not a compilation database", self.tool("-p", "build", status=2).err)

    def test_files_that_are_not_listed_borrow_flags(self):
        self.split_class()
        for name in ("src/new.cpp", "src/new.h"):
            self.write(name, INLINE)
            self.tool("-i", name)
            self.assert_wrapped(name)
        self.write("src/windows.cpp", "#include <windows.h>\n")
        self.assertEqual(self.tool("src/windows.cpp").err, "")


class Flags(ScratchTest):
    def rewrite_with(self, *flags, **options):
        self.split_class()
        self.database(self.entry("src/attention.cpp", *flags, **options))
        result = self.tool("-p", "build", "-i")
        self.assert_split_class_rewritten()
        self.assertEqual(len(result.err.splitlines()), 1, result.err)
        self.assertEqual(
            [path.name for path in self.root.glob("build/*")], ["compile_commands.json"]
        )

    def test_flags_of_gcc(self):
        self.rewrite_with(
            *"-fmodules-ts -fmodule-mapper=x.modmap -fdeps-format=p1689r5 @x.modmap".split(),
            *"-Wall -Werror -Wlogical-op -fconcepts-diagnostics-depth=2".split(),
            *"-MD -MT out.o -MF out.d -fno-var-tracking -mno-align-stringops -save-temps".split(),
            *"-flto=auto -fno-fat-lto-objects -fsanitize=bounds-strict -fplugin=gone.so".split(),
            compiler=[GCC],
        )

    def test_what_only_clang_refuses_is_accepted(self):
        self.write("a.cpp", INLINE + "int narrow(long x) { return int{x}; }\n")
        self.alone("--check", "a.cpp", status=1)

    def test_openmp_without_its_header(self):
        self.write("a.cpp", INLINE + "int threads = omp_get_max_threads();\n")
        self.database(self.entry("a.cpp", "-fopenmp", "-nostdinc", "--no-default-config"))
        self.tool("--check", "a.cpp", status=1)

    def test_gccs_own_system_folders_come_first(self):
        self.write("a.cpp", INLINE + "static_assert(STAND_IN_VERSION);\n")
        entry = self.entry("a.cpp")
        entry["arguments"] = [GCC, "-isystem", str(TORCH), "-c", entry["file"]]
        self.database(entry)
        self.tool("--check", "a.cpp", status=1)

    def test_a_compilers_configuration_file_is_not_anothers(self):
        """conda's Clang has one that puts conda's LibTorch first."""
        self.write("a.cpp", INLINE + "static_assert(STAND_IN_VERSION);\n")
        for compiler in (GCC, f"ccache {GCC} -pipe", ""):
            self.env["CXX"] = compiler
            self.tool("--check", "a.cpp", "--", "-isystem", TORCH, status=1)

    def compiler_with(self, flags):
        script = self.write("toolchain/c++", f'#!/bin/sh\nexec "{GCC}" {flags} "$@"\n')
        script.chmod(0o755)
        self.database(self.entry("a.cpp") | {"arguments": [str(script), f"-I{TORCH}", "../a.cpp"]})

    def test_folders_that_only_the_compiler_knows(self):
        self.write("toolchain/include/own.h", "#include <climits>\nint longest = PATH_MAX;\n")
        self.write("a.cpp", "#include <own.h>\n#include <quadmath.h>\n" + INLINE)
        self.compiler_with(f'-isystem "{self.root}/toolchain/include"')
        self.tool("--check", "a.cpp", status=1)

    def test_the_compilers_own_standard(self):
        for standard, value in (("gnu++17", 201703), ("gnu++20", 202002)):
            self.write("a.cpp", INLINE + f"static_assert(__cplusplus == {value});\n")
            self.compiler_with(f"-std={standard}")
            self.tool("--check", "a.cpp", status=1)

    def test_a_compiler_that_is_gone(self):
        self.rewrite_with(compiler=["/gone/c++"])

    def test_launchers(self):
        for launcher in ("ccache", "/usr/bin/sccache"):
            self.rewrite_with(compiler=[launcher, GCC])

    def test_response_files(self):
        self.write("a.cpp", INLINE)
        self.write("build/includes.rsp", f'-I"{TORCH}"\n')
        command = shlex.join(["c++", "@includes.rsp", "-c", "../a.cpp"])
        self.database(
            {"directory": str(self.root / "build"), "file": "../a.cpp", "command": command}
        )
        self.tool("--check", "a.cpp", status=1)
        (self.root / "build/includes.rsp").unlink()
        self.assertIn("response file", self.tool("a.cpp", status=2).err)

    def test_other_languages(self):
        self.write("kernel.cu", "__global__ void softmax() {}\n")
        self.write("plain.c", "int softmax, class;\n")
        self.split_class(self.entry("kernel.cu", "-x", "cu", compiler=["nvcc"]), "plain.c")
        self.assertIn("kernel.cu: note: skipped", self.tool("-p", "build", "-i").err)
        self.assert_split_class_rewritten()

    def test_a_source_that_is_not_generated_yet(self):
        self.split_class("build/messages.pb.cc")
        self.assertIn("messages.pb.cc: note: skipped", self.tool("-p", "build", "-i").err)
        self.assert_split_class_rewritten()

    def test_a_fragment_is_parsed_only_where_it_is_included(self):
        self.write("layer.inl", INLINE)
        self.write("main.cpp", "")
        self.database("main.cpp")
        self.assertIn("layer.inl: note: skipped", self.tool("layer.inl").err)
        self.write("main.cpp", '#include "layer.inl"\n')
        self.tool("--check", "layer.inl", status=1)

    def test_an_import_is_refused(self):
        self.write("a.cpp", "import layers;\n" + INLINE)
        result = self.alone("a.cpp", flags=["-fmodules-ts"], status=2)
        self.assertIn("a.cpp:1:1: error: C++20 modules are not supported", result.err)

    def test_a_moved_or_linked_tool_finds_clangs_headers(self):
        self.write("a.cpp", "#include <stddef.h>\n#include <stdarg.h>\n" + INLINE)
        self.database("a.cpp")
        shutil.copy(TOOL, self.outer / "moved")
        (self.outer / "link").symlink_to("moved")
        for name in ("moved", "link"):
            self.call(self.outer / name, "--check", "a.cpp", status=1)


class FromCMake(ScratchTest):
    def configure(self, compiler, more=""):
        shutil.rmtree(self.root / "build", ignore_errors=True)
        self.write("src/attention.h", HEADER)
        self.write("src/attention.cpp", SOURCE)
        self.write("src/other.cpp", UNRELATED)
        self.write("CMakeLists.txt", PROJECT + more)
        self.call("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_CXX_COMPILER={compiler}")

    def test_configured_but_not_built(self):
        self.configure(
            GCC, "target_compile_options(net PRIVATE -Werror -Wduplicated-cond -fopenmp)"
        )
        self.write("src/attention.cpp", "#include <vector>\n" + SOURCE)
        self.tool("-i", "src/attention.h")
        self.assert_split_class_rewritten()

    def test_precompiled_headers_before_and_after_a_build(self):
        for compiler in (GCC, CLANG):
            self.configure(
                compiler, "target_precompile_headers(net PRIVATE <torch/torch.h> src/attention.h)"
            )
            self.write("src/attention.cpp", SOURCE.replace('#include "attention.h"', ""))
            before = self.tool("-p", "build").out
            self.assertEqual(before.count("diff --git"), 2)
            self.call("cmake", "--build", "build")
            self.assertEqual(self.tool("-p", "build").out, before)
            self.assertEqual(self.tool("src/attention.h").out, before)

    def test_unity_build(self):
        self.configure(
            GCC, "set_target_properties(net PROPERTIES UNITY_BUILD ON CXX_SCAN_FOR_MODULES 0)"
        )
        (unit,) = json.loads(self.read("build/compile_commands.json"))
        generated = self.read(unit["file"])
        self.assertEqual(self.tool("src/other.cpp").out, "")
        self.assertEqual(self.tool("src/attention.cpp").out, self.tool("-p", "build").out)
        self.tool("-i", "src/attention.h")
        self.assert_split_class_rewritten()
        self.assertEqual(self.read(unit["file"]), generated)
