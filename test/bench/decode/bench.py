"""Measures how fast the Llama example decodes on a packed cache, against its other forms."""

import argparse
import contextlib
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[2] / "docs" / "examples")]
sys.dont_write_bytecode = True

from common import ExampleError, demo_script, heading, job  # noqa: E402
from common.project import Project  # noqa: E402
from llama.demo import EXAMPLE  # noqa: E402

from decode import tables  # noqa: E402
from decode.chart import chart  # noqa: E402
from decode.plan import RECIPES, RaceJob, plan_races  # noqa: E402
from decode.results import read_result  # noqa: E402

CALIBRATION_TOKENS = 1024


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench decode", description=__doc__)
    add = parser.add_argument
    add("--build-dir", type=Path, default=HERE.parents[2] / "build", help=argparse.SUPPRESS)
    add("--text", type=Path, required=True, metavar="FILE", help="UTF-8 text")
    add(
        "--model",
        default=EXAMPLE.model,
        metavar="NAME|DIR",
        help="a Llama on Hugging Face, or a folder with one (default: %(default)s)",
    )
    add(
        "--contexts",
        type=demo_script.at_least(1),
        nargs="+",
        default=[128, 1024, 2048, 4096, 8192],
        metavar="N",
        help="the tokens in the cache after the last step (default: %(default)s)",
    )
    add(
        "--steps",
        type=demo_script.at_least(2),
        default=48,
        metavar="N",
        help="the tokens that each form decodes at each context (default: %(default)s)",
    )
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="for the results (default: build/examples/decode)",
    )
    options = parser.parse_args()
    if min(options.contexts) <= options.steps:
        parser.error(f"each context must exceed the {options.steps} steps")
    options.build_dir = options.build_dir.resolve()
    options.output = (options.output or options.build_dir / "examples" / "decode").resolve()
    return options


def write_job(options: argparse.Namespace) -> str:
    """Returns the model's title."""
    text = job.read_text(options.text)
    model = demo_script.load_model(EXAMPLE, options.model, options.output)
    longest = max(options.contexts)
    if longest > model.positions:
        raise ExampleError(
            f"--contexts has {longest}, but the model has {model.positions} positions"
        )
    tokens, needed = job.tokenize(text, model.folder), CALIBRATION_TOKENS + longest
    if len(tokens) < needed:
        raise ExampleError(f"{options.text} has {len(tokens):,} tokens; {needed:,} are needed")
    options.output.mkdir(parents=True, exist_ok=True)
    RaceJob(
        model=str(model.folder),
        calibration=[tokens[:CALIBRATION_TOKENS]],
        scoring=[tokens[CALIBRATION_TOKENS:needed]],
        recipes=job.parse_recipes(RECIPES),
        timing_rounds=0,
        races=plan_races(options.contexts, options.steps),
    ).write(options.output)
    return Path(options.model).resolve().name if model.is_trained else "A random Llama"


def bench() -> None:
    options = parse_options()
    # Only the tables go to stdout.
    with contextlib.redirect_stdout(sys.stderr):
        model = write_job(options)
        heading("Building the forms of the model")
        project = Project(EXAMPLE.folder, options.build_dir)
        project.configure()
        project.build("llama-decode", quiet=True)
        heading(f"Measuring into {options.output}")
        project.run("llama-decode", options.output)

    result = read_result(options.output / "result.json")
    races, threads = result.races, result.threads
    title = f"{model}, decoding on {threads} CPU thread{'s' if threads > 1 else ''}"
    parts = [tables.targets_table(result), tables.times_table(races), tables.costs_table(races)]
    page = "\n\n".join([title, *parts]) + "\n"
    (options.output / "tables.md").write_text(page)
    (options.output / "decoding.svg").write_text(chart(races, title))
    print(page, end="")


if __name__ == "__main__":
    sys.exit(demo_script.exit_status(bench, "bench"))
