"""The CMake, Make and pre-commit samples, on the user's project."""

import re
import shlex

from pages import blocks, runs
from user import (
    CLANG,
    PRECOMPILED,
    SETTINGS,
    TORCH_FLAGS,
    TORCH_LIBRARIES,
    UserTest,
    link_flags,
)

FETCHING = [block for block in blocks("cmake") if "FetchContent_Declare" in block.text]


class Builds(UserTest):
    def assert_quantizes(self, program):
        self.assertRegex(self.call(self.root / program).out, r"k_bmm_quantizer +fp8")

    @runs([block for block in blocks("cmake") if block not in FETCHING])
    def test_cmake(self, sample):
        text = sample.text
        used = r"(?:attnquant_rewrite|target_link_libraries)\((\w+)"
        if not re.search(used, text):
            text += "attnquant_rewrite(model)\n"
        elif "attnquant_rewrite" not in text:
            self.tool("-i", "src/attention.cpp", "--", *TORCH_FLAGS)
        target = re.search(used, text)[1]
        self.write_cmake_lists(target, text)
        self.call("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={self.install()}")
        self.call("cmake", "--build", "build", "--parallel", "2")
        self.assert_quantizes(f"build/{target}")

    @runs(FETCHING)
    def test_fetch_content_configures(self, sample):
        """Building it takes as long as attnquant does; tool-install has that as an option."""
        text = self.with_repository(sample.text) + "attnquant_rewrite(model)\n"
        self.write_cmake_lists("model", text)
        self.call(
            *("cmake", "-B", "build"),
            f"-DCMAKE_PREFIX_PATH={SETTINGS['llvm_prefix']}",
            f"-DTorch_DIR={SETTINGS['torch_cmake_dir']}",
        )
        self.assertIn("attnquant-mirror/model/src/", self.read("build/compile_commands.json"))

    @runs(blocks("make"))
    def test_make(self, sample):
        self.write("Makefile", sample.text)
        prefix = self.install()
        (runtime,) = prefix.glob("lib*/libattnquant_runtime.so")
        self.env |= {
            "CXX": shlex.join([CLANG, *PRECOMPILED]),
            "CXXFLAGS": shlex.join([*TORCH_FLAGS, f"-I{prefix}/include"]),
            "LDFLAGS": shlex.join(link_flags(runtime.parent, TORCH_LIBRARIES)),
        }
        self.call("make", "-j2")
        self.assert_quantizes("model")
        self.call("make", "--question")

    @runs(blocks("yaml", "docs/builds.md#with-the-tool-on-path"))
    def test_pre_commit(self, sample):
        self.write(".pre-commit-config.yaml", self.with_repository(sample.text))
        self.env["PRE_COMMIT_HOME"] = str(self.outer / "pre-commit")
        self.call("git", "add", "-A")
        self.write_database()
        self.assertIn("files were modified", self.call("pre-commit", "run", status=1).out)
        self.assert_members("src/attention.h")
        self.call("git", "add", "src")
        self.call("pre-commit", "run")
