"""Who decodes at which context. The forms are those of decode.cmake."""

from dataclasses import dataclass

from common import job

RECIPES = ["int8_kv", "int4_kv"]


@dataclass(frozen=True)
class Contender:
    form: str
    recipe: str = "float"

    def __str__(self) -> str:
        if self.recipe == "float":
            return FLOAT_TITLES[self.form]
        return f"{QUANTIZED_TITLES[self.form]}, `{self.recipe}`"


FLOAT_TITLES = {
    "written": "Float, as written",
    "unrepeated": "Float, no head repeat",
    "by_hand": "Float, fused kernel",
    "packed": "`--pack`, quantizers off",
}
QUANTIZED_TITLES = {"unrepeated": "Fake quantization", "by_hand": "`KvCache`", "packed": "`--pack`"}

WRITTEN = Contender("written")
UNREPEATED = Contender("unrepeated")
FUSED = Contender("by_hand")
SWITCHED_OFF = Contender("packed")
PACKED, BY_HAND, FAKE = (
    {recipe: Contender(form, recipe) for recipe in RECIPES}
    for form in ("packed", "by_hand", "unrepeated")
)


@dataclass
class Race:
    """See main.cpp."""

    context: int
    steps: int
    tokens_per_step: int
    contenders: list[Contender]


@dataclass(kw_only=True)
class RaceJob(job.Job):
    races: list[Race]


def plan_races(contexts: list[int], steps: int) -> list[Race]:
    """The slow contenders run only where a target needs them."""
    always = [WRITTEN, UNREPEATED, FUSED, *BY_HAND.values(), *PACKED.values()]
    races = [Race(context, steps, 1, list(always)) for context in sorted(set(contexts))]
    races[0].contenders.append(SWITCHED_OFF)
    races[-1].contenders.extend(FAKE.values())

    # A few dozen tokens leave the KL divergence uncertain by a tenth, so the last race takes more.
    longest = max(contexts)
    tokens = max(longest // 8, 2)
    piece = min(tokens // 2, 64)
    contenders = [UNREPEATED, *PACKED.values(), *FAKE.values()]
    return [*races, Race(longest, tokens // piece, piece, contenders)]
