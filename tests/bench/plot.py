# SPDX-License-Identifier: LGPL-2.1-or-later
"""Draw docs/performance.svg: the rows of docs/performance.md that have a ratio in bold."""

import math
import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).resolve().parents[2] / "docs"
ROW = re.compile(r"^\| ([^|]+) \|[^|]*\*\*([\d.]+)x ([^*]+)\*\*", re.MULTILINE)
LEFT, DECADE, STEP = 400, 130, 24


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def draw(rows: list[tuple[str, str, str]]) -> str:
    bottom = STEP * (len(rows) + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {bottom + 50}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT + DECADE, bottom + 40, "middle", "times as fast as the peer"),
    ]
    for power in range(3):
        x = LEFT + power * DECADE
        parts.append(f'<path d="M{x} {STEP // 2}V{bottom}" stroke="#ccc"/>')
        parts.append(text(x, bottom + 18, "middle", f"{10**power}x"))
    for index, (work, ratio, peer) in enumerate(rows, 1):
        y, width = STEP * index, DECADE * math.log10(float(ratio))
        parts.append(text(LEFT - 8, y + 12, "end", work.replace("`", "")))
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="16" fill="#3b7dd8"/>')
        parts.append(text(LEFT + width + 6, y + 12, "start", f"{ratio}x {peer.replace('`', '')}"))
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    rows = ROW.findall((DOCS / "performance.md").read_text())
    rows.sort(key=lambda row: -float(row[1]))
    (DOCS / "performance.svg").write_text(draw(rows))
