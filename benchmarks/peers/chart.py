"""The comparison as an SVG. It has no background, and only mid tones that read on both a light and a dark page."""

from html import escape

from benchmarks.peers.results import Results, amount

WIDTH, TOP, ROW_HEIGHT = 860, 62, 46
BARS_AT, LONGEST_BAR, BAR_HEIGHT = 256, 270, 14
TITLE = "Framework overhead beside the best peer of each workload"
STYLE = """
    text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #737d8a }
    .title { font-size: 16px }
    .title, .label, .verdict, text.ours { font-weight: 600 }
    .verdict { text-anchor: end }
    .ours { fill: #d4581f }
    rect.peer { fill: #737d8a; opacity: 0.55 }
"""


def chart(results: Results) -> str:
    rows = results["rows"]
    height = TOP + ROW_HEIGHT * len(rows)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"  <title>{TITLE}</title>",
        f"  <style>{STYLE}  </style>",
        f'  <text class="title" x="8" y="20">{TITLE}</text>',
        '  <text x="8" y="40">Shorter is better. Each pair of bars has its own scale.</text>',
        *(_pair(row, TOP + ROW_HEIGHT * index) for index, row in enumerate(rows)),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _pair(row: Results, y: int) -> str:
    ratio = row["ratio"]
    verdict = f"{ratio:.1f} times less" if ratio >= 1 else f"{1 / ratio:.1f} times more"
    parts = [
        f'<text class="label" x="8" y="20">{escape(row["label"])}</text>',
        *_bar(row, row["ours"], "Bricks", "ours", 0),
        *_bar(row, row["theirs"], row["peer"], "peer", BAR_HEIGHT + 3),
        f'<text class="verdict{" ours" * (ratio >= 1)}" x="{WIDTH - 8}" y="20">{verdict}</text>',
    ]
    return "\n".join([f'  <g transform="translate(0 {y})">', *(f"    {part}" for part in parts), "  </g>"])


def _bar(row: Results, value: float, name: str, style: str, y: int) -> list[str]:
    length = max(1, round(LONGEST_BAR * value / max(row["ours"], row["theirs"])))
    caption = f"{escape(name)}, {amount(value, row['unit'])}"
    return [
        f'<rect class="{style}" x="{BARS_AT}" y="{y}" width="{length}" height="{BAR_HEIGHT}" rx="2"/>',
        f'<text class="{style}" x="{BARS_AT + length + 6}" y="{y + 12}">{caption}</text>',
    ]
