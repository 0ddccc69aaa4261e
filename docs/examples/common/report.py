"""Prints the results that an example's two programs left in a job's folder."""

import json
from pathlib import Path
from statistics import median
from typing import Any

from . import ExampleError


def print_table(columns: dict[str, list[str]]) -> None:
    """The first column is aligned to the left, and the others to the right."""
    widths = [max(map(len, [title, *cells])) for title, cells in columns.items()]
    for first, *others in [tuple(columns), *zip(*columns.values(), strict=True)]:
        print(first.ljust(widths[0]), *map(str.rjust, others, widths[1:]), sep="   ")


def accuracy_columns(scores: list[dict[str, Any]], with_perplexity: bool) -> dict[str, list[str]]:
    """The first of `scores` is the float model's."""
    columns = {"recipe": [score["label"] for score in scores]}
    if with_perplexity:
        # JSON has no infinity or NaN, so a recipe that breaks the model leaves null.
        perplexities = [score["perplexity"] or float("nan") for score in scores]
        columns["perplexity"] = [f"{value:.3f}" for value in perplexities]
        columns["change"] = [f"{value / perplexities[0] - 1:+.2%}" for value in perplexities]
    errors = [score["logit_error"] for score in scores]
    columns["logit error (RMS)"] = ["nan" if error is None else f"{error:.4f}" for error in errors]
    return columns


def check_float_bits(original: dict[str, Any], unquantized: dict[str, Any]) -> None:
    if unquantized["logit_hashes"] != original["logit_hashes"]:
        raise ExampleError("with quantizers off, the logits differ from the original program's")
    print("With quantizers off, the logits are bit-identical to the original program's.\n")


def print_results(folder: Path, *, with_perplexity: bool) -> None:
    [original] = json.loads((folder / "original.json").read_text())["scores"]
    quantized = json.loads((folder / "quantized.json").read_text())
    scores, seconds = quantized["scores"], quantized["seconds"]
    check_float_bits(original, scores[0])
    columns = accuracy_columns(scores, with_perplexity)
    if seconds[0]:
        ratios = [[a / b for a, b in zip(times, seconds[0], strict=True)] for times in seconds]
        columns["forward (s)"] = [f"{median(times):.3f}" for times in seconds]
        columns["time / float"] = [f"{median(rounds):.3f}" for rounds in ratios]
    print_table(columns)
