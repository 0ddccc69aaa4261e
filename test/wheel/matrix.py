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
from concurrent.futures import ThreadPoolExecutor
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


STEPS = {"tutorial": run_tutorial, "suite": run_suite}


def check(machine, options):
    machine.install()
    folder = options.build_dir / "test/wheel" / machine.name
    folder.mkdir(parents=True, exist_ok=True)

    def fails(log):
        with log.open("w") as file:
            try:
                STEPS[log.stem](machine, options, {"stdout": file, "stderr": subprocess.STDOUT})
            except subprocess.CalledProcessError:
                return str(log)
        return None

    with ThreadPoolExecutor() as pool:
        failed = list(filter(None, pool.map(fails, [folder / f"{name}.log" for name in STEPS])))
    text = (folder / "suite.log").read_text(errors="replace")
    facts = re.findall(r"CXX compiler identification is (.*)|PASSED  \] (.*)\.", text)
    outcome = f"FAILED, see {' and '.join(failed)}" if failed else "passed"
    print(f"{machine.name}: {outcome} ({', '.join(map(''.join, facts))})", flush=True)
    return not failed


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

    results = [check(known[name], options) for name in options.names or known]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
