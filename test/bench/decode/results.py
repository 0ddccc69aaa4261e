"""Reads the result.json of main.cpp."""

import json
from dataclasses import dataclass
from math import isnan, nan, sqrt
from pathlib import Path
from statistics import fmean, median, quantiles, stdev
from typing import Any

from decode.plan import Contender


@dataclass
class Row:
    seconds: list[float]
    cache_bytes: int
    resident_bytes: int
    decoded_calls: int
    kl_divergences: list[float]
    logit_hashes: list[int]

    @property
    def step_seconds(self) -> float:
        return median(self.seconds)

    @property
    def kl_divergence(self) -> float:
        return fmean(self.kl_divergences)

    def speed_over(self, baseline: "Row") -> list[float]:
        """The three quartiles, over the steps, of how many times as fast this was."""
        ratios = [
            theirs / ours for ours, theirs in zip(self.seconds, baseline.seconds, strict=True)
        ]
        return quantiles(ratios, n=4)

    def divergence_over(self, baseline: "Row") -> tuple[float, float]:
        """The ratio of the means, and its standard error by the spread of the steps."""
        ratio = self.kl_divergence / (baseline.kl_divergence or nan)
        if isnan(ratio):
            return nan, nan
        pairs = zip(self.kl_divergences, baseline.kl_divergences, strict=True)
        rest = [ours - ratio * theirs for ours, theirs in pairs]
        return ratio, stdev(rest) / sqrt(len(rest)) / baseline.kl_divergence


Rows = dict[Contender, Row]
# By context, the shortest first.
Races = dict[int, Rows]


@dataclass
class Result:
    threads: int
    races: Races  # Of one token a step.
    pieces: Rows  # Of many.


def read_rows(race: dict[str, Any]) -> Rows:
    rows = {}
    for row in race["rows"]:
        contender = Contender(row.pop("form"), row.pop("recipe"))
        # JSON has no NaN.
        row["kl_divergences"] = [nan if x is None else x for x in row["kl_divergences"]]
        rows[contender] = Row(**row)
    return rows


def read_result(path: Path) -> Result:
    result = json.loads(path.read_text())
    *decoded, pieces = result["races"]
    races = {race["context"]: read_rows(race) for race in decoded}
    return Result(result["threads"], races, read_rows(pieces))
