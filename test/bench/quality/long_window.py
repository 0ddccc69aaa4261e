"""One long window of the text, with facts near its start and questions about them near its end."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

from common import ExampleError

OWNERS = "heron badger walrus camel falcon otter panda lizard beaver donkey parrot salmon".split()
# The facts lie in this first share of the window.
EARLY_SHARE = 1 / 8


@dataclass
class Scoring:
    """See `Row` in main.cpp."""

    windows: list[list[int]]
    prompt: int = 0
    scored_from: int = 0
    answers: list[list[int]] = field(default_factory=list)


def long_window(
    text: list[int], length: int, scored: int, tokenize: Callable[[str], list[int]]
) -> Scoring:
    """Has as many facts as fit. The questions come just before the last `scored` tokens."""
    generator = random.Random(0)
    facts = [
        (
            tokenize(f"\nThe secret number of the {owner} is"),
            tokenize(f" {generator.randrange(10000, 100000)}"),
        )
        for owner in OWNERS
    ]
    stop = tokenize(".\n")
    longest = max(len(question + answer + stop) for question, answer in facts)
    early = min(int(length * EARLY_SHARE), (length - scored) // 2)
    facts = facts[: max(early // longest, 0)]
    if not facts:
        raise ExampleError(f"--long {length} leaves no room for a fact before the scored tokens")

    gap = early // len(facts) - longest
    window: list[int] = []
    for i, (question, answer) in enumerate(facts):
        window += text[i * gap : (i + 1) * gap] + question + answer + stop
    rest = text[len(facts) * gap :]
    prompt = length - scored - sum(len(question + answer + stop) for question, answer in facts)
    window, rest = window + rest[: prompt - len(window)], rest[prompt - len(window) :]
    answers = []
    # In their own order, each answer would follow the one before it.
    for question, answer in generator.sample(facts, len(facts)):
        first = len(window) + len(question)
        answers.append([first, first + len(answer)])
        window += question + answer + stop
    return Scoring([window + rest[:scored]], prompt, length - scored, answers)
