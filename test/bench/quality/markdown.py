"""The results and the targets, as Markdown tables."""

import math
from dataclasses import dataclass, field
from typing import Any

from .rows import BASELINE, FIGURES, FLOAT, SEARCHED, Row, number

NOT_MEASURED = "not measured"
PERPLEXITY_TOLERANCE = 0.002
# The most bits, and the most KL divergence as a share of the baseline's.
DIVERGENCE_TARGETS = {"int4_kv": (4.5, 0.5), "int3_kv": (3.5, 0.5), "int2_kv": (2.5, 2.25)}
SEARCHED_SHARE = 0.9


@dataclass
class Score:
    label: str
    is_preset: bool
    bits: float
    perplexity: float
    kl_divergence: float
    top1_agreement: float
    schedule: str
    retrieval: list[str] = field(default_factory=list)


# A model's scores, by label.
Scores = dict[str, Score]


def retrieval_cells(result: dict[str, Any]) -> list[str]:
    if "facts" not in result:
        return []
    loss = number(result["answer_log_loss"])
    return [f"{result['facts_found']} of {result['facts']}", f"{loss:.2f}"]


def read_scores(rows: list[Row]) -> Scores:
    return {
        row.label: Score(
            row.label,
            row.is_preset,
            schedule=result["schedule"],
            retrieval=retrieval_cells(result),
            **{key: number(result[key]) for key in FIGURES},
        )
        for row in rows
        if (result := row.result())
    }


def table(columns: dict[str, str], lines: list[list[str]]) -> str:
    """`columns` maps each title to its alignment."""
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        for cells in [list(columns), list(columns.values()), *lines]
    )


def perplexity_change(score: Score, scores: Scores) -> float:
    return score.perplexity / scores[FLOAT].perplexity - 1


def results_table(models: list[tuple[str, Scores]]) -> str:
    figures = ["Bits", "Perplexity", "Against float", "KL divergence", "Top-1"]
    columns = {"Model": "---", "Recipe": "---", **dict.fromkeys(figures, "--:"), "Scored": "---"}
    if any(score.retrieval for _, scores in models for score in scores.values()):
        columns |= dict.fromkeys(["Facts found", "Answer's loss"], "--:")
    lines = [
        [
            model,
            f"`{score.label}`",
            f"{score.bits:.3f}",
            f"{score.perplexity:.3f}",
            f"{perplexity_change(score, scores):+.2%}",
            f"{score.kl_divergence:.5f}",
            f"{score.top1_agreement:.2%}",
            score.schedule,
            *score.retrieval,
        ]
        for model, scores in models
        for score in scores.values()
    ]
    return table(columns, lines)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def eight_bit_target(scores: Scores) -> list[str]:
    # The best is chosen by divergence, since a worse recipe can hit the perplexity by luck.
    presets = [
        score
        for score in scores.values()
        if score.is_preset and 8 <= score.bits < 9 and not math.isnan(score.kl_divergence)
    ]
    if not presets:
        return ["", NOT_MEASURED]
    best = min(presets, key=lambda score: score.kl_divergence)
    change = perplexity_change(best, scores)
    figure = f"{change:+.3%}, with `{best.label}`, the best of {len(presets)}"
    return [figure, verdict(abs(change) <= PERPLEXITY_TOLERANCE)]


def divergence_target(scores: Scores, label: str, bits: float, share: float) -> list[str]:
    if label not in scores or BASELINE not in scores:
        return ["", NOT_MEASURED]
    score, baseline = scores[label], scores[BASELINE].kl_divergence
    ratio = score.kl_divergence / baseline if baseline else math.nan
    figure = f"{ratio:.3f} of the baseline's, at {score.bits:.3f} bits"
    return [figure, verdict(score.bits <= bits and ratio <= share)]


def targets_table(models: list[tuple[str, Scores]], search_bits: float) -> str:
    lines = []
    for model, scores in models:
        targets = {
            f"The best 8-bit preset: perplexity within {PERPLEXITY_TOLERANCE:.1%} of float": (
                eight_bit_target(scores)
            ),
        }
        limits = DIVERGENCE_TARGETS | {SEARCHED: (search_bits, SEARCHED_SHARE)}
        for label, (bits, share) in limits.items():
            target = f"`{label}`: at most {bits:g} bits, and {share:g} of the baseline's divergence"
            targets[target] = divergence_target(scores, label, bits, share)
        lines += [[model, target, *cells] for target, cells in targets.items()]
    return table(dict.fromkeys(["Model", "Target", "Measured", "Result"], "---"), lines)
