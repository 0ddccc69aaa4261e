"""Measures what each recipe costs the two example models, and prints a Markdown table."""

import argparse
import contextlib
import functools
import hashlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[2] / "docs" / "examples")]
sys.dont_write_bytecode = True

import gpt2.demo  # noqa: E402
import llama.demo  # noqa: E402
from common import ExampleError, demo_script, heading, job  # noqa: E402
from common.project import Project  # noqa: E402

from quality import markdown  # noqa: E402
from quality.long_window import Scoring, long_window  # noqa: E402
from quality.rows import (  # noqa: E402
    BASELINE_FILE,
    FLOAT,
    SEARCHED,
    Row,
    RowJob,
    Search,
    measure_all,
)
from quality.slices import Slices, token_range  # noqa: E402

EXAMPLES = {"gpt2": gpt2.demo.EXAMPLE, "llama": llama.demo.EXAMPLE}
# The search decodes this many tokens for each quantizer, and Llama has 60.
SEARCH_STEPS = {"gpt2": 32, "llama": 16}
# Limited, because each process holds its own model and caches.
DEFAULT_JOBS = min(os.cpu_count() or 1, 4)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench quality", description=__doc__)

    def add(option: str, metavar: str, text: str, **settings: Any) -> None:
        default = " (default: %(default)s)" if "default" in settings else ""
        parser.add_argument(option, metavar=metavar, help=text + default, **settings)

    build_dir = HERE.parents[2] / "build"
    parser.add_argument("--build-dir", type=Path, default=build_dir, help=argparse.SUPPRESS)
    add("--text", "FILE", "UTF-8 text", type=Path, required=True)
    add("--recipe", "FILE", "add a row for this recipe; may be repeated", action="append")
    add("--model", "gpt2|llama", "measure only this model", action="append", choices=EXAMPLES)
    add("--row", "NAME", "measure only this row; may be repeated", action="append")
    parser.add_argument("--resume", action="store_true", help="keep the rows that are done")
    for name, example in EXAMPLES.items():
        text = f"a {example.family} on Hugging Face, or a folder with one"
        add(f"--{name}", "NAME|DIR", text, default=example.model)
    add("--context", "N", "tokens per window", type=demo_script.at_least(2), default=1024)
    for option, text, default in [
        ("--calibrate", "the tokens that calibrate", "0:2048"),
        ("--search", "the tokens that the search runs on", "2048:8192"),
        ("--score", "the tokens that are scored", "8192:16384"),
    ]:
        add(option, "START:END", text, type=token_range, default=default)
    add("--search-bits", "BITS", "the search's budget per cached value", type=float, default=3.0)
    count = demo_script.at_least(1)
    add("--search-sequences", "N", "how many sequences it decodes", type=count, default=16)
    add("--search-prefill", "N", "the tokens before those it decodes", type=count, default=256)
    steps = ", ".join(f"{steps} for {name}" for name, steps in SEARCH_STEPS.items())
    add("--search-steps", "N", f"the tokens that it decodes (default: {steps})", type=count)
    add("--long", "N", "score the end of one window of N tokens, and ask for facts", type=count)
    add("--jobs", "N", "rows at a time", type=count, default=DEFAULT_JOBS)
    add("--output", "DIR", "for the results (default: build/examples/quality)", type=Path)
    options = parser.parse_args()
    if not 0 < options.search_bits <= 32:
        parser.error("--search-bits must be above 0 and at most 32")
    options.build_dir = options.build_dir.resolve()
    usual = options.build_dir / "examples" / ("quality-long" if options.long else "quality")
    options.output = (options.output or usual).resolve()
    return options


@dataclass
class Subject:
    """An example, with the model and the tokens that it is measured on."""

    name: str
    title: str
    model: Path
    tokens: list[int]
    scoring: Scoring
    search: Search
    project: Project

    @property
    def program(self) -> Path:
        return self.project.build_dir / f"{self.name}-quality"


