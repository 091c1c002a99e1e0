"""Run the benchmarks: `python -m benchmarks [--quick] [--output FILE] [NAME ...]`."""

import argparse
import importlib
import os
import platform
from importlib.metadata import version
from pathlib import Path

from .harness import Cost

os.environ["REGX_NO_CACHE"] = "1"  # A first call must include its compilation.

SUITES = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(" in path.read_text()
)
COLUMNS = [
    "work",
    "regx",
    "peer",
    "peer's",
    "ratio",
    "target",
    "agree",
    "first call",
    "memory",
    "of limit",
    "note",
]
HEADER = f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|"


def amount(value, unit):
    if unit != "s":
        return f"{value:.3g} {unit}"
    scale, name = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {name}"


def details(cost):
    if not isinstance(cost, Cost):
        return "", "", ""
    share = "" if cost.limit is None else f"{cost.limit / cost.seconds:.0%}"
    return amount(cost.first, "s"), f"{cost.memory / 1e6:,.1f} MB", share


def line(row):
    target = (
        "" if row.target is None else f"{row.target:.3g}×{' MISSED' * (row.ratio < row.target)}"
    )
    agree = {None: "", True: "yes", False: "NO"}[None if row.agrees is None else bool(row.agrees)]
    ratio = f"{row.ratio:,.0f}×" if row.ratio >= 100 else f"{row.ratio:.2f}×"
    cells = (amount(row.figure, row.unit), row.peer, amount(row.theirs, row.unit), ratio)
    return "| " + " | ".join((row.work, *cells, target, agree, *details(row.ours), row.note)) + " |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--quick", action="store_true", help="use smaller sizes")
    parser.add_argument("--output", type=Path, default=os.devnull, help="also write to this file")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SUITES):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    disagreements = 0
    with open(options.output, "w", encoding="utf-8") as output:

        def say(text):
            print(text, flush=True)
            print(text, file=output, flush=True)

        libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "jax"))
        say(f"{platform.machine()}, {os.cpu_count()} cores, {libraries}")
        for name in options.names or SUITES:
            say(f"\n## {name}\n\n{HEADER}")
            for row in importlib.import_module(f"benchmarks.{name}").run(quick=options.quick):
                say(line(row))
                disagreements += row.agrees is not None and not row.agrees
    return 1 if disagreements else 0


if __name__ == "__main__":
    raise SystemExit(main())
