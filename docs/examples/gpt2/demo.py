"""Rewrites GPT-2, calibrates it, and measures what quantized keys and values cost."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
sys.dont_write_bytecode = True

from common import ExampleError, heading, job  # noqa: E402
from common.project import Project  # noqa: E402
from common.report import print_results  # noqa: E402
from random_model import write_random_model  # noqa: E402

DEFAULT_RECIPES = ["fp8_kv", "int8_kv", str(HERE / "int4_per_token_kv.yaml")]


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    add = parser.add_argument
    add("--build-dir", type=Path, default=HERE.parents[2] / "build", help=argparse.SUPPRESS)
    add(
        "--model",
        default="distilbert/distilgpt2",
        metavar="NAME|DIR",
        help="a GPT-2 on Hugging Face, or a folder that holds one (default: %(default)s)",
    )
    add(
        "--text",
        type=Path,
        default=job.DEFAULT_TEXT,
        metavar="FILE",
        help="UTF-8 text to calibrate on and to score (default: a few pages of prose)",
    )
    add(
        "--recipe",
        action="append",
        metavar="PRESET|FILE",
        help="a recipe to measure; may be repeated (default: FP8, int8 and int4 keys and values)",
    )
    add(
        "--calibration-tokens",
        type=at_least(2),
        default=1024,
        metavar="N",
        help="calibrate on the first N tokens, at most half the text (default: %(default)s)",
    )
    add(
        "--score-tokens",
        type=at_least(2),
        default=4096,
        metavar="N",
        help="score at most N tokens that follow those (default: %(default)s)",
    )
    add(
        "--context",
        type=at_least(2),
        metavar="N",
        help="tokens per forward pass (default: the most that the model takes)",
    )
    add(
        "--time",
        type=at_least(0),
        default=0,
        metavar="ROUNDS",
        help="also time a forward pass under each recipe, this many times",
    )
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="where tokens, scores and quantizer states go (default: build/examples/gpt2/results)",
    )
    return parser.parse_args()


def choose_context(model: Path, wanted: int | None) -> int:
    path = model / "config.json"
    try:
        positions = int(json.loads(path.read_bytes())["n_positions"])
    except (ValueError, KeyError, TypeError) as error:
        raise ExampleError(f"{path} is not the configuration of a GPT-2: {error!r}") from error
    if wanted and wanted > positions:
        raise ExampleError(f"--context is {wanted}, but the model has {positions} positions")
    return wanted or positions


def split_tokens(tokens: list[int], options: argparse.Namespace) -> tuple[list[int], list[int]]:
    if len(tokens) < 4:
        raise ExampleError(f"{options.text} has {len(tokens)} tokens; at least 4 are needed")
    split = min(options.calibration_tokens, len(tokens) // 2)
    return tokens[:split], tokens[split : split + options.score_tokens]


def demo(options: argparse.Namespace) -> None:
    project = Project(HERE, options.build_dir.resolve())
    output = (options.output or project.build_dir / "results").resolve()
    recipes = job.parse_recipes(options.recipe or DEFAULT_RECIPES)
    text = job.read_text(options.text)

    heading(f"Loading {options.model}")
    trained_model = job.find_model(options.model)
    if not trained_model:
        print(
            "Hugging Face cannot be reached, so this run uses a small GPT-2 with seeded random\n"
            "weights, and reports logit error in place of perplexity. --model takes a folder too."
        )
    model = trained_model or write_random_model(output / "random-model")
    context = choose_context(model, options.context)
    calibration, scoring = split_tokens(job.tokenize(text, model), options)
    print(
        f"{options.text.name}: calibrating on the first {len(calibration)} tokens "
        f"and scoring the next {len(scoring)}, in windows of at most {context}."
    )
    output.mkdir(parents=True, exist_ok=True)
    job.Job(
        model=str(model),
        calibration=job.windows(calibration, context),
        scoring=job.windows(scoring, context),
        recipes=recipes,
        timing_rounds=options.time,
    ).write(output)

    heading("What attnquant changes (the files themselves stay as they are)")
    project.configure()
    project.show_diff("model.cpp")

    heading("Building the original program and a rewritten copy")
    project.build()

    heading("Running the rewritten copy")
    project.run("gpt2-quantized", output)

    heading("Running the original program")
    project.run("gpt2-original", output)

    heading("Results")
    print_results(output, with_perplexity=trained_model is not None)
    print(f"\nThe calibrated quantizers are in {output}")


def main() -> int:
    try:
        demo(parse_options())
    except (ExampleError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
