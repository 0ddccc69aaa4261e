"""Runs the formatters and linters over the tracked files, or over those named."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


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


def quick_checks(files: list[Path]) -> list[list[str]]:
    cpp = [path for path in files if path.suffix in (".cpp", ".h")]
    python = [path for path in files if path.suffix == ".py"]
    typed = [path for path in python if not path.is_relative_to(ROOT / "test")]
    checks = [
        (["clang-format", "--dry-run", "--Werror"], cpp),
        (["ruff", "check"], python),
        (["ruff", "format", "--check"], python),
        (["mypy", "--strict", "--ignore-missing-imports", "--follow-imports=skip"], typed),
        (["shellcheck"], [path for path in files if is_shell(path)]),
    ]
    return [[*command, *map(str, paths)] for command, paths in checks if paths]


def tidy_checks(files: list[Path], build_dir: Path) -> list[list[str]]:
    database = json.loads((build_dir / "compile_commands.json").read_text())
    compiled = {Path(entry["file"]) for entry in database}
    return [
        ["clang-tidy", "--quiet", "-p", str(build_dir), str(path)]
        for path in files
        if path in compiled
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy")
    parser.add_argument("files", type=Path, nargs="*")
    args = parser.parse_args()

    files = [path.resolve() for path in args.files] or tracked_files()
    commands = quick_checks(files)
    if not args.quick:
        commands += tidy_checks(files, args.build_dir.resolve())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(run, commands)).count(False)
    print(f"lint: {failures} of {len(commands)} commands failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