def load_subject(name: str, options: argparse.Namespace, slices: Slices) -> Subject:
    example, model_name = EXAMPLES[name], getattr(options, name)
    text = job.read_text(options.text)
    model = demo_script.load_model(example, model_name, options.output / name)
    model.check_context(slices.cache_tokens)
    title = Path(model_name).resolve().name if model.is_trained else f"random {example.family}"
    tokens = job.tokenize(text, model.folder)
    slices.check_length(options.text, title, tokens)
    length = options.search_prefill + (options.search_steps or SEARCH_STEPS[name])
    sequences = slices.search_sequences(tokens, options.search_sequences, length)
    search = Search(sequences, options.search_prefill, options.search_bits, slices.cache_tokens)
    scoring = Scoring(slices.windows(tokens, slices.score))
    if slices.long:
        tokenize = functools.partial(job.tokenize, model=model.folder)
        scoring = long_window(tokens[slices.score.start :], slices.long, slices.context, tokenize)
    project = Project(example.folder, options.build_dir)
    return Subject(name, title, model.folder, tokens, scoring, search, project)


def plan_rows(subject: Subject, options: argparse.Namespace, slices: Slices) -> list[Row]:
    folder = options.output / subject.name
    presets = subprocess.check_output([subject.program, "--presets"], text=True).split()
    searched = job.Recipe(SEARCHED, str(folder / SEARCHED / "searched.yaml"))
    # A user's recipe may have a scale that spans tokens, which no cache of codes can hold.
    packed = [*job.parse_recipes([*presets, str(BASELINE_FILE)]), searched]
    recipes = [job.Recipe(FLOAT, ""), *packed, *job.parse_recipes(options.recipe or [])]
    rows: dict[str, Row] = {}
    for recipe in recipes:
        label, is_searched = recipe.label, recipe is searched
        if label in rows:
            raise ExampleError(f"--recipe: the table already has a row called {label}")
        content = Path(recipe.file).read_bytes() if recipe.file and not is_searched else b""
        planned = RowJob(
            model=str(subject.model),
            calibration=slices.calibration(subject.tokens),
            scoring=subject.scoring.windows,
            recipes=[] if label == FLOAT else [recipe],
            timing_rounds=0,
            reference=str(folder / FLOAT / "reference.pt"),
            search=subject.search if is_searched else None,
            recipe_hash=hashlib.sha256(content).hexdigest(),
            is_packed=recipe in packed,
            prompt_tokens=subject.scoring.prompt,
            scored_from=subject.scoring.scored_from,
            answers=subject.scoring.answers,
        )
        is_preset = label in presets
        rows[label] = Row(subject.name, label, is_preset, subject.program, folder / label, planned)
    if unknown := [label for label in options.row or [] if label not in rows]:
        raise ExampleError(f"there is no row {unknown[0]}; the rows are {', '.join(rows)}")
    return list(rows.values())


def measure(rows: list[Row], options: argparse.Namespace) -> list[Row]:
    """Measures the rows that the options select, and returns those that failed."""

    def is_due(row: Row) -> bool:
        is_selected = not options.row or row.label in options.row
        if row.result():
            return is_selected and not options.resume
        return is_selected or row.label == FLOAT

    due = list(filter(is_due, rows))
    if measure_all((row for row in due if row.label == FLOAT), options.jobs):
        raise ExampleError("the float model could not be measured")
    # The searches take longest, so they start first.
    others = [row for row in due if row.label != FLOAT]
    return measure_all(sorted(others, key=lambda row: row.label != SEARCHED), options.jobs)


def bench() -> None:
    options = parse_options()
    slices = Slices(options.context, options.calibrate, options.search, options.score, options.long)
    job.parse_recipes(options.recipe or [])  # Names a missing file before the build.

    # Only the tables go to stdout.
    with contextlib.redirect_stdout(sys.stderr):
        names = [name for name in EXAMPLES if name in (options.model or EXAMPLES)]
        subjects = [load_subject(name, options, slices) for name in names]
        for subject in subjects:
            heading(f"Building {subject.program.name}")
            subject.project.configure()
            program = subject.program.name
            subject.project.build(program, f"{program}-packed", quiet=True)
        rows = {subject.name: plan_rows(subject, options, slices) for subject in subjects}
        heading(f"Measuring into {options.output}")
        failed = measure([row for name in names for row in rows[name]], options)

    models = [(subject.title, markdown.read_scores(rows[subject.name])) for subject in subjects]
    tables = [markdown.results_table(models)]
    if not slices.long:
        tables.append(markdown.targets_table(models, options.search_bits))
    page = "\n\n".join([f"Text: `{options.text.name}`. {slices}", *tables]) + "\n"
    (options.output / "table.md").write_text(page)
    print(page, end="")
    if failed:
        raise ExampleError(f"failed: {', '.join(f'{row.model} {row.label}' for row in failed)}")


if __name__ == "__main__":
    sys.exit(demo_script.exit_status(bench, "bench"))
