"""Generates attention classes and look-alikes, and checks what the tool makes of each."""

import argparse
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cache_outcomes import CacheChecker
from generator import cached_sample
from generator import sample as plain_sample
from generator.sample import PREAMBLE
from oracle import Oracle
from outcomes import ACCEPTABLE, Checker, Outcome
from shrink import shrink

LEAST_SHARE_REWRITTEN = 0.95
# Enough to outweigh what a unit costs when empty, and few enough to halve quickly after a crash.
CLASSES_IN_A_UNIT = 125


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build-dir", type=Path, required=True, help="has the runtime and the lit suite")
    add("--tool", type=Path, help="default: the build folder's")
    add("--caches", action="store_true", help="classes with KV caches, for --kv-at and --pack")
    add("--seed", type=int, default=1)
    add("--count", type=int, default=2000, help="how many classes (default: %(default)s)")
    add("--only", type=int, nargs="+", metavar="N", help="check these classes")
    add("--print", type=int, metavar="N", help="print this class as a source, and check nothing")
    add("--shrink", action="store_true", help="print each failure with the fewest choices left")
    add("--jobs", type=int, default=os.cpu_count())
    return parser.parse_args()


def check_all(checker, samples, folder, jobs):
    def check_unit(unit):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            return checker.check(unit, Path(own))

    units = [samples[n : n + CLASSES_IN_A_UNIT] for n in range(0, len(samples), CLASSES_IN_A_UNIT)]
    with ThreadPoolExecutor(jobs) as pool:
        return [result for results in pool.map(check_unit, units) for result in results]


def print_result(sample, outcome, lines):
    print(f"seed {sample.seed}, class {sample.number}: {outcome.value}")
    for line in [*lines, f"choices: {sample.choices}"]:
        print(f"  {line}")


def summarize(totals):
    """Prints the totals, and returns whether they are good enough."""
    for outcome in Outcome:
        print(f"{totals[outcome]:6}  {outcome.value}")
    others = (Outcome.LEFT_ALONE, Outcome.DISTURBED, Outcome.UNPLACEABLE)
    attention = totals.total() - sum(totals[outcome] for outcome in others)
    share = totals[Outcome.REWRITTEN] / attention if attention else 1
    print(f"{share:6.1%}  of the attention is rewritten; {LEAST_SHARE_REWRITTEN:.0%} must be")
    return totals.keys() <= ACCEPTABLE and share >= LEAST_SHARE_REWRITTEN


def main():
    arguments = parse_arguments()
    generate = (cached_sample if arguments.caches else plain_sample).generate
    if arguments.print is not None:
        sample = generate(arguments.seed, arguments.print)
        print(f"// {sample.choices}\n{PREAMBLE}{sample.text}", end="")
        return 0
    build_dir = arguments.build_dir.resolve()
    tool = [(arguments.tool or build_dir / "bin/attnquant").resolve()]
    if "ATTNQUANT_CACHE_DIR" not in os.environ:
        tool.append(f"--cache-dir={build_dir / 'test/lit/cache'}")
    samples = [generate(arguments.seed, n) for n in arguments.only or range(arguments.count)]
    with tempfile.TemporaryDirectory() as folder:
        if arguments.caches:
            checker = CacheChecker(tool, Oracle(build_dir, Path(folder), "cache_oracle"))
        else:
            checker = Checker(tool, Oracle(build_dir, Path(folder)))

        def check(samples):
            return check_all(checker, samples, folder, arguments.jobs)

        results = check(samples)
        notable = [
            (sample, (outcome, lines))
            for sample, (outcome, lines) in zip(samples, results, strict=True)
            if lines or outcome not in ACCEPTABLE
        ]
        for sample, result in shrink(notable, generate, check) if arguments.shrink else notable:
            print_result(sample, *result)
            if arguments.shrink:
                print(sample.text)
    return 0 if summarize(Counter(outcome for outcome, _ in results)) else 1


if __name__ == "__main__":
    sys.exit(main())
