"""Prints what main.cpp left in a job's folder."""

import json
from pathlib import Path
from statistics import median
from typing import Any

from common.report import print_table
from tokenizers import Tokenizer


def divergence(row: dict[str, Any]) -> str:
    if "comparison" not in row:
        return "0"
    # JSON has no infinity or NaN, so a recipe that breaks the model leaves null.
    value = row["comparison"]["output"]["kl_divergence"]
    return "nan" if value is None else f"{value:.4f}"


def print_results(folder: Path, tokenizer: Tokenizer, prompt: str) -> None:
    rows = json.loads((folder / "results.json").read_text())["scores"]
    floats = rows[0]
    columns = {
        "cache": [row["label"] for row in rows],
        "bytes": [f"{row['cache_bytes']:,}" for row in rows],
        "of float": [f"{row['cache_bytes'] / floats['cache_bytes']:.2f}" for row in rows],
    }
    if "seconds" in floats:
        columns["tokens/s"] = [f"{1 / median(row['seconds']):.1f}" for row in rows]
    columns["KL divergence"] = [divergence(row) for row in rows]
    print_table(columns)

    print(f"\n{prompt}")
    width = max(map(len, columns["cache"]))
    for row in rows:
        print(row["label"].ljust(width), repr(tokenizer.decode(row["tokens"])), sep="   ")
