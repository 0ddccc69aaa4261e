"""Runs the formatters and linters over the tracked files, or over those named."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PLUGIN = "test/lint/libown-code.so"
# The C++ in these folders stands for a user's code, and only the tests compile it.
TEST_INPUTS = ["test/docs", "test/integration", "test/lit"]
TYPED_TESTS = ["test/bench/decode", "test/bench/quality"]


def run(command: list[str]) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        print(f"{command[0]} failed:\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


def tracked_files() -> list[Path]:
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    return [ROOT / name for name in listing.split("\0") if name]


def is_shell(path: Path) -> bool:
    return path.read_bytes().startswith(b"#!/usr/bin/env bash")


def is_in(path: Path, folders: list[str]) -> bool:
    return any(path.is_relative_to(ROOT / folder) for folder in folders)


def quick_checks(files: list[Path]) -> list[list[str]]:
    cpp = [path for path in files if path.suffix in (".cpp", ".h")]
    python = [path for path in files if path.suffix == ".py"]
    typed = [path for path in python if not is_in(path, ["test"]) or is_in(path, TYPED_TESTS)]
    checks = [
        (["clang-format", "--dry-run", "--Werror"], cpp),
        (["ruff", "check"], python),
        (["ruff", "format", "--check"], python),
        (["mypy", "--strict", "--ignore-missing-imports", "--follow-imports=skip"], typed),
        (["shellcheck"], [path for path in files if is_shell(path)]),
    ]
    return [[*command, *map(str, paths)] for command, paths in checks if paths]


def run_all(commands: list[list[str]]) -> bool:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(run, commands)).count(False)
    print(f"lint: {failures} of {len(commands)} commands failed", flush=True)
    return failures == 0


def tidy(files: list[Path], build_dir: Path) -> bool:
    database = json.loads((build_dir / "compile_commands.json").read_text())
    compiled = {Path(entry["file"]).resolve() for entry in database}
    sources = [path for path in files if path.suffix == ".cpp" and not is_in(path, TEST_INPUTS)]
    strays = [path for path in sources if path not in compiled]
    for path in strays:
        print(f"lint: {path} is in no target, so clang-tidy cannot check it", flush=True)
    # The largest first, so that no core is left with a long one at the end.
    ordered = sorted(compiled.intersection(sources), key=lambda path: -path.stat().st_size)
    command = ["clang-tidy", "--quiet", f"--load={build_dir / PLUGIN}", "-p", str(build_dir)]
    return run_all([[*command, str(path)] for path in ordered]) and not strays


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy")
    parser.add_argument("files", type=Path, nargs="*")
    args = parser.parse_args()

    files = [path.resolve() for path in args.files] or tracked_files()
    passed = run_all(quick_checks(files)) and (args.quick or tidy(files, args.build_dir.resolve()))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
