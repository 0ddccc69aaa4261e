"""Installs the wheel on users' machines, and runs the tutorial and the runtime's tests on each.

A machine is a LibTorch and a compiler, which take up to 6 GB beside the project's environment.
Those from PyPI are CUDA builds, and need the CUDA toolkit. The tests need GoogleTest's sources.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from machines import MACHINES, install_wheel, wheel_in

HERE = Path(__file__).resolve().parent


def run_tutorial(machine, options, log):
    variables = {
        "ATTNQUANT_BUILD_DIR": str(options.build_dir),
        "ATTNQUANT_MACHINE": machine.name,
        "PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent / "integration")]),
    }
    command = [sys.executable, "-B", "-m", "unittest", "test_tutorial.Tutorial"]
    folder = HERE.parent / "docs"
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, **log)


def run_suite(machine, options, log):
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        env = machine.environment(home)
        programs = install_wheel(wheel_in(options.build_dir), home / "venv")
        env["PATH"] = f"{programs}{os.pathsep}{env['PATH']}"
        env["ATTNQUANT_CACHE_DIR"] = str(options.build_dir / "test/wheel/cache")
        configure = ["cmake", "-S", HERE / "suite", "-B", "build"]
        configure += [f"-DCMAKE_PREFIX_PATH={env['LIBTORCH']}", f"-DGOOGLETEST={options.gtest}"]
        configure += [f"-DPython3_EXECUTABLE={sys.executable}"]
        build = ["cmake", "--build", "build", "--parallel", str(os.cpu_count())]
        for command in (configure, build, ["build/suite", "--gtest_brief=1"]):
            subprocess.run(command, cwd=home, env=env, check=True, **log)


def main():
    known = {machine.name: machine for machine in MACHINES}
    parser = argparse.ArgumentParser("./dev matrix", description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--gtest",
        type=Path,
        default="/usr/src/googletest/googletest",
        metavar="DIR",
        help="GoogleTest's sources (default: %(default)s, from Debian's googletest)",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(known)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no machine is called {', '.join(sorted(unknown))}")
    if not (options.gtest / "src/gtest-all.cc").exists():
        parser.error(f"{options.gtest} does not hold GoogleTest's sources; name them with --gtest")

    failures = 0
    for machine in map(known.get, options.names or known):
        machine.install()
        path = options.build_dir / f"test/wheel/{machine.name}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        failed = []
        with path.open("w") as file:
            for title, step in (("the tutorial", run_tutorial), ("the tests", run_suite)):
                try:
                    step(machine, options, {"stdout": file, "stderr": subprocess.STDOUT})
                except subprocess.CalledProcessError:
                    failed.append(title)
        text = path.read_text(errors="replace")
        facts = re.findall(r"CXX compiler identification is (.*)|PASSED  \] (.*)\.", text)
        outcome = f"FAILED {' and '.join(failed)}, see {path}" if failed else "passed"
        print(f"{machine.name}: {outcome} ({', '.join(map(''.join, facts))})", flush=True)
        failures += bool(failed)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
