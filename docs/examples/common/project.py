"""Builds an example as a user's project: against an installed attnquant."""

import os
import re
import subprocess
from pathlib import Path

from . import ExampleError

# The example must use the compiler and the libraries that the runtime was built with.
INHERITED_SETTINGS = ["CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", "Torch_DIR", "nlohmann_json_DIR"]

# glibc otherwise hands each large tensor back to the kernel, and the page faults that follow
# slow every forward pass and hide the quantizers' share of its time.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def environment() -> dict[str, str]:
    return KEEP_FREED_MEMORY | dict(os.environ)


def run(*command: str | Path, quiet: bool = False, cwd: Path | None = None) -> None:
    result = subprocess.run(
        command,
        cwd=cwd,
        env=environment(),
        stdout=subprocess.PIPE if quiet else None,
        stderr=subprocess.STDOUT if quiet else None,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        message = f"{Path(command[0]).name} ended with status {result.returncode}"
        raise ExampleError(f"{message}\n{result.stdout}" if quiet else message)


class Project:
    """The CMake project in `source`. All that it makes goes below attnquant's build folder."""

    def __init__(self, source: Path, attnquant_build: Path) -> None:
        self.source = source
        self.attnquant_build = attnquant_build
        self.prefix = attnquant_build / "examples" / "prefix"
        self.build_dir = attnquant_build / "examples" / source.name

    def configure(self) -> None:
        cache = (self.attnquant_build / "CMakeCache.txt").read_text()
        settings = dict(re.findall(r"^(\w+):\w+=(.*)$", cache, re.MULTILINE))
        run("cmake", "--install", self.attnquant_build, "--prefix", self.prefix, quiet=True)
        run(
            *("cmake", "-S", self.source, "-B", self.build_dir, "-G", settings["CMAKE_GENERATOR"]),
            # The arithmetic is in LibTorch and the runtime; optimizing only lengthens the build.
            *("-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CXX_FLAGS_DEBUG=-O0"),
            f"-DCMAKE_PREFIX_PATH={self.prefix};{settings.get('CMAKE_PREFIX_PATH', '')}",
            *(f"-D{name}={settings[name]}" for name in INHERITED_SETTINGS if name in settings),
            quiet=True,
        )

    def show_diff(self, file: str, *options: str) -> None:
        tool = self.prefix / "bin" / "attnquant"
        run(tool, "-p", self.build_dir, *options, file, cwd=self.source)

    def build(self, *targets: str, quiet: bool = False) -> None:
        jobs = str(os.cpu_count() or 1)
        run("cmake", "--build", self.build_dir, "-j", jobs, "--target", *targets, quiet=quiet)

    def run(self, program: str, job_folder: Path) -> None:
        run(self.build_dir / program, job_folder)
