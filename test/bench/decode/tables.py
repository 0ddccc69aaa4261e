"""The results, as Markdown."""

from collections.abc import Callable
from math import inf

from decode.plan import BY_HAND, FAKE, FUSED, PACKED, RECIPES, UNREPEATED, WRITTEN, Contender
from decode.results import Races, Result, Rows

BYTES_TARGETS = {"int8_kv": 0.30, "int4_kv": 0.16}


def table(titles: list[str], rows: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in [titles, *rows])
    return "\n".join([head, "|---|" + "--:|" * (len(titles) - 1), *body])


def judged(value: float, least: float = -inf, most: float = inf, digits: int = 2) -> str:
    return f"{value:.{digits}f}" + ("" if least <= value <= most else " **missed**")


def targets_table(result: Result) -> str:
    races = result.races
    shortest, longest = min(races), max(races)
    rows = races[longest]

    def speed(recipe: str, baseline: Contender, least: float = -inf, context: int = longest) -> str:
        race = races[context]
        low, middle, high = race[PACKED[recipe]].speed_over(race[baseline])
        return f"{judged(middle, least)} ({low:.2f} to {high:.2f})"

    def share(recipe: str, figure: str) -> str:
        value = getattr(rows[PACKED[recipe]], figure) / rows[WRITTEN].cache_bytes
        return judged(value, most=BYTES_TARGETS[recipe], digits=3)

    def divergence(recipe: str, race: Rows) -> str:
        ratio, error = race[PACKED[recipe]].divergence_over(race[FAKE[recipe]])
        return f"{judged(ratio, 0.95, 1.05)} ± {error:.2f}"

    shares = " and ".join(f"{target:.2f}" for target in BYTES_TARGETS.values())
    lines: list[tuple[str, str, Callable[[str], str]]] = [
        ("Speed, over the model as written", "5", lambda r: speed(r, WRITTEN, 5)),
        ("Speed, over float with no head repeat", "1.9", lambda r: speed(r, UNREPEATED, 1.9)),
        ("Speed, over float through the fused kernel", "", lambda r: speed(r, FUSED)),
        ("Speed, over `KvCache` by hand", "0.95", lambda r: speed(r, BY_HAND[r], 0.95)),
        ("Cache bytes, over float32", shares, lambda r: share(r, "cache_bytes")),
        ("Resident memory, over the same", shares, lambda r: share(r, "resident_bytes")),
        ("KL divergence, over fake quantization's", "0.95 to 1.05", lambda r: divergence(r, rows)),
        (
            "The same, on more tokens in pieces",
            "0.95 to 1.05",
            lambda r: divergence(r, result.pieces),
        ),
        (
            f"Speed at {shortest:,} tokens, over the model as written",
            "1",
            lambda r: speed(r, WRITTEN, 1, shortest),
        ),
        (
            f"Speed at {shortest:,} tokens, over float with no head repeat",
            "1",
            lambda r: speed(r, UNREPEATED, 1, shortest),
        ),
    ]
    return table(
        [f"`--pack` at {longest:,} tokens", "Target", *(f"`{recipe}`" for recipe in RECIPES)],
        [[title, target, *map(cell, RECIPES)] for title, target, cell in lines],
    )


def times_table(races: Races) -> str:
    contenders = dict.fromkeys(contender for race in races.values() for contender in race)

    def times(contender: Contender) -> list[str]:
        rows = (race.get(contender) for race in races.values())
        return [f"{row.step_seconds * 1000:.1f}" if row else "" for row in rows]

    return table(
        ["Milliseconds a token", *(f"{context:,}" for context in races)],
        [[str(contender), *times(contender)] for contender in contenders],
    )


def costs_table(races: Races) -> str:
    return table(
        [
            f"At {max(races):,} tokens",
            "Cache (MB)",
            "Resident (MB)",
            "KL divergence",
            "Decoded calls",
        ],
        [
            [
                str(contender),
                f"{row.cache_bytes / 1e6:.1f}",
                f"{row.resident_bytes / 1e6:.1f}",
                f"{max(row.kl_divergence, 0):.5f}",
                str(row.decoded_calls),
            ]
            for contender, row in races[max(races)].items()
        ],
    )
