"""Prints what the example's programs left in a job's folder."""

import json
from pathlib import Path
from statistics import median
from typing import Any

from common.report import accuracy_columns, check_float_bits, print_table
from tokenizers import Tokenizer

PLACEMENTS = ["cache", "product"]


def read_scores(folder: Path, program: str) -> dict[str, Any]:
    scores = json.loads((folder / f"{program}.json").read_text())["scores"]
    return {score["label"]: score for score in scores}


def print_answers(folder: Path, tokenizer: Tokenizer) -> None:
    for label, score in read_scores(folder, "cache").items():
        print(f"{label}: {tokenizer.decode(score['tokens'])!r}")


def verdict(expected: dict[str, Any], measured: dict[str, Any] | None) -> str:
    if not measured:
        return "-"
    return "same bits" if measured["logit_hashes"] == expected["logit_hashes"] else "DIFFERENT"


def print_scores(folder: Path, *, with_perplexity: bool) -> None:
    original = read_scores(folder, "original")["float"]
    scores = list(read_scores(folder, "cache").values())
    product, codes = read_scores(folder, "product"), read_scores(folder, "codes")
    check_float_bits(original, scores[0])

    def size(score: dict[str, Any] | None) -> str:
        if not score:
            return "-"
        return f"{score['cache_bytes']:,} ({score['cache_bytes'] / original['cache_bytes']:.2%})"

    columns = accuracy_columns(scores, with_perplexity)
    columns["at the product"] = [verdict(score, product.get(score["label"])) for score in scores]
    columns["from codes"] = [verdict(score, codes.get(score["label"])) for score in scores]
    columns["cache bytes"] = [size(original), *(size(codes.get(s["label"])) for s in scores[1:])]
    print_table(columns)


def print_timing(folder: Path) -> None:
    for placement in PLACEMENTS:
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
