"""Draws time against exponent from the output of `pylucas bench --json`, beside the peers. Needs Matplotlib.

python -m benchmarks.chart benchmarks/h100.jsonl docs/speed.svg
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot, ticker

SMALLEST = 10_000_000


def main(measurements: Path, chart: Path) -> None:
    ours = [json.loads(line) for line in measurements.read_text().splitlines()]
    curves = defaultdict(list)
    with Path(__file__).with_name("peers.csv").open() as peers:
        for row in [*csv.DictReader(peers), *ours]:
            if int(row["exponent"]) >= SMALLEST:
                curves[row.get("program", "pylucas")].append(
                    (int(row["exponent"]) / 1e6, float(row["us_per_iteration"]))
                )

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "pylucas"}
    figure, axes = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    for program, points in curves.items():
        axes.loglog(*zip(*sorted(points), strict=True), marker="o", markersize=4, label=program)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())
    axes.set(title=ours[0]["device"], xlabel="Exponent, millions", ylabel="Microseconds an iteration")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(chart, metadata={"Date": None} if chart.suffix == ".svg" else None)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
