"""Prints what the example's programs left in a job's folder."""

import json
from itertools import takewhile
from operator import eq
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from common.report import accuracy_columns, check_float_bits, print_table
from tokenizers import Tokenizer

PLACEMENTS = ["cache", "product"]


def read_scores(folder: Path, program: str) -> dict[str, Any]:
    scores = json.loads((folder / f"{program}.json").read_text())["scores"]
    return {score["label"]: score for score in scores}


def print_answers(folder: Path, tokenizer: Tokenizer) -> None:
    for label, score in read_scores(folder, "kv_cache").items():
        print(f"{label}: {tokenizer.decode(score['tokens'])!r}")


def verdict(expected: dict[str, Any], measured: dict[str, Any] | None) -> str:
    if not measured:
        return "-"
    return "same bits" if measured["logit_hashes"] == expected["logit_hashes"] else "DIFFERENT"


def logit_distance(folder: Path, first: tuple[str, str], second: tuple[str, str]) -> float:
    """The RMS difference of two answers, each a program and a label, while their inputs agree."""
    prompt = json.loads((folder / "job.json").read_text())["prompt"]["tokens"]
    answers, logits = [], []
    for program, label in (first, second):
        answers.append(read_scores(folder, program)[label]["tokens"])
        values = np.fromfile(folder / f"{program}-{label}.f32", np.float32)
        logits.append(values.reshape(len(prompt) + len(answers[-1]) - 1, -1))
    shared = sum(1 for _ in takewhile(bool, map(eq, *answers)))
    rows = len(prompt) + shared
    return float(np.sqrt(np.mean((logits[0][:rows] - logits[1][:rows]) ** 2)))


def print_scores(folder: Path, *, with_perplexity: bool) -> None:
    original = read_scores(folder, "original")["float"]
    scores, product, cache = (read_scores(folder, n) for n in ("kv_cache", "product", "cache"))
    check_float_bits(original, cache["float"])
    print("The scored text, through KvCache:")
    print_table(accuracy_columns(list(scores.values()), with_perplexity))

    def distance(label: str, other: tuple[str, str]) -> str:
        return f"{logit_distance(folder, ('kv_cache', label), other):.2g}"

    print("\nThe answers' logits, with distances as RMS:")
    print_table(
        {
            "recipe": list(product),
            "KvCache to float": [distance(label, ("original", "float")) for label in product],
            "KvCache to product": [distance(label, ("product", label)) for label in product],
            "cache to product": [verdict(product[label], cache.get(label)) for label in product],
        }
    )


def print_costs(folder: Path) -> None:
    original = json.loads((folder / "original-costs.json").read_text())["float"]
    costs = json.loads((folder / "kv_cache-costs.json").read_text())
    labels = list(read_scores(folder, "kv_cache"))
    rows = [original, *(costs[label] for label in labels)]
    comparisons = [row.get("comparison") for row in rows]
    print_table(
        {
            "cache": ["original", *(f"KvCache, {label}" for label in labels)],
            "bytes": [f"{row['cache_bytes']:,}" for row in rows],
            "bits": [f"{32 * row['cache_bytes'] / original['cache_bytes']:.2f}" for row in rows],
            "by compare": [f"{c['bits_per_value']:.2f}" if c else "-" for c in comparisons],
            "peak (MB)": [f"{r['peak_bytes'] / 1e6:.0f}" if r["peak_bytes"] else "-" for r in rows],
            "ms per token": [f"{median(row['seconds']) * 1000:.1f}" for row in rows],
        }
    )


def print_timing(folder: Path, placements: list[str]) -> None:
    for placement in placements:
        steps = json.loads((folder / f"timing-{placement}.json").read_text())["steps"]
        contexts = sorted({step["context"] for step in steps})
        values, quantizers, whole = (
            [median(step[key] for step in steps if step["context"] == n) for n in contexts]
            for key in ("quantized_values", "quantizer_seconds", "seconds")
        )
        print(f"\nAt the {placement}:")
        print_table(
            {
                "context": [str(context) for context in contexts],
                "values rounded": [f"{count:,.0f}" for count in values],
                "quantizers (ms)": [f"{seconds * 1000:.3f}" for seconds in quantizers],
                "against the first": [f"{seconds / quantizers[0]:.2f}" for seconds in quantizers],
                "whole step (ms)": [f"{seconds * 1000:.1f}" for seconds in whole],
            }
        )
