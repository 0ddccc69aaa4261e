"""Reads the result.json of main.cpp."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, quantiles

from decode.plan import Contender


@dataclass
class Row:
    seconds: list[float]
    cache_bytes: int
    resident_bytes: int
    decoded_calls: int
    kl_divergences: list[float | None]  # JSON has no NaN.
    logit_hashes: list[int]

    @property
    def step_seconds(self) -> float:
        return median(self.seconds)

    @property
    def kl_divergence(self) -> float:
        return fmean(float("nan") if x is None else x for x in self.kl_divergences)

    def speed_over(self, baseline: "Row") -> list[float]:
        """The three quartiles, over the steps, of how many times as fast this was."""
        ratios = [
            theirs / ours for ours, theirs in zip(self.seconds, baseline.seconds, strict=True)
        ]
        return quantiles(ratios, n=4)


# By context, the shortest first.
Races = dict[int, dict[Contender, Row]]


def read_result(path: Path) -> tuple[Races, int]:
    """Also returns the number of threads."""
    result = json.loads(path.read_text())
    races: Races = {}
    for race in result["races"]:
        for row in race["rows"]:
            contender = Contender(row.pop("form"), row.pop("recipe"))
            races.setdefault(race["context"], {})[contender] = Row(**row)
    return races, result["threads"]
