"""The command line: `regx verify` and `regx info`, also as `python -m regx`."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from . import __version__
from ._report.drawing import pyplot
from ._report.table import Table, Tables

_LIBRARIES = ("numpy", "scipy", "numba", "jax", "jaxlib", "torch", "cupy", "triton")
_INTERRUPTED = 130  # What a shell reports after Ctrl-C.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, without the usage that argparse would put before it."""
        self.exit(2, f"{self.prog}: error: {' '.join(message.split())}\n")


def integer(text: str) -> int:
    """Read 1000000, 1_000_000 or 1e6."""
    return int(float(text)) if "e" in text.lower() and float(text).is_integer() else int(text)


def _parser() -> _Parser:
    parser = _Parser(prog="regx", description="Multiple linear regression and Monte Carlo.")
    summary = "check the theory of least squares against simulated regressions"
    commands = parser.add_subparsers(dest="command", required=True)
    listing = "list the libraries and devices, and the pass over the rows that each would use"
    commands.add_parser("info", help=listing, description=f"{listing.capitalize()}.")
    verify = commands.add_parser(
        "verify",
        help=summary,
        description=f"{summary.capitalize()}.",
        epilog="Exit status: 0 if all checks pass, 1 if one fails, 2 for a bad option.",
    )
    for flags, default, meaning in [
        (["-n", "--n"], 100, "rows"),
        (["-k", "--k"], 4, "predictors, besides the intercept"),
        (["--reps"], 1_000_000, "simulated regressions"),
        (["--seed"], 0, "seed of the design and of the errors"),
    ]:
        verify.add_argument(*flags, type=integer, default=default, help=f"{meaning} ({default})")
    verify.add_argument(
        "--errors",
        default="normal",
        help="normal (the default), heavy-tailed, skewed, heteroskedastic or autocorrelated",
    )
    verify.add_argument("--plot", metavar="FILE", type=Path, help="draw F, t and MSE to this file")
    return parser


def _require_drawable(path: Path) -> None:
    """Refuse now a picture that could not be saved after the run."""
    formats = pyplot().FigureCanvasBase.get_supported_filetypes()
    if path.suffix.lower().removeprefix(".") not in formats:
        raise ValueError(f"--plot must end in a picture format such as .png or .pdf; got {path}")
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"--plot must name a file in a folder that exists; got {path}")


def _info() -> Tables:
    from ._backend.survey import routes

    # JAX would otherwise take three quarters of each GPU's memory, only to name it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # CuPy's package is named after its version of CUDA, as cupy-cuda12x.
    packages = reversed(list(importlib.metadata.distributions()))  # The first on the path wins.
    found = {re.sub("^cupy-.*", "cupy", (p.name or "").lower()): p.version for p in packages}
    versions = [(name, found.get(name, "not installed")) for name in _LIBRARIES]
    title = f"regx {__version__}, Python {platform.python_version()}, {platform.platform()}"
    passes = Table(
        ("library", "device", "pass", "why"),
        list(routes()),
        "The pass over the rows",
        ["JAX uses the portable pass under vmap, on sharded arrays, and under jit on a CPU."],
        labels=4,
    )
    return Tables((Table(("library", "version"), versions, title, labels=2), passes))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    if options.command == "info":
        print(_info())
        return 0
    try:
        from . import mc

        if options.plot:
            _require_drawable(options.plot)
        report = mc.verify(
            options.n, options.k, reps=options.reps, seed=options.seed, errors=options.errors
        )
        print(report)
        if options.plot:
            report.plot(options.plot)
    except (ValueError, MemoryError, ImportError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
