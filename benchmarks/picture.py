"""Draw regx beside its peers: `python -m benchmarks.picture RESULTS.md PICTURE.png`.

The results are what `python -m benchmarks --output RESULTS.md` wrote. Each job is drawn beside the
fastest peer that was timed on it.
"""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

JOBS = {
    "one fit, 200 × 4": "200 × 4",
    "one fit with an aliased column, 200 × 5": "200 × 5, one column aliased",
    "one fit, 10,000 × 20": "10,000 × 20",
    "one fit, 1,000,000 × 50": "1,000,000 × 50",
    "one fit, 100,000 × 500": "100,000 × 500",
    "100,000 designs of 100 × 4": "100,000 designs of 100 × 4, NumPy",
    "20,000 groups, shuffled": "20,000 groups of .*, shuffled",
    "moving windows, 1,000,000 × 5": "windows of 252 over 1,000,000 × 5",
    "a scan of 100,000 columns": "a scan of 100,000 .* float64, C order",
    "unit and period effects, 1,000,000 rows": "effects of unit and period, 1,000,000 rows",
    "two-way clusters, 1,000,000 rows": "two-way clusters, 1,000,000 rows.*",
    "the forward path, 10,000 × 100": "whole forward path.*",
    "a million simulated fits, X redrawn": "1e6 replicates, X redrawn",
}
"""The label of each bar, and a pattern for its rows of the results."""


def slowest_ratio(lines, pattern):
    """The least ratio among the rows whose work matches, and the peer in that row."""
    rows = ([cell.strip() for cell in line.split("|")[1:]] for line in lines if line[:2] == "| ")
    found = (row for row in rows if re.fullmatch(pattern, row[0]))
    return min((float(row[4].rstrip("×").replace(",", "")), row[2]) for row in found)


def draw(results, picture):
    lines = Path(results).read_text(encoding="utf-8").splitlines()
    ratios, peers = zip(*(slowest_ratio(lines, pattern) for pattern in JOBS.values()), strict=True)
    figure, ax = plt.subplots(figsize=(8.5, 0.34 * len(JOBS) + 1), layout="constrained")
    colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
    ax.barh(list(JOBS), [ratio - 1 for ratio in ratios], left=1, color=colours, height=0.65)
    for place, (ratio, peer) in enumerate(zip(ratios, peers, strict=True)):
        ax.text(1.06 * max(ratio, 1), place, f"{ratio:.2g}× {peer}", va="center", fontsize="small")
    ticks = [0.25, 0.5, 1, 2, 5, 10, 20]
    ax.set(xscale="log", xlim=(0.2, 6 * max(ratios)), ylim=(len(JOBS) - 0.4, -0.6))
    ax.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    ax.set_xlabel("The fastest peer's time, divided by regx's (two CPU cores)")
    ax.minorticks_off()
    ax.axvline(1, color="0.3", linewidth=1)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    draw(*sys.argv[1:])
