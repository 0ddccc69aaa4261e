"""The main job outside the checkout, with the real LibTorch and runtime."""

import os
import re
import shutil
import unittest

from scratch import BUILD, CHECKOUT, HERE, ScratchTest

INHERITED = ["CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", "Clang_DIR", "Torch_DIR"]


class Installed(ScratchTest):
    def main_job(self, *options):
        shutil.copytree(HERE / "consumer", self.root, dirs_exist_ok=True)
        self.env["ATTNQUANT_CACHE_DIR"] = str(BUILD / "test/integration/cache")
        settings = dict(
            re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)
        )
        inherited = [f"-D{name}={settings[name]}" for name in INHERITED if name in settings]
        quick = ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CXX_FLAGS_DEBUG=-O0"]
        self.call("cmake", "-B", "build", *inherited, *quick, *options)
        self.call("cmake", "--build", "build", "--parallel", os.cpu_count())
        summary = self.call(self.root / "build/consumer").out
        self.assertRegex(summary, r"k_bmm_quantizer .* 2\.5")
        self.assertRegex(summary, r"v_bmm_quantizer .* 7\.25")

    def main_job_with(self, prefix):
        self.main_job(f"-DCMAKE_PREFIX_PATH={prefix}")
        self.assertIn(f"{prefix}/lib", self.call("ldd", "build/consumer").out)
        for path in prefix.rglob("*.cmake"):
            self.assertNotIn(str(CHECKOUT), path.read_text(), path)

    def test_a_moved_prefix(self):
        self.call("cmake", "--install", BUILD, "--prefix", self.outer / "first")
        self.main_job_with((self.outer / "first").rename(self.outer / "moved prefix"))

    def test_a_cpack_archive(self):
        self.call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", self.outer / "packed")
        (archive,) = (self.outer / "packed").glob("*.tar.gz")
        self.call("tar", "-xf", archive, "-C", self.outer)
        self.main_job_with(self.outer / archive.name.removesuffix(".tar.gz"))

    @unittest.skipUnless(
        os.environ.get("ATTNQUANT_TEST_FETCH"),
        "builds all of attnquant; set ATTNQUANT_TEST_FETCH=1",
    )
    def test_fetch_content(self):
        commit = self.call("git", "-C", CHECKOUT, "rev-parse", "HEAD").out.strip()
        self.main_job(f"-DATTNQUANT_URL={CHECKOUT.as_uri()}", f"-DATTNQUANT_COMMIT={commit}")
