"""The wheel, and what happens with a LibTorch that does not fit. The tutorial has the main job."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

from machines import OLDEST, install_wheel, wheel_in
from scratch import BUILD, CHECKOUT, CLANG, INLINE, TORCH, ScratchTest

WHEEL = wheel_in(BUILD)
OWN_LIBTORCH = Path(sys.prefix)
PROJECT = "cmake_minimum_required(VERSION 3.25)\nproject(user C CXX)\n"


def torch_flags(libtorch):
    return [f"-isystem{libtorch}/include{more}" for more in ("", "/torch/csrc/api/include")]


def unwrapped(message):
    return " ".join(message.split())


class Contents(ScratchTest):
    def test_it_is_small_and_has_the_notices(self):
        self.assertLess(WHEEL.stat().st_size, 60e6)
        names = "\n".join(zipfile.ZipFile(WHEEL).namelist())
        for library in "clang llvm fmt libhwy nlohmann yaml zlib zstd libstdc".split():
            self.assertRegex(names, rf"dist-info/licenses/{library}.*/(LICENSE|RUNTIME)")

    def test_it_needs_no_more_than_its_tag_says(self):
        said = unwrapped(self.call("auditwheel", "show", WHEEL).out)
        needed = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)', said)
        self.assertLessEqual(int(needed[1]), int(re.search(r"manylinux_2_(\d+)", WHEEL.name)[1]))

    def test_it_names_no_folder_of_its_build(self):
        wheel = zipfile.ZipFile(WHEEL)
        for name in wheel.namelist():
            for folder in (CHECKOUT, OWN_LIBTORCH):
                self.assertFalse(os.fsencode(folder) in wheel.read(name), f"{folder} in {name}")

    def test_the_tool_alone(self):
        programs = install_wheel(WHEEL, self.outer / "my venv")
        self.env = {"PATH": f"{programs}:/usr/bin:/bin", "ATTNQUANT_CACHE_DIR": str(self.cache)}
        self.write("a.cpp", "#include <immintrin.h>\n#include <string>\n" + INLINE)
        self.call("attnquant", "-i", "a.cpp", "--", "-std=c++17", f"-I{TORCH}")
        self.assert_wrapped("a.cpp")
        folder = Path(self.call("attnquant", "--cmake-dir").out.strip())
        self.assertEqual(folder, programs.parent / "lib/cmake/attnquant")
        self.assertTrue((folder / "attnquant-config.cmake").exists())


class WithTheOldestLibTorch(ScratchTest):
    def setUp(self):
        super().setUp()
        OLDEST.install()
        self.env = OLDEST.environment(self.outer)
        self.prefix = self.outer / "prefix"

    def script(self):
        prefix = install_wheel(WHEEL, self.outer / "my venv").parent
        return prefix / "lib/cmake/attnquant/attnquant-runtime.cmake"

    def install_own_runtime(self):
        self.call(shutil.which("cmake"), "--install", BUILD, "--prefix", self.prefix)

    def test_the_headers_are_cxx17_without_warnings(self):
        self.write(
            "a.cpp",
            "#include <attnquant/attnquant.h>\n#include <torch/nn/modules/linear.h>\n"
            "struct A : torch::nn::Module {\n"
            '  attnquant::TensorQuantizer k{*this, "k"};\n'
            '  attnquant::LayerQuantizers up{*this, "up", attnquant::Layer::kLinear};\n'
            "  at::Tensor f(torch::nn::Linear layer, at::Tensor x) {\n"
            "    return k(up(layer)(attnquant::packable(x)));\n  }\n};\n",
        )
        warnings = "all extra pedantic shadow conversion old-style-cast error".split()
        flags = ["-std=c++17", "-fsyntax-only", *(f"-W{name}" for name in warnings)]
        flags += [f"-I{CHECKOUT}/runtime/include", *torch_flags(OLDEST.prefix), "a.cpp"]
        self.call(self.env["CXX"], *flags)
        self.call(CLANG, "--no-default-config", *flags)

    def test_an_older_one_is_refused_by_number(self):
        version = "include/torch/csrc/api/include/torch/version.h"
        text = (OLDEST.prefix / version).read_text()
        self.write(f"old/{version}", text.replace("MINOR 4", "MINOR 3"))
        self.write("old/lib/libc10.so", "")
        result = self.call("cmake", "-DTORCH=old", "-DOUTPUT=out", "-P", self.script(), status=1)
        self.assertRegex(unwrapped(result.err), r"needs LibTorch 2\.4 or later, but .* 2\.3\.")

    def test_cmake_refuses_a_runtime_for_another(self):
        self.install_own_runtime()
        self.write("CMakeLists.txt", PROJECT + "find_package(attnquant REQUIRED)\n")
        paths = f"-DCMAKE_PREFIX_PATH={OLDEST.prefix};{self.prefix}"
        said = unwrapped(self.call("cmake", "-B", "build", paths, status=1).err)
        self.assertRegex(said, r"built for LibTorch 2\.14\S*, but the project uses LibTorch 2\.4")

    def test_the_header_refuses_another_version_or_abi(self):
        self.install_own_runtime()
        self.write("a.cpp", "#include <attnquant/api.h>\n")
        check = [self.env["CXX"], "-fsyntax-only", f"-I{self.prefix}/include", "a.cpp"]
        said = self.call(*check, *torch_flags(OLDEST.prefix), status=1).err
        self.assertIn("built for LibTorch 2.14", said)
        check += torch_flags(OWN_LIBTORCH)
        self.call(*check)
        said = self.call(*check, "-D_GLIBCXX_USE_CXX11_ABI=0", status=1).err
        self.assertIn("built with -D_GLIBCXX_USE_CXX11_ABI=1", said)

    def test_a_program_refuses_to_load_another(self):
        self.env["ATTNQUANT_CACHE_DIR"] = str(BUILD / "test/wheel/cache")
        self.call("cmake", f"-DTORCH={OLDEST.prefix}", "-DOUTPUT=out", "-P", self.script())
        libraries = [OWN_LIBTORCH / "lib" / name for name in ("libc10.so", "libtorch_cpu.so")]
        self.env["LD_PRELOAD"] = ":".join(map(str, [*libraries, "out/lib/libattnquant_runtime.so"]))
        said = self.call("/bin/true", status=1).err
        self.assertRegex(said, r"built for LibTorch 2\.4\S*, but the program has loaded 2\.14")
