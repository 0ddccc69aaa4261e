"""Speed and memory against context, as SVG."""

from collections.abc import Callable
from itertools import count
from math import ceil
from xml.sax.saxutils import escape

from decode.plan import FUSED, PACKED, UNREPEATED, WRITTEN, Contender
from decode.results import Races, Row

WIDTH, HEIGHT = 860, 350
PANEL_WIDTH, TOP, BOTTOM = 270, 66, 296
LINE_HEIGHT = 15
# A colour and a dash pattern, which also tells the greys apart.
STYLES = {
    WRITTEN: ("#222222", "none"),
    UNREPEATED: ("#666666", "7 4"),
    FUSED: ("#666666", "2 3"),
    PACKED["int8_kv"]: ("#0072b2", "none"),
    PACKED["int4_kv"]: ("#d55e00", "none"),
}


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def round_step(largest: float) -> float:
    """The least round number of which five reach `largest`."""
    steps = (digit * 10.0**power for power in count(-3) for digit in (1, 2, 5))
    return next(step for step in steps if 5 * step >= largest)


def panel(
    left: int,
    title: str,
    races: Races,
    labels: dict[Contender, str],
    figure: Callable[[Row], float],
) -> list[str]:
    curves = {c: {context: figure(race[c]) for context, race in races.items()} for c in labels}
    largest = max(max(curve.values()) for curve in curves.values())
    step, longest = round_step(largest), max(races)
    ticks = ceil(largest / step)

    def x(context: float) -> float:
        return left + PANEL_WIDTH * context / longest

    def y(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * value / (ticks * step)

    parts = [text(left, TOP - 14, title, style='font-weight="bold"')]
    for value in (tick * step for tick in range(ticks + 1)):
        parts.append(f'<path d="M{left} {y(value):.1f}h{PANEL_WIDTH}" stroke="#e2e2e2"/>')
        parts.append(text(left - 7, y(value) + 4, f"{value:g}", "end"))
    for context in (longest * quarter // 4 for quarter in range(5)):
        parts.append(text(x(context), BOTTOM + 18, f"{context:,}", "middle"))
    parts.append(text(x(longest / 2), BOTTOM + 38, "Tokens in the cache", "middle"))

    label_y = 0.0
    for contender in sorted(curves, key=lambda c: -curves[c][longest]):
        curve, (colour, dashes) = curves[contender], STYLES[contender]
        points = " ".join(f"{x(context):.1f},{y(value):.1f}" for context, value in curve.items())
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2" '
            f'stroke-dasharray="{dashes}"/>'
        )
        label_y = max(y(curve[longest]) + 4, label_y + LINE_HEIGHT)
        parts.append(text(x(longest) + 7, label_y, labels[contender], style=f'fill="{colour}"'))
    return parts


def chart(races: Races, title: str) -> str:
    labels = {contender: str(contender).replace("`", "") for contender in STYLES}
    sizes = {WRITTEN: "Float"} | {contender: contender.recipe for contender in PACKED.values()}
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12" fill="#222222">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#ffffff"/>',
        text(WIDTH / 2, 22, title, "middle", 'font-size="14"'),
        *panel(44, "Tokens a second", races, labels, lambda row: 1 / row.step_seconds),
        *panel(520, "KV cache (MB)", races, sizes, lambda row: row.cache_bytes / 1e6),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
