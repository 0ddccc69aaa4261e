"""The samples that need the wheel, on a user's machine with nothing else of the project's."""

import os
import re
import shutil
import time

from machines import MACHINES, OLDEST, install_wheel, wheel_in
from pages import BLOCKS, RUN, blocks, runs, wording
from scratch import BUILD, ScratchTest
from user import HERE, UserTest

MACHINE = {machine.name: machine for machine in MACHINES}[
    os.environ.get("ATTNQUANT_MACHINE", OLDEST.name)
]
STEPS = [block for block in BLOCKS if block.page == "docs/tutorial.md"]
RUN.update(STEPS)
FILE_NAME = re.compile(r"(?://|#) (\w+\.\w+)")
PEAK = r"peaked at .*, (0\.\d+) of its"


class OnMachine(ScratchTest):
    def setUp(self):
        super().setUp()
        MACHINE.install()
        self.env = MACHINE.environment(self.outer)
        self.env["ATTNQUANT_CACHE_DIR"] = str(BUILD / "test/wheel/cache")

    def shell(self, commands):
        result = self.call("bash", "-euo", "pipefail", "-c", commands)
        return result.out + result.err

    def install(self):
        programs = install_wheel(wheel_in(BUILD), self.outer / "venv")
        self.env["PATH"] = f"{programs}{os.pathsep}{self.env['PATH']}"
        for sample in blocks("cpp", "docs/tutorial.md#a-decoder"):
            self.write(FILE_NAME.match(sample.text)[1], sample.text)

    def assert_packs(self, command):
        printed = self.shell(f"export ATTNQUANT_RECIPE=int8_per_token_kv\n{command}")
        self.assertLess(float(re.search(PEAK, printed)[1]), 0.3, printed)


class Tutorial(OnMachine):
    def follow(self, sample, printed):
        """Returns all that the latest commands printed."""
        if sample.language == "sh":
            return self.shell("[ ! -d venv ] || . venv/bin/activate\n" + sample.text)
        if sample.language == "text":
            for line in sample.text.splitlines():
                self.assertIn(wording(line), map(wording, printed.splitlines()), printed)
            self.assertEqual(re.findall(PEAK, sample.text), re.findall(PEAK, printed))
        elif named := FILE_NAME.match(sample.text):
            earlier = self.read(named[1]) if (self.root / named[1]).exists() else ""
            self.write(named[1], earlier + sample.text)
        else:
            self.write(sample.heading, sample.text)
        return printed

    def test_every_step(self):
        shutil.copy(wheel_in(BUILD), self.root)
        self.env["PIP_NO_INDEX"] = "1"
        start, printed, outputs = time.monotonic(), "", {}
        for sample in STEPS:
            printed = self.follow(sample, printed)
            if sample.language == "sh" and sample.heading not in outputs:
                outputs[sample.heading] = printed
                print(f"{time.monotonic() - start:4.0f} s  {sample.heading}", flush=True)
        self.assertNotRegex("".join(outputs.values()), r"\.(h|cpp):\d+:\d+: (warning|remark)")
        plain, packed = (
            float(re.search(r"sum of logits: (\S+)", outputs[heading])[1])
            for heading in ("a-decoder", "pack-the-cache")
        )
        self.assertNotEqual(plain, packed)
        self.assertAlmostEqual(plain, packed, delta=1)
        self.assertIn("+    keys = ", self.shell("venv/bin/attnquant -p build --pack main.cpp"))

        # Only LibTorch itself may raise the project's standard.
        needs_20 = "#error C++20" in (MACHINE.libtorch / "include/ATen/ATen.h").read_text()
        raised = re.search(r"-std=\S+2[0a]", self.read("build/compile_commands.json"))
        self.assertEqual(bool(raised), needs_20)

        shutil.copy(HERE / "tutorial/others.cpp", self.root)
        more = "add_executable(others others.cpp)\nattnquant_rewrite(others OPTIONS --pack)\n"
        more += "add_executable(empty empty.cpp)\nattnquant_rewrite(empty)\n"
        self.write("empty.cpp", "int main() {}\n")
        self.write("CMakeLists.txt", self.read("CMakeLists.txt") + more)
        self.shell("cmake -B build && cmake --build build --target others empty && build/others")
        self.assertIn("made no quantizer", self.shell("ATTNQUANT_RECIPE=fp8_kv build/empty"))

        self.assertNotIn(
            "building the runtime",
            self.shell('. venv/bin/activate; cmake -B second -DCMAKE_PREFIX_PATH="$LIBTORCH"'),
        )


class OtherBuilds(OnMachine):
    @runs(blocks("python", "docs/builds.md#python-extensions"))
    def test_extension(self, sample):
        self.install()
        # torch.utils.cpp_extension does not quote its paths.
        self.root = self.root.rename(self.outer / "extension")
        shutil.copy(HERE / "tutorial/extension.cpp", self.root)
        self.write("setup.py", sample.text)
        self.env["PYTHONPATH"] = str(MACHINE.libtorch.parent)
        self.env["CFLAGS"] = self.env["CXXFLAGS"] = "-O0 -g0"
        self.shell("python3 setup.py build_ext --inplace")
        self.assert_packs(
            "python3 -c 'import torch, decoder; decoder.run(torch.ones(1, 2048).long())'"
        )

    def test_a_torch_target_by_hand(self):
        self.install()
        self.write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.25)\nproject(user CXX)\n"
            "add_library(torch INTERFACE IMPORTED)\n"
            "target_include_directories(torch INTERFACE $ENV{LIBTORCH}/include)\n"
            "find_package(attnquant REQUIRED)\nfind_package(attnquant REQUIRED)\n",
        )
        self.shell("cmake -B build -G 'Ninja Multi-Config'")
        self.assertIn("LibTorch 2.4", self.read("build/attnquant-runtime/built-for.txt"))

    @runs(blocks("sh", "docs/builds.md#the-runtime-without-cmake"))
    def test_runtime_for_make(self, sample):
        self.install()
        self.shell(sample.text)
        self.shell(
            'flags="-std=c++17 -isystem $LIBTORCH/include -Iruntime/include'
            ' -isystem $LIBTORCH/include/torch/csrc/api/include"\n'
            "attnquant -i --pack main.cpp -- $flags\n"
            "attnquant --check --pack main.cpp -- $flags\n"
            "$CXX $flags main.cpp $LDFLAGS -Lruntime/lib -Wl,-rpath,runtime/lib"
            " -lattnquant_runtime -ltorch_cpu -lc10"
        )
        self.assert_packs("./a.out")


class Hook(UserTest):
    @runs(blocks("yaml", "docs/builds.md#pre-commit"))
    def test_installs_the_tool(self, sample):
        text = re.sub(r"/path/or/url/of/\S+\.whl", str(wheel_in(BUILD)), sample.text)
        self.write(".pre-commit-config.yaml", text)
        self.env["PATH"] = "/usr/bin:/bin"
        self.env["PRE_COMMIT_HOME"] = str(self.outer / "pre-commit")
        self.call("git", "add", "-A")
        hook = [shutil.which("pre-commit"), "run"]
        self.assertIn("CMAKE_EXPORT_COMPILE_COMMANDS=ON", self.call(*hook, status=1).out)
        self.write_database()
        self.assertIn("files were modified", self.call(*hook, status=1).out)
        self.assert_members("src/attention.h")
        self.call("git", "add", "src")
        self.call(*hook)
