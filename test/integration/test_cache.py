"""The cache never changes a result."""

import os
import shutil
import subprocess

from scratch import BODY, INLINE, RUNTIME, TOOL, TORCH, ScratchTest, module

# Rewritten only while the header says that its version is 1.
VERSIONED = "#include <torch/torch.h>\n#if STAND_IN_VERSION == 1\n" + module() + "#endif\n"


class Cache(ScratchTest):
    def setUp(self):
        super().setUp()
        self.torch = shutil.copytree(TORCH, self.outer / "libtorch")
        self.flags = [f"-I{self.torch}", f"-I{RUNTIME}"]

    def entries(self):
        return sorted(self.cache.glob("llvmcache-*"))

    def same_either_way(self, text, *flags, status=0):
        """Returns whether the file gets an edit."""
        self.write("a.cpp", text)
        results = [
            self.tool("a.cpp", *option, "--", *flags, *self.flags, status=status)
            for option in (["--no-cache"], [], [])
        ]
        self.assertEqual(len({(result.out, result.err) for result in results}), 1)
        return "+++ b/a.cpp" in results[0].out

    def test_no_cache_writes_nothing(self):
        self.write("a.cpp", INLINE)
        self.alone("a.cpp", "--no-cache")
        self.assertFalse(self.cache.exists())
        self.alone("a.cpp", "--cache-dir", "elsewhere")
        self.assertFalse(self.cache.exists())
        self.assertEqual(len(list(self.root.glob("elsewhere/llvmcache-*"))), 1)

    def test_units_share_an_entry(self):
        self.same_either_way(INLINE)
        (entry,) = self.entries()
        built = entry.stat().st_ino
        start = "#define MINE 1\n#include <stddef.h>\n#include <attnquant/tensor_quantizer.h>\n"
        self.assertTrue(
            self.same_either_way(start + INLINE, "-Dnet_EXPORTS", "-Isrc", "-Wall", "-g")
        )
        self.assertEqual([each.stat().st_ino for each in self.entries()], [built])

    def test_a_flag_changes(self):
        self.assertTrue(self.same_either_way(VERSIONED))
        self.assertFalse(self.same_either_way(VERSIONED, "-DSTAND_IN_VERSION=2"))
        self.assertTrue(self.same_either_way(VERSIONED, "-std=c++23"))
        self.assertEqual(len(self.entries()), 3)

    def test_a_header_changes(self):
        self.assertTrue(self.same_either_way(VERSIONED))
        header = self.torch / "torch/torch.h"
        header.write_text(header.read_text().replace("VERSION 1", "VERSION 2"))
        self.assertFalse(self.same_either_way(VERSIONED))

    def test_a_header_is_shadowed(self):
        self.assertTrue(self.same_either_way(VERSIONED, "-isystem", "first", "-Ifirst"))
        self.write("first/ATen/ATen.h", "#define STAND_IN_VERSION 2\n#include_next <ATen/ATen.h>\n")
        self.assertFalse(self.same_either_way(VERSIONED, "-Ifirst"))

    def test_what_comes_before_the_include_still_counts(self):
        self.assertTrue(self.same_either_way(VERSIONED))
        self.assertFalse(self.same_either_way("#define STAND_IN_VERSION 2\n" + VERSIONED))
        early = "#if !defined(STAND_IN_VERSION)\n#define EARLY\n#endif\n#include <torch/torch.h>\n"
        self.assertTrue(self.same_either_way(early + module(body=f"#ifdef EARLY\n{BODY}#endif\n")))
        self.assertFalse(self.same_either_way("torch::Tensor too_early;\n" + INLINE, status=2))

    def test_a_damaged_entry_is_replaced(self):
        self.same_either_way(INLINE)
        (entry,) = self.entries()
        good = entry.read_bytes()
        middle = len(good) // 2
        for bad in (b"", good[:middle], good[:middle] + b"\xff" * 64 + good[middle + 64 :]):
            entry.write_bytes(bad)
            self.assertTrue(self.same_either_way(INLINE))
            self.assertNotEqual(entry.read_bytes(), bad)

    def test_runs_at_once(self):
        self.write("a.cpp", INLINE)
        command = [TOOL, "a.cpp", "--", *self.flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        runs = [subprocess.Popen(command, cwd=self.root, env=self.env, **pipes) for _ in range(4)]
        outputs = {run.communicate() for run in runs}
        plain = self.tool("--no-cache", *command[1:])
        self.assertEqual(outputs, {(plain.stdout, plain.stderr)})
        self.assertEqual(len(self.entries()), 1)

    def test_a_folder_that_cannot_be_made_costs_only_time(self):
        self.write("a.cpp", INLINE)
        result = self.alone("a.cpp", "--cache-dir=a.cpp/cache")
        self.assertIn("parsing without the cache", result.err)
        self.assertEqual(result.out, self.alone("a.cpp").out)

    def test_the_oldest_entries_make_room(self):
        self.cache.mkdir()
        old, recent, foreign = (
            self.cache / name for name in ("llvmcache-a", "llvmcache-b", "mine")
        )
        for age, path in enumerate((recent, old, foreign), start=1):
            path.touch()
            os.truncate(path, 700 << 20)
            then = path.stat().st_mtime - 60 * age
            os.utime(path, (then, then))
        self.same_either_way(INLINE)
        self.assertEqual([path.exists() for path in (old, recent, foreign)], [False, True, True])
        self.assertEqual(len(self.entries()), 2)
