"""The tool's CPU time, as a share of `clang++ -fsyntax-only` on the same file."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

UNITS, WITH_ATTENTION, REPEATS = 100, 10, 5

HEADER = """\
#pragma once
#include <torch/torch.h>

struct Layer@Impl : torch::nn::Module {
  explicit Layer@Impl(int64_t width);
  torch::Tensor forward(const torch::Tensor& x);
  torch::nn::Linear in{nullptr}, out{nullptr};
};
TORCH_MODULE(Layer@);
"""
SOURCE = """\
#include "layer@.h"

Layer@Impl::Layer@Impl(int64_t width)
    : in(register_module("in", torch::nn::Linear(width, 3 * width))),
      out(register_module("out", torch::nn::Linear(width, width))) {}

torch::Tensor Layer@Impl::forward(const torch::Tensor& x) {
  auto parts = in(x).chunk(3, -1);
  auto q = parts[0], k = parts[1], v = parts[2];
  return out(BODY);
}
"""
ATTENTION = "torch::matmul((torch::matmul(q, k.transpose(-2, -1)) * 0.125).softmax(-1), v)"
GATE = "torch::gelu(q) * k + v"


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command, files_changed=None):
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode or files_changed not in (None, text.count("diff --git")):
        sys.exit(f"{command} did not do its job:\n{text}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def write_project(flags):
    entries = []
    for index in range(UNITS):
        body = ATTENTION if index < WITH_ATTENTION else GATE
        Path(f"layer{index}.h").write_text(HEADER.replace("@", str(index)))
        source = Path(f"layer{index}.cpp")
        source.write_text(SOURCE.replace("@", str(index)).replace("BODY", body))
        arguments = ["clang++", *flags, "-c", source.name]
        entries.append({"directory": os.getcwd(), "file": source.name, "arguments": arguments})
    Path("compile_commands.json").write_text(json.dumps(entries))


def report(case, cost, baseline, target=None):
    ratio = cost.seconds / baseline
    verdict = "" if target is None else f"{target:7.2f}  {'met' if ratio <= target else 'MISSED'}"
    print(f"{case:46}{cost.seconds:8.2f}{cost.megabytes:8.0f}{ratio:8.3f} {verdict}", flush=True)


def benchmark(tool, include):
    flags = ["-std=c++20", "-isystem", include, "-isystem", f"{include}/torch/csrc/api/include"]
    write_project(flags)
    first, plain = "layer0.cpp", f"layer{UNITS - 1}.cpp"

    def run(*options, files_changed=2):
        return measure([tool, "-p", ".", *options], files_changed)

    def edited():
        Path(first).write_text(Path(first).read_text() + "// edited\n")
        return run(first, "--cache-dir=warm")

    print(f"{'':46}{'CPU s':>8}{'peak MB':>8}{'ratio':>8}{'target':>8}", flush=True)
    compiler = measure(["clang++", *flags, "-fsyntax-only", first])
    base = compiler.seconds
    report("clang++ -fsyntax-only", compiler, base)
    tidy = ["clang-tidy", "-p", ".", "--config={Checks: '-*,misc-unused-using-decls'}", first]
    report("clang-tidy, one check", measure(tidy), base)
    report("no cache", run(first, "--no-cache"), base, 0.6)
    report("first run, which fills the cache", run(first, "--cache-dir=warm"), base, 0.9)
    report("warm, a file just edited", median(edited() for _ in range(REPEATS)), base, 0.08)
    unseen = (run(f"layer{index + 1}.cpp", "--cache-dir=warm") for index in range(REPEATS))
    report("warm, a file never seen", median(unseen), base, 0.08)
    run(first, "--cache-dir=warm", "-i", files_changed=0)
    again = (run(first, "--cache-dir=warm", files_changed=0) for _ in range(REPEATS))
    report("warm, a file already rewritten", median(again), base, 0.04)
    run(first, "--cache-dir=warm", "-i", "--revert", files_changed=0)

    plain_base = measure(["clang++", *flags, "-fsyntax-only", plain]).seconds
    cold = (run(plain, "--cache-dir=cold", files_changed=0) for _ in range(REPEATS))
    report("cold, LibTorch but no attention", median(cold), plain_base, 0.06)
    report(
        f"cold, {UNITS} units, {WITH_ATTENTION} with attention",
        run("--cache-dir=cold", files_changed=2 * WITH_ATTENTION),
        WITH_ATTENTION * base + (UNITS - WITH_ATTENTION) * plain_base,
        0.03,
    )
    print(
        f"\nThe last baseline is scaled from 2 of the {UNITS} units, one of each kind. "
        f"Runs under a\nfew seconds are the median of {REPEATS}. Cores: {os.cpu_count()}."
    )


if __name__ == "__main__":
    paths = [os.path.realpath(argument) for argument in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        benchmark(*paths)
