"""How the tool's CPU time grows with ten times the input: bench.py TOOL INCLUDE [SHAPE...]."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "lit" / "analysis" / "Inputs"))
import generate_large

REPEATS = 3
SMALL_SIZES = {
    "long": 1500,
    "classes": 600,
    "long_classes": 10,
    "derived": 600,
    "methods": 800,
    "sites": 1200,
    "regions": 600,
    "files": 400,
}
STEPS = {"first run": ["-i"], "second run": ["--check"], "--revert": ["-i", "--revert"]}


def sources(shape, size):
    if shape != "files":
        return {"main.cpp": generate_large.PRELUDE + getattr(generate_large, shape)(size)}
    layer = generate_large.classes(1)
    files = {f"layer{i}.h": layer.replace("Layer0", f"Layer{i}") for i in range(size)}
    includes = "".join(f'#include "{name}"\n' for name in files)
    return {**files, "main.cpp": generate_large.PRELUDE + includes}


def cpu_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(tool, flags, files, repeats=REPEATS):
    """The least time of each step, in a cycle that must change the files and restore them."""
    for name, text in files.items():
        Path(name).write_text(text)
    times = {step: [] for step in STEPS}
    for _ in range(repeats):
        for step, options in STEPS.items():
            command = [tool, "--cache-dir=cache", "-j1", *options, "main.cpp", "--", *flags]
            times[step].append(cpu_seconds(command))
            is_original = all(Path(name).read_text() == text for name, text in files.items())
            if is_original != (step == "--revert"):
                sys.exit(f"{step} did not do its job")
    return {step: min(seconds) for step, seconds in times.items()}


def benchmark(tool, include, shapes):
    flags = ["-std=c++20", "-isystem", include, "-isystem", f"{include}/torch/csrc/api/include"]
    fixed = measure(tool, flags, sources("classes", 1))
    print("CPU seconds for N and for 10 N, and their ratio beyond the cost of one class")
    print(f"{'':14}{'N':>5}" + "".join(f"{step:>22}" for step in STEPS))
    print(f"{'one class':19}" + "".join(f"{seconds:22.2f}" for seconds in fixed.values()))
    for shape in shapes:
        size = SMALL_SIZES[shape]
        small = measure(tool, flags, sources(shape, size))
        large = measure(tool, flags, sources(shape, 10 * size), repeats=1)
        row = f"{shape:14}{size:5}"
        for step in STEPS:
            extra = small[step] - fixed[step]
            # Below this, the difference is noise.
            ratio = f"{(large[step] - fixed[step]) / extra:.1f}" if extra > 0.2 else "-"
            row += f"{small[step]:10.2f}{large[step]:6.2f}{ratio:>6}"
        print(row, flush=True)


if __name__ == "__main__":
    paths = [os.path.realpath(argument) for argument in sys.argv[1:3]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        benchmark(*paths, sys.argv[3:] or SMALL_SIZES)
