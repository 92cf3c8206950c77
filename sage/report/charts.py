"""Charts as SVG and HTML text, which need no script. Every text given is escaped here."""

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

Series = Sequence[tuple[float, float]]

COLOURS = ("#2563eb", "#e8590c", "#0ca678", "#ae3ec9", "#e0a800", "#1098ad", "#e64980", "#748094")
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 380, 190, 48, 14, 8, 22
MOST_POINTS = 300


def line_chart(title: str, lines: Mapping[str, Series], steps: int) -> str:
    """Values over a run of this many steps. Empty if there is nothing to show."""
    points = {name: _thinned(series) for name, series in lines.items()}
    points = {name: values for name, values in points.items() if len(values)}
    if not points:
        return ""
    values = np.concatenate([*points.values()])[:, 1]
    ticks = _ticks(min(values.min(), 0), values.max())

    def x(step: float) -> float:
        return LEFT + step / steps * (WIDTH - LEFT - RIGHT)

    def y(value: float) -> float:
        return TOP + (ticks[-1] - value) / (ticks[-1] - ticks[0]) * (HEIGHT - TOP - BOTTOM)

    parts, legend = [], []
    for tick in ticks:
        parts.append(f'<path class="grid" d="M{LEFT} {y(tick):.1f}H{WIDTH - RIGHT}"/>')
        parts.append(
            f'<text x="{LEFT - 6}" y="{y(tick) + 3:.1f}" text-anchor="end">{tick:.4g}</text>'
        )
    for tick in (tick for tick in _ticks(0, steps) if tick <= steps and tick % 1 == 0):
        parts.append(
            f'<text x="{x(tick):.1f}" y="{HEIGHT - 6}" text-anchor="middle">{tick:,.0f}</text>'
        )
    for number, (name, series) in enumerate(points.items()):
        colour, places = (
            COLOURS[number % len(COLOURS)],
            [f"{x(a):.1f} {y(b):.1f}" for a, b in series],
        )
        parts.append(f'<path class="line" stroke="{colour}" d="M{"L".join(places)}"/>')
        if len(places) <= 20:
            parts.append(f'<path class="dots" stroke="{colour}" d="M{"h0M".join(places)}h0"/>')
        legend.append(
            f'<span><i style="background:{colour}"></i>{escape(name)} '
            f"<b>{series[-1, 1]:.3g}</b></span>"
        )
    drawing = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img">{"".join(parts)}</svg>'
    return card(title, f'{drawing}<p class="legend">{"".join(legend)}</p>')


def heat_table(title: str, rows: Mapping[str, Sequence[float]], columns: Sequence[object]) -> str:
    """Of values from 0 to 1."""
    lines = ["<th></th>" + "".join(f"<th>{escape(str(name))}</th>" for name in columns)]
    for name, values in rows.items():
        cells = (f'<td style="background:rgb(37 99 235/{v:.0%})">{v:.2f}</td>' for v in values)
        lines.append(f"<th>{escape(name)}</th>{''.join(cells)}")
    return card(title, '<table class="heat"><tr>' + "</tr><tr>".join(lines) + "</tr></table>")


def bars(title: str, values: Mapping[str, float]) -> str:
    """Of values from 0 to 1, the lowest first."""
    rows = (
        f'<tr><th title="{escape(name)}">{escape(name)}</th>'
        f'<td><div style="width:{value:.1%}"></div></td><td>{value:.3f}</td></tr>'
        for name, value in sorted(values.items(), key=lambda pair: pair[1])
    )
    return card(title, f'<div class="scroll"><table class="bars">{"".join(rows)}</table></div>')


def card(title: str, body: str) -> str:
    return f'<div class="card"><h3>{escape(title)}</h3>{body}</div>'


def _thinned(series: Series) -> np.ndarray:
    """[n, 2], with neighbours averaged where there are many."""
    points = np.array([point for point in series if math.isfinite(point[1])]).reshape(-1, 2)
    if len(points) <= MOST_POINTS:
        return points
    return np.array([part.mean(0) for part in np.array_split(points, MOST_POINTS)])


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that span the range."""
    rough = (high - low) / 5 or 0.2
    unit = 10 ** math.floor(math.log10(rough))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
    first = math.floor(low / gap)
    return [gap * k for k in range(first, max(math.ceil(high / gap - 1e-9), first + 1) + 1)]
