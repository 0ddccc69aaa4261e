"""The options and steps that every demo.py has."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import ExampleError, heading, job
from .project import Project


@dataclass
class Example:
    """What sets one example's options apart from another's."""

    folder: Path
    command: str
    family: str
    model: str
    write_random_model: Callable[[Path], Path]
    positions_key: str  # The entry of config.json that limits the context.
    recipes: list[str]
    score_tokens: int
    timed: str
    timing_rounds: int = 0


@dataclass
class Inputs:
    project: Project
    output: Path
    job: job.Job
    positions: int
    is_trained: bool


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def make_parser(example: Example, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=example.command, description=description)
    add = parser.add_argument
    build_dir = example.folder.parents[2] / "build"
    add("--build-dir", type=Path, default=build_dir, help=argparse.SUPPRESS)
    add(
        "--model",
        default=example.model,
        metavar="NAME|DIR",
        help=f"a {example.family} on Hugging Face, or a folder with one (default: %(default)s)",
    )
    add(
        "--text",
        type=Path,
        default=job.DEFAULT_TEXT,
        metavar="FILE",
        help="UTF-8 text to calibrate on and to score (default: a few pages of prose)",
    )
    recipes = ", ".join(Path(recipe).name for recipe in example.recipes)
    add(
        "--recipe",
        action="append",
        metavar="PRESET|FILE",
        help=f"a recipe to measure; may be repeated (default: {recipes})",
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
        default=example.score_tokens,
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
        default=example.timing_rounds,
        metavar="ROUNDS",
        help=f"time {example.timed}, this many times (default: %(default)s)",
    )
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="where tokens, scores and quantizer states go "
        f"(default: build/examples/{example.folder.name}/results)",
    )
    return parser


@dataclass
class Model:
    folder: Path
    positions: int
    is_trained: bool

    def check_context(self, context: int) -> None:
        if context > self.positions:
            raise ExampleError(
                f"--context is {context}, but the model has {self.positions} positions"
            )


def read_positions(example: Example, model: Path) -> int:
    path = model / "config.json"
    try:
        return int(json.loads(path.read_bytes())[example.positions_key])
    except (ValueError, KeyError, TypeError) as error:
        raise ExampleError(
            f"{path} is not the configuration of a {example.family}: {error!r}"
        ) from error


def load_model(example: Example, name: str, output: Path) -> Model:
    """Without Hugging Face, writes the example's random model below `output`."""
    heading(f"Loading {name}")
    trained = job.find_model(name)
    if not trained:
        print(
            f"Hugging Face cannot be reached, so this run uses a small {example.family} with\n"
            "seeded random weights. A folder can stand in place of the model's name."
        )
    folder = trained or example.write_random_model(output / "random-model")
    return Model(folder, read_positions(example, folder), is_trained=trained is not None)


def split_tokens(tokens: list[int], options: argparse.Namespace) -> tuple[list[int], list[int]]:
    if len(tokens) < 4:
        raise ExampleError(f"{options.text} has {len(tokens)} tokens; at least 4 are needed")
    split = min(options.calibration_tokens, len(tokens) // 2)
    return tokens[:split], tokens[split : split + options.score_tokens]


def prepare(example: Example, options: argparse.Namespace) -> Inputs:
    """Fetches the model and tokenizes the text. The caller writes the job."""
    project = Project(example.folder, options.build_dir.resolve())
    output = (options.output or project.build_dir / "results").resolve()
    recipes = job.parse_recipes(options.recipe or example.recipes)
    text = job.read_text(options.text)

    model = load_model(example, options.model, output)
    context = options.context or model.positions
    model.check_context(context)
    calibration, scoring = split_tokens(job.tokenize(text, model.folder), options)
    print(
        f"{options.text.name}: calibrating on the first {len(calibration)} tokens "
        f"and scoring the next {len(scoring)}, in windows of at most {context}."
    )
    output.mkdir(parents=True, exist_ok=True)
    planned = job.Job(
        model=str(model.folder),
        calibration=job.windows(calibration, context),
        scoring=job.windows(scoring, context),
        recipes=recipes,
        timing_rounds=options.time,
    )
    return Inputs(project, output, planned, model.positions, model.is_trained)


def exit_status(main: Callable[[], None], name: str = "demo") -> int:
    try:
        main()
    except (ExampleError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
