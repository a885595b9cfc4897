"""Figures as a table, against their targets, and as a chart."""

import json
import math
from collections.abc import Iterator
from html import escape

from tabulate import tabulate
from trial import Figures
from workload import FOLDER, Workload

INGEST = "ingest, rows/CPU-s"
COLOURS = {"gamay": "#8e1f4f", "pinot": "#e0912f", "clickhouse": "#7d8793"}
Results = dict[str, Figures]


def recorded_pinot(workload: Workload, clickhouse: Figures) -> Figures | None:
    """Pinot has no package to install. Its recorded run is scaled by how ClickHouse does here against there."""
    path = FOLDER / workload.name / "pinot.json"
    recorded = json.loads(path.read_text()) if path.exists() else {}
    if recorded.get("rows") != workload.rows:
        return None

    def scale(name: str) -> float:
        unit = name.partition(", ")[2]
        alike = INGEST if name == INGEST else f"geometric mean, {unit}"
        is_scaled = alike in recorded["clickhouse"] and not name.startswith("freshness")
        return float(clickhouse[alike] / recorded["clickhouse"][alike]) if is_scaled else 1.0

    return {name: figure * scale(name) for name, figure in recorded["pinot"].items()}


def limits(workload: Workload, results: Results) -> Iterator[tuple[str, float]]:
    """Gamay must reach these for ingest, and stay below them for the rest."""
    gamay, pinot, clickhouse = results["gamay"], results.get("pinot"), results.get("clickhouse")
    yield from {"restart to right count, s": 2, "key map, bytes/key": 20}.items()
    yield "mixed queries under ingest, p99 ms", 3 * gamay["mixed queries when idle, p99 ms"]
    if clickhouse:
        yield from (
            (INGEST, 4 * clickhouse[INGEST]),
            ("geometric mean, CPU ms", clickhouse["geometric mean, CPU ms"] / 90),
        )
        yield from ((name, clickhouse[name]) for name in ("peak heap in ingest, MB", "heap after restart, MB"))
    for peer in filter(None, (pinot, clickhouse)):
        names = (f"{query}, {unit}" for query in workload.queries for unit in ("CPU ms", "median ms"))
        yield from ((name, peer[name] / 2) for name in names)
    if pinot:
        yield INGEST, 15 * pinot[INGEST]
        factors = {"geometric mean, CPU ms": 5, "geometric mean, median ms": 5, "point, CPU ms": 10}
        factors |= {"freshness, median ms": 2, "freshness, p99 ms": 2, "disk with deep store, MB": 3}
        yield from ((name, pinot[name] / factor) for name, factor in factors.items())


def shown(figure: float | None) -> str:
    return "" if figure is None else f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def table(workload: Workload, results: Results) -> str:
    targets: Figures = {}
    for name, limit in limits(workload, results):
        targets[name] = (max if name == INGEST else min)(limit, targets.get(name, limit))

    def verdict(name: str) -> str:
        if name not in targets:
            return ""
        figure, target = results["gamay"][name], targets[name]
        return f"{shown(target)}, {'met' if (figure >= target if name == INGEST else figure <= target) else 'MISSED'}"

    rows = [
        [name, *(shown(figures.get(name)) for figures in results.values()), verdict(name)] for name in results["gamay"]
    ]
    return str(tabulate(rows, ["", *results, "target"], "github", disable_numparse=True))


def chart(workload: Workload, results: Results) -> str:
    """An SVG of CPU per million rows ingested and per query, on one logarithmic axis."""
    costs = {"ingest of 1M rows": {engine: 1e9 / figures[INGEST] for engine, figures in results.items()}}
    costs |= {query: {e: figures[f"{query}, CPU ms"] for e, figures in results.items()} for query in workload.queries}
    every = [cost for row in costs.values() for cost in row.values()]
    low, high = math.floor(math.log10(min(every))), math.ceil(math.log10(max(every)))
    left, width, top, step = 150, 640, 70, 26
    bottom = top + step * len(costs)

    def x(cost: float) -> float:
        return round(left + width * (math.log10(cost) - low) / (high - low), 1)

    def text(at_x: float, at_y: float, words: str, anchor: str, colour: str = "#333") -> str:
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'

    parts = [text(left, 24, f"CPU time on {workload.name}, in milliseconds (less is better)", "start")]
    parts += [text(left + 110 * at, 46, f"● {engine}", "start", COLOURS[engine]) for at, engine in enumerate(results)]
    for tick in (10.0**power for power in range(low, high + 1)):
        parts += [
            f'<path d="M{x(tick)} {top - 12}V{bottom}" stroke="#ddd"/>',
            text(x(tick), bottom + 18, shown(tick), "middle"),
        ]
    for at, (name, row) in enumerate(costs.items()):
        y = top + step * at + 4
        parts += [text(left - 14, y + 4, name, "end")]
        parts += [f'<path d="M{x(min(row.values()))} {y}H{x(max(row.values()))}" stroke="#bbb"/>']
        parts += [f'<circle cx="{x(cost)}" cy="{y}" r="6" fill="{COLOURS[engine]}"/>' for engine, cost in row.items()]
    size = f'width="{left + width + 40}" height="{bottom + 32}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
