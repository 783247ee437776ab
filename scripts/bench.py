#!/usr/bin/env python3
"""Measures hopmeter beside its peers, and rewrites results/speed.json and the figures in the docs.

It builds hopmeter and the peers in benches/peers, and installs k6 and two mock models. It needs Linux, two idle
cores, micromamba, curl, wrk and nginx. All load goes to loopback.
"""

import argparse
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path

from speed import models, publish, rows, wide
from speed.process import ROOT
from speed.rows import K6, PEERS, Figure

ROWS = rows.ROWS | models.ROWS


def install() -> None:
    for target in (["build", "--release"], ["bench", "--no-run", "--bench", "parts"]):
        subprocess.run(["cargo", *target, "--quiet"], cwd=ROOT, check=True)
    for peer in ("chain5", "rust-sdk"):
        command = ["cargo", "build", "--release", "--quiet", "--target-dir", str(PEERS.parent)]
        subprocess.run(command, cwd=ROOT / "benches/peers" / peer, check=True)
    for crate in ("vidaimock@0.3.1", "llmsim@0.6.0"):
        subprocess.run(["cargo", "install", "--quiet", "--root", str(models.RIVALS.parent), crate], check=True)
    if not K6.exists():
        command = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "k6", "--prefix"]
        subprocess.run([*command, str(K6.parents[1])], check=True)


def middle(rounds: tuple[Figure, ...]) -> publish.Row:
    """The round with the median ratio, and the range of them all."""
    ranked = sorted(rounds, key=lambda figure: figure.ratio)
    return asdict(ranked[(len(ranked) - 1) // 2]) | {"lowest": ranked[0].ratio, "highest": ranked[-1].ratio}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*map(str, ROWS), "growth", "routes"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="rows by number, or the other tables")
    parser.add_argument("--rounds", type=int, default=3, help="of each row")
    parser.add_argument("--no-build", action="store_true")
    args = parser.parse_args()
    if not args.no_build:
        install()
    with tempfile.TemporaryDirectory() as scratch:
        folder = wide.Folder(Path(scratch))
        for part in args.only:
            if part == "growth":
                growth = [asdict(job) for job in wide.growth(folder)]
                print(publish.growth(growth), flush=True)
                publish.save(growth=growth)
            elif part == "routes":
                routes = wide.routes(folder)
                print(publish.routes(routes), flush=True)
                publish.save(routes=routes)
            else:
                rounds = [ROWS[int(part)]() for _ in range(args.rounds)]
                figures = [middle(same) for same in zip(*rounds, strict=True)]
                print(*publish.figures(figures).splitlines()[2:], sep="\n", flush=True)
                publish.save(figures=figures)


if __name__ == "__main__":
    main()
