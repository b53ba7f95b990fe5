"""Draws a typical launch of a trace's busiest executable, and prints its mean times as JSON."""

import argparse
import json
from collections import Counter
from pathlib import Path
from statistics import mean
from typing import Any
from xml.sax.saxutils import escape

Event = dict[str, Any]

COLOURS = ("#1f6feb", "#e8912d", "#2da44e", "#8250df", "#cf222e", "#0598bc", "#bf8700", "#6e7781")
WIDTH, MARGIN, BAR, LINE = 860, 24, 36, 20
NODES_ENLARGED = 10


def label(node: Event) -> str:
    return f"{node['name']}, {node['args']['shape']}"


def steps_of(events: list[Event]) -> list[list[Event]]:
    """The nodes of each launch that was timed node by node. A trace has them just before it."""
    launches: dict[str, list[list[Event]]] = {}
    pending: dict[tuple[int, int], list[Event]] = {}
    for event in events:
        work = pending.setdefault((event["pid"], event["tid"]), [])
        if event.get("cat") == "work":
            work.append(event)
        elif event.get("cat") == "executable":
            nodes = [node for node in work if node["ts"] >= event["ts"]]
            if nodes and nodes[0]["name"] != event["name"]:
                launches.setdefault(label(event), []).append(nodes)
            work.clear()
    if not launches:
        raise SystemExit("error: the trace has no launch of an executable")
    return max(launches.values(), key=lambda steps: sum(map(len, steps)))


def duration(nodes: list[Event]) -> float:
    return float(sum(node["dur"] for node in nodes))


def summarise(steps: list[list[Event]]) -> list[Event]:
    calls = Counter(map(label, steps[0]))
    rows = [
        {
            "name": name,
            "calls": count,
            "us": mean(duration([n for n in step if label(n) == name]) for step in steps),
        }
        for name, count in calls.items()
    ]
    return sorted(rows, key=lambda row: -row["us"])


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.2f}" y="{y}" width="{width:.2f}" height="{height}" fill="{colour}"/>'


def bar(nodes: list[Event], y: int, title: str, colours: dict[str, str]) -> list[str]:
    start = nodes[0]["ts"]
    span = nodes[-1]["ts"] + nodes[-1]["dur"] - start
    scale = (WIDTH - 2 * MARGIN) / span
    shapes = [text(MARGIN, y - 8, f"{title}: {span:,.0f} µs", 'font-weight="600"')]
    for node in nodes:
        x, width = MARGIN + (node["ts"] - start) * scale, node["dur"] * scale
        shapes.append(box(x, y, width, BAR, colours[label(node)]))
        if len(nodes) <= NODES_ENLARGED and width > BAR:
            inside = 'fill="#fff" text-anchor="middle"'
            shapes.append(text(x + width / 2, y + 23, f"{node['dur']:.1f}", inside))
    return shapes


def draw(step: list[Event], rows: list[Event]) -> str:
    colours = {row["name"]: COLOURS[min(i, len(COLOURS) - 1)] for i, row in enumerate(rows)}
    middle = step[len(step) // 2 :][:NODES_ENLARGED]
    shapes = bar(step, 36, f"One step of {len(step)} nodes", colours)
    shapes += bar(middle, 112, f"{len(middle)} nodes from its middle", colours)
    y = 156
    for name, colour in colours.items():
        y += LINE
        shapes += [box(MARGIN, y - 11, 13, 13, colour), text(MARGIN + LINE, y, name)]
    size = f'width="{WIDTH}" height="{y + LINE}" viewBox="0 0 {WIDTH} {y + LINE}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([opening, box(0, 0, WIDTH, y + LINE, "#fff"), *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="from lathe profile -o")
    parser.add_argument("picture", type=Path, help="the SVG file to write")
    args = parser.parse_args()
    steps = sorted(steps_of(json.loads(args.trace.read_text())["traceEvents"]), key=duration)
    rows = summarise(steps)
    args.picture.write_text(draw(steps[len(steps) // 2], rows))
    print(json.dumps({"steps": len(steps), "rows": rows}))


if __name__ == "__main__":
    main()
