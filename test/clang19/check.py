"""Compiles the tool's sources against the headers of Clang 19, the oldest that it supports.

    check.py COMPILER BUILD_DIR [--all]

It takes the sources that name Clang or test its version, and with --all the others too, which
takes twice as long. Nothing is linked.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = ["clangdev=19.1.7", "llvmdev=19.1.7"]
STAND_INS = CHECKOUT / "lib/Parse/Clang19"
USES_CLANG = re.compile(r"clang/|clang::|namespace clang|LLVM_VERSION")
SKIPPED = 77


def install_headers(folder):
    manager = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if not manager:
        print("Clang 19's headers come from conda-forge; install micromamba, mamba or conda")
        sys.exit(SKIPPED)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        prefix = Path(scratch, "env")
        options = ["--quiet", "--yes", "--no-deps", "--override-channels", "--channel=conda-forge"]
        subprocess.run([manager, "create", *options, "--prefix", prefix, *PACKAGES], check=True)
        (prefix / "include").rename(folder)


def library_headers(files):
    pattern = re.compile(r'^#include "((?:clang|llvm)/.*)"', re.MULTILINE)
    return sorted({name for path in files for name in pattern.findall(path.read_text())})


def main(compiler, build, everything):
    work = build / "test/clang19"
    headers = work / "-".join(PACKAGES)
    work.mkdir(parents=True, exist_ok=True)
    if not headers.exists():
        install_headers(headers)

    files = [*CHECKOUT.glob("lib/*/*.*"), *CHECKOUT.glob("tool/*.cpp")]
    names = library_headers(files)
    # The compiler would find these among the headers of the Clang in use.
    if newer := [n for n in names if not (headers / n).exists() and not (STAND_INS / n).exists()]:
        sys.exit(f"Clang 19 has no {', '.join(newer)}")

    # Not -isystem, which would come after the folders of the compiler's configuration file.
    command = [compiler, "-std=c++20", "-w", "-DNDEBUG", "-I", headers, "-I", STAND_INS]
    command += ["-I", CHECKOUT / "lib", "-I", build / "lib"]
    command += ['-DATTNQUANT_LLVM_LIBRARY_DIR=""', '-DATTNQUANT_VERSION=""']
    command += ['-DATTNQUANT_CMAKE_DIR=""']
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        common, precompiled = Path(scratch, "common.h"), Path(scratch, "common.pch")
        common.write_text(
            "".join(f"#include <{name}>\n" for name in [*names, "fmt/format.h"])
            + "static_assert(LLVM_VERSION_MAJOR == 19);\n"
        )
        precompile = ["-xc++-header", "-fpch-instantiate-templates", "-c", common]
        subprocess.run([*command, *precompile, "-o", precompiled], check=True)
        sources = [path for path in files if path.suffix == ".cpp"]
        sources = [path for path in sources if everything or USES_CLANG.search(path.read_text())]
        check = ["-fsyntax-only", "-include-pch", precompiled, *sources]
        return subprocess.run([*command, *check]).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), "--all" in sys.argv))
