"""Which tokens of the text calibrate, guide the search, and are scored."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

from common import ExampleError, job


def token_range(text: str) -> range:
    match = re.fullmatch(r"(\d+):(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"'{text}' is not START:END, with START below END")
    return range(int(match[1]), int(match[2]))


def describe(tokens: range) -> str:
    return f"{tokens.start:,} to {tokens[-1]:,}"


@dataclass
class Slices:
    context: int
    calibrate: range
    search: range
    score: range
    long: int | None = None

    @property
    def cache_tokens(self) -> int:
        return self.long or self.context

    def by_option(self) -> dict[str, range]:
        return {"--calibrate": self.calibrate, "--search": self.search, "--score": self.score}

    def __post_init__(self) -> None:
        for option, tokens in self.by_option().items():
            if option != "--search" and len(tokens) % self.context:
                raise ExampleError(
                    f"{option} has {len(tokens)} tokens, "
                    f"which is no multiple of --context, {self.context}"
                )
            overlaps = tokens.start < self.score.stop and self.score.start < tokens.stop
            if overlaps and option != "--score":
                raise ExampleError(f"{option} overlaps --score, and would flatter the scores")
        if self.cache_tokens > len(self.score):
            raise ExampleError(f"--long is {self.long}, but --score has {len(self.score)} tokens")

    def check_length(self, text: Path, model: str, tokens: list[int]) -> None:
        option, last = max(self.by_option().items(), key=lambda item: item[1].stop)
        if len(tokens) < last.stop:
            raise ExampleError(
                f"{text} has {len(tokens):,} tokens for {model}, but {option} needs {last.stop:,}"
            )

    def windows(self, tokens: list[int], part: range) -> list[list[int]]:
        return job.windows(tokens[part.start : part.stop], self.context)

    def calibration(self, tokens: list[int]) -> list[list[int]]:
        return job.windows(tokens[self.calibrate.start : self.calibrate.stop], self.cache_tokens)

    def search_sequences(self, tokens: list[int], count: int, length: int) -> list[list[int]]:
        """Evenly spaced, and without overlap."""
        need = f"--search-prefill and --search-steps make sequences of {length} tokens"
        if length > self.context:
            raise ExampleError(f"{need}, but --context is {self.context}")
        if count * length > len(self.search):
            raise ExampleError(f"{need}, and {count} of them do not fit in --search")
        starts = self.search[:: len(self.search) // count][:count]
        return [tokens[start : start + length] for start in starts]

    def __str__(self) -> str:
        scored = f"{describe(self.score)} are scored, with a context of {self.context:,}"
        if self.long:
            scored = (
                f"the last {self.context:,} positions of a window of {self.long:,} "
                f"from {self.score.start:,} on are scored"
            )
        return (
            f"Tokens {describe(self.calibrate)} calibrate, the search runs on "
            f"{describe(self.search)}, and {scored}."
        )
