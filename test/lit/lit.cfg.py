# ruff: noqa: F821 (lit defines `config`)
"""The lit suite. Run one test with `./dev run lit -v build/test/lit/cli/modes.test`.

%attnquant  the tool, with a cache that all tests share
%flags      compiler flags for LibTorch, without the runtime's include folder
%compile    checks syntax, with LibTorch precompiled and the runtime's headers
%build      compiles and links; add sources and -o, and `REQUIRES: runtime`
%python     the Python interpreter

%t lies in a build tree, which the tool edits only with `--root %t`.
"""

import os
import shlex
from pathlib import Path

import lit.formats

config.name = "attnquant"
config.test_format = lit.formats.ShTest()
config.suffixes = [".cpp", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)

# The tool asks this compiler for its headers.
config.environment["CXX"] = config.clang
config.environment["PATH"] = os.pathsep.join(
    [str(Path(config.filecheck).parent), str(Path(config.clang).parent), os.environ["PATH"]]
)

cache = Path(config.test_exec_root) / "cache"
runtime_headers = Path(config.source_dir) / "runtime" / "include"
compiler = [config.clang, *config.torch_flags, "-include-pch", config.torch_pch]
compiler += [f"-I{runtime_headers}"]
commands = {
    "%attnquant": [config.tool, f"--cache-dir={cache}"],
    "%flags": config.torch_flags,
    "%compile": [*compiler, "-fsyntax-only"],
    "%python": [config.python],
}
if config.runtime_library:
    config.available_features.add("runtime")
    folders = [Path(config.runtime_library).parent, config.torch_library_dir]
    libraries = [config.runtime_library, f"-L{config.torch_library_dir}", "-ltorch_cpu", "-lc10"]
    # The libraries come before the test's sources, so the linker must keep them.
    commands["%build"] = [*compiler, "-Wl,--no-as-needed,--allow-shlib-undefined", *libraries]
    commands["%build"] += [f"-Wl,-rpath,{folder}" for folder in folders]
config.substitutions += [(name, shlex.join(words)) for name, words in commands.items()]
