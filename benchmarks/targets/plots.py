"""Line plots over message sizes, as SVG that needs no font or script."""

import math
from html import escape

from .cells import Result, size_text
from .rivals import TITLES
from .settings import COLLECTIVES

Curves = dict[str, list[tuple[int, float]]]
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
LEFT, RIGHT, TOP, BOTTOM = 56, 540, 44, 310


def text(x: float, y: float, anchor: str, words: str, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def draw(title: str, curves: Curves) -> str:
    sizes = sorted({size for points in curves.values() for size, _ in points})
    most = max(value for points in curves.values() for _, value in points)
    step = next(m * 10.0**e for e in range(-3, 9) for m in (1, 2, 5) if most <= 7 * m * 10.0**e)
    steps = math.ceil(most / step)

    def x(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(size / sizes[0]) / (math.log(sizes[-1] / sizes[0]) or 1)

    def y(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * value / (steps * step)

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="720" height="340" viewBox="0 0 720 340" role="img" '
        f'aria-label="{escape(title)}" font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="720" height="340" fill="#fff"/>',
        text(LEFT, 24, "start", title, ' font-size="14" font-weight="bold"'),
    ]
    for value in (i * step for i in range(steps + 1)):
        parts.append(f'<path d="M{LEFT} {y(value):.1f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y(value) + 4, "end", f"{value:g}"))
    parts += [text(x(size), BOTTOM + 18, "middle", size_text(size)) for size in sizes[:: math.ceil(len(sizes) / 8)]]
    for row, ((name, points), colour) in enumerate(zip(curves.items(), COLOURS, strict=False)):
        path = " ".join(f"{x(size):.1f},{y(value):.1f}" for size, value in sorted(points))
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<path d="M{RIGHT + 14} {TOP + 20 * row + 6}h18" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(RIGHT + 38, TOP + 20 * row + 10, "start", name))
    return "\n".join([*parts, "</svg>\n"])


def speedups(result: Result) -> str:
    curves = {name: [(cell.size, cell.ratio) for cell in result.of(name)] for name in COLLECTIVES}
    return draw(f"{result.case.title}: the best rival's time over Tutti's", curves)


def all_reduce_bandwidth(result: Result) -> str:
    curves = {"Tutti": [(cell.size, cell.size / cell.tutti_us / 1000) for cell in result.of("all_reduce")]}
    for name, title in TITLES.items():
        if cells := [cell for cell in result.by_opponent.get(name, []) if cell.collective == "all_reduce"]:
            curves[title] = [(cell.size, cell.size / cell.rival_us / 1000) for cell in cells]
    return draw(f"{result.case.title}: bus bandwidth of all-reduce, GB/s", curves)
