"""A new user's machine: the project in project/, LibTorch, and attnquant on PATH."""

import json
import os
import shlex
import shutil
from pathlib import Path

from scratch import BUILD, CHECKOUT, TOOL, ScratchTest

HERE = Path(__file__).resolve().parent
SETTINGS = json.loads((BUILD / "test/docs/settings.json").read_text())
CLANG = SETTINGS["clang"]
TORCH_LIBRARIES = Path(SETTINGS["torch_library_dir"])
TORCH_FLAGS = SETTINGS["torch_flags"].split(";")
PRECOMPILED = ["-include-pch", SETTINGS["torch_pch"]]

# LibTorch was precompiled by this compiler, without the environment's flags.
CMAKE_START = f"""\
cmake_minimum_required(VERSION 3.25)
set(CMAKE_CXX_COMPILER "{CLANG}")
project(net CXX)
set(CMAKE_CXX_FLAGS "")
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-include-pch "{SETTINGS["torch_pch"]}")
"""


def link_flags(*folders):
    found = [flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    return [*found, "-Wl,--allow-shlib-undefined"]


def squeezed(code):
    return "".join(code.split())


class UserTest(ScratchTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(HERE / "project", self.root, dirs_exist_ok=True)
        self.env |= {
            "PATH": f"{TOOL.parent}{os.pathsep}{self.env['PATH']}",
            "ATTNQUANT_CACHE_DIR": str(BUILD / "test/lit/cache"),
            "OMP_NUM_THREADS": "1",
        }

    def shell(self, command):
        return self.call("bash", "-euo", "pipefail", "-c", command)

    def write_database(self):
        entries = [
            {
                "directory": str(self.root / "build"),
                "file": str(source),
                "command": shlex.join([CLANG, *TORCH_FLAGS, "-c", str(source)]),
            }
            for source in sorted(self.root.glob("src/*.cpp"))
        ]
        self.database(*entries)

    def write_cmake_lists(self, target, text):
        program = f"add_executable({target} src/attention.cpp src/main.cpp)\n"
        self.write("CMakeLists.txt", CMAKE_START + program + text)

    def install(self):
        prefix = self.outer / "prefix"
        self.call("cmake", "--install", BUILD, "--prefix", prefix)
        return prefix

    def copy_checkout(self, copy):
        """The work tree's sources, so that changes count before they are committed."""
        copy.mkdir(exist_ok=True)
        for name in ("tool", "lib", "runtime", "test", "docs", ".ci"):
            shutil.copytree(CHECKOUT / name, copy / name)
        for path in filter(Path.is_file, CHECKOUT.iterdir()):
            if path.name != ".git":  # A file in a git worktree.
                shutil.copy(path, copy)

    def with_repository(self, text):
        """Fills in the address and the commit of a repository that holds attnquant."""
        copy = self.outer / "attnquant"
        self.copy_checkout(copy)
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email="]
        for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Add files"]):
            self.call(*git, *arguments)
        commit = self.call(*git, "rev-parse", "HEAD").out.strip()
        return text.replace("/path/or/url/of/attnquant", str(copy)).replace("<commit>", commit)
