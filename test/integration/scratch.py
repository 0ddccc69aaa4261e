"""A scratch git repository for each test, and the sources that most tests put in it."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
BUILD = Path(os.environ.get("ATTNQUANT_BUILD_DIR", CHECKOUT / "build"))
TOOL = Path(os.environ.get("ATTNQUANT_TOOL", BUILD / "bin" / "attnquant"))
TORCH = HERE / "stand-in"
RUNTIME = HERE / "stand-in-runtime"
FLAGS = ["-std=c++20", f"-I{TORCH}", f"-I{RUNTIME}"]
CLANG = shutil.which("clang++")
GCC = shutil.which("x86_64-conda-linux-gnu-g++") or shutil.which("g++")

PARAMETERS = "torch::Tensor q, torch::Tensor k, torch::Tensor v"
BODY = """\
  auto scores = torch::matmul(q, k.transpose(-2, -1));
  return torch::matmul(scores.softmax(-1), v);
"""
HEADER = f"""\
#pragma once
#include <torch/torch.h>

struct AttentionImpl : torch::nn::Module {{
  torch::Tensor forward({PARAMETERS});
}};
"""
SOURCE = f"""\
#include "attention.h"

torch::Tensor AttentionImpl::forward({PARAMETERS}) {{
{BODY}}}
"""
UNRELATED = "#include <torch/torch.h>\nint unrelated() { return 1; }\n"


def module(name="AttentionImpl", body=BODY):
    head = f"struct {name} : torch::nn::Module {{\n  torch::Tensor forward({PARAMETERS}) {{\n"
    return f"{head}{body}  }}\n}};\n"


INLINE = "#include <torch/torch.h>\n\n" + module()


class ScratchTest(unittest.TestCase):
    def setUp(self):
        self.outer = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.root = self.outer / "my project"
        self.root.mkdir()
        self.cache = self.outer / "cache"
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            "ATTNQUANT_CACHE_DIR": str(self.cache),
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        self.call("git", "init", "-q")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def read(self, name):
        return (self.root / name).read_bytes().decode(errors="surrogateescape")

    def call(self, *command, status=0, cwd=".", **options):
        """Runs a command. `status` None stands for any failure."""
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.root / cwd,
            env=self.env,
            capture_output=True,
            **options,
        )
        result.out = result.stdout.decode(errors="surrogateescape")
        result.err = result.stderr.decode(errors="surrogateescape")
        self.assertTrue(
            result.returncode != 0 if status is None else result.returncode == status,
            f"{command} gave {result.returncode}:\n{result.out}{result.err}",
        )
        return result

    def tool(self, *arguments, **options):
        return self.call(TOOL, *arguments, **options)

    def alone(self, *arguments, flags=(), **options):
        """Runs the tool without a database."""
        return self.tool(*arguments, "--", *FLAGS, *flags, **options)

    def entry(self, source, *flags, compiler=(CLANG,)):
        path = str(self.root / source)
        return {
            "directory": str(self.root / "build"),
            "file": path,
            "arguments": [*compiler, *FLAGS, *flags, "-o", "out.o", "-c", path],
        }

    def database(self, *entries):
        entries = [self.entry(each) if isinstance(each, str) else each for each in entries]
        self.write("build/compile_commands.json", json.dumps(entries))

    def split_class(self, *others):
        self.write("src/attention.h", HEADER)
        self.write("src/attention.cpp", SOURCE)
        self.database("src/attention.cpp", *others)

    def commit(self):
        self.call("git", "add", "-A")
        self.call("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "Add files")

    def assert_compiles(self, source, *flags):
        self.call(CLANG, "-fsyntax-only", *FLAGS, *flags, source)

    def assert_wrapped(self, name, sites=1):
        for role in "qkv":
            self.assertEqual(self.read(name).count(f"{role}_bmm_quantizer({role})"), sites, name)

    def assert_members(self, name, classes=1):
        self.assertEqual(self.read(name).count("attnquant::TensorQuantizer "), 3 * classes, name)
        self.assertEqual(self.read(name).count("#include <attnquant/tensor_quantizer.h>"), 1, name)

    def assert_split_class_rewritten(self):
        self.assert_members("src/attention.h")
        self.assert_wrapped("src/attention.cpp")
        self.assert_compiles("src/attention.cpp")

    def assert_split_class_untouched(self):
        self.assertEqual(self.read("src/attention.h"), HEADER)
        self.assertEqual(self.read("src/attention.cpp"), SOURCE)
        self.assertEqual(sorted(os.listdir(self.root / "src")), ["attention.cpp", "attention.h"])
