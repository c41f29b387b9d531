"""One chart of all the rows that have targets: a bar from each one's target to its result."""

import math
from html import escape

from measure import Row, Skipped

LINE = 20  # pixels, as all the lengths here
GAP = 10
MARGIN = 20
LETTER = 6.1  # on average, with some to spare
HALF_AXIS = 180
DOUBLINGS = 3  # on each side of the target
TOP = 100

REACHED, MISSED, INK, FAINT, RULE = "#2b7bba", "#d9541e", "#222", "#666", "#ddd"


def text(x: float, y: float, words: str, colour: str = INK, anchor: str = "start") -> str:
    return (
        f'<text x="{x:.0f}" y="{y}" fill="{colour}" text-anchor="{anchor}">{escape(words)}</text>'
    )


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def caption(row: Row | Skipped) -> str:
    if isinstance(row, Skipped):
        return row.verdict
    sign = "\N{LESS-THAN OR EQUAL TO}" if row.lower_is_better else "\N{GREATER-THAN OR EQUAL TO}"
    return f"{row.ratio:.2f} ({sign} {row.target:.3g}) beside {row.peer_name}"


def bar(row: Row, middle: float, y: float) -> str:
    """One that would leave the axis ends in a point."""
    doublings = math.log2(row.margin) if row.ratio > 0 else math.inf
    length = max(min(abs(doublings), DOUBLINGS) * HALF_AXIS / DOUBLINGS, 2)
    point = GAP / 2 if abs(doublings) > DOUBLINGS else 0
    side, colour = (1, REACHED) if row.reached else (-1, MISSED)

    outline = f"h{side * length:.1f} l{side * point},6 l{-side * point},6 H{middle:.0f}"
    return f'<path d="M{middle:.0f},{y - 10} {outline} z" fill="{colour}"/>'


def axis(middle: float, bottom: float) -> list[str]:
    marks = []
    for doublings in range(-DOUBLINGS, DOUBLINGS + 1):
        x, times = middle + doublings * HALF_AXIS / DOUBLINGS, 2 ** abs(doublings)
        label = "target" if doublings == 0 else f"{times} x" if doublings > 0 else f"1/{times}"
        marks.append(box(x - 0.5, TOP - 14, 1, bottom - TOP, RULE if doublings else INK))
        marks.append(text(x, TOP - LINE, label, FAINT if doublings else INK, "middle"))
    return marks


def draw(groups: list[list[Row | Skipped]], footnotes: list[str]) -> str:
    groups = [[row for row in rows if isinstance(row, Skipped) or row.target] for rows in groups]
    shown = [row for rows in groups for row in rows]
    measured = [row for row in shown if isinstance(row, Row)]

    left = MARGIN + LETTER * max((len(row.work) for row in shown), default=0)
    middle = round(left + GAP + HALF_AXIS)
    right = middle + HALF_AXIS + 2 * GAP
    heading = "ratio to the peer (its target)"
    width = MARGIN + max(
        right + LETTER * max(map(len, [heading, *map(caption, shown)])),
        *(LETTER * len(note) for note in footnotes),
    )

    parts, y = [], TOP
    for rows in filter(None, groups):
        for row in rows:
            parts.append(text(left, y, row.work, anchor="end"))
            if isinstance(row, Row):
                parts.append(bar(row, middle, y))
            has_missed = not row.reached if isinstance(row, Row) else row.has_failed
            parts.append(text(right, y, caption(row), MISSED if has_missed else FAINT))
            y += LINE
        y += GAP

    count = sum(row.reached for row in measured)
    title = text(MARGIN, 30, f"dref reaches {count} of {len(measured)} targets")
    legend = (
        "Each bar shows how many times better (right) or worse (left) than its target a row is."
    )
    parts = [
        f'<g font-size="17" font-weight="bold">{title}</g>',
        text(MARGIN, 50, legend, FAINT),
        text(right, TOP - LINE, heading),
        *axis(middle, y - GAP),
        *parts,
        *(text(MARGIN, y + LINE * i, note, FAINT) for i, note in enumerate(footnotes)),
    ]

    height = y + LINE * len(footnotes)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
            'font-family="Helvetica, Arial, sans-serif" font-size="12">',
            box(0, 0, width, height, "white"),
            *parts,
            "</svg>\n",
        ]
    )
