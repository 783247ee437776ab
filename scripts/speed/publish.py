"""Keeps figures in results/speed.json, and shows them in docs/speed.md and the README."""

import json
import os
import platform
import re
from pathlib import Path
from typing import Any

from .process import ROOT

RESULTS = ROOT / "results/speed.json"

Row = dict[str, Any]


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def figures(found: list[Row]) -> str:
    def cells(figure: Row) -> list[str]:
        ours, theirs = (f"{figure[side]:,.0f} {figure['unit']}" for side in ("ours", "theirs"))
        goal = f"{figure['target']:g}×, {'met' if figure['ratio'] >= figure['target'] else '**missed**'}"
        ratio = f"{figure['ratio']:.2f}× ({figure['lowest']:.2f} to {figure['highest']:.2f})"
        return [figure["path"], ours, f"{figure['peer']}: {theirs}", ratio, goal]

    return table(["Path", "hopmeter", "Against", "Times better", "Target"], [cells(figure) for figure in found])


def growth(found: list[Row]) -> str:
    def cells(job: Row) -> list[str]:
        (usual_s, large_s), (usual_bytes, large_bytes) = job["cpu_s"], job["peak_bytes"]
        times = [f"{large_s / usual_s:.1f}×", f"{large_bytes / usual_bytes:.1f}×"]
        return [job["job"], f"{large_s:.2f} s", times[0], f"{large_bytes / 1e6:,.0f} MB", times[1]]

    return table(["Job", "CPU", "Over a tenth of it", "Memory", "Over a tenth of it"], [cells(job) for job in found])


def routes(found: dict[str, dict[str, float]]) -> str:
    rows = [[binding, *(f"{rate:,.0f}" for rate in rates.values())] for binding, rates in found.items()]
    return table(["Requests for each CPU-second", *next(iter(found.values()))], rows)


def headline(found: list[Row]) -> str:
    def first(row: int) -> Row:
        return next(figure for figure in found if figure["row"] == row)

    return (
        f"For each CPU-second, `sim` makes {first(1)['ours'] / 1e6:.1f} million hops, `load` sends "
        f"{first(5)['ratio']:.1f} times the requests that k6 does, and `serve`\n"
        f"answers {first(7)['ratio']:.1f} times those of the official Rust SDK."
    )


def rewrite(page: Path, name: str, text: str) -> None:
    block = f"<!-- {name} -->\n{text}\n<!-- /{name} -->"
    page.write_text(re.sub(f"<!-- {name} -->.*<!-- /{name} -->", lambda _: block, page.read_text(), flags=re.DOTALL))


def save(**measured: Any) -> None:
    """Replaces what was measured again, and keeps the rest."""
    results = json.loads(RESULTS.read_text())
    again = {figure["row"] for figure in measured.get("figures", [])}
    kept = [figure for figure in results["figures"] if figure["row"] not in again]
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    results |= measured | {
        "machine": f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, {platform.system()}",
        "figures": sorted(kept + measured.get("figures", []), key=lambda figure: figure["row"]),
    }
    RESULTS.write_text(json.dumps(results, indent=2) + "\n")
    page = ROOT / "docs/speed.md"
    rewrite(page, "figures", f"Measured on {results['machine']}.\n\n{figures(results['figures'])}")
    rewrite(page, "growth", growth(results["growth"]))
    rewrite(page, "routes", routes(results["routes"]))
    rewrite(ROOT / "README.md", "speed", headline(results["figures"]))
