"""The file of a study, for `save`, `load` and checkpoints alike.

Format 1 is a NumPy `.npz` archive, with no pickles. Its member `header` is UTF-8 JSON: `format`,
the fields of `Setup`, and for each scenario its `values`, `fingerprint`, `reps` and output `names`.
The member `i/j` is output j of scenario i: its draws, or the fields of its `Moments`, stacked.
"""

from __future__ import annotations

import dataclasses
import glob
import json
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .moments import Moments
from .outcome import Outcome, Setup
from .scenarios import plain

FORMAT = 1

# Besides its own error, zipfile meets a damaged field as a bad seek or an unsupported feature.
_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError)


def write(path: Path, setup: Setup, outcomes: Sequence[Outcome]) -> None:
    """Replace the file in one step: whatever goes wrong, it is the old study or the new one."""
    scenarios = [
        {"values": o.scenario, "fingerprint": o.fingerprint, "reps": o.reps, "names": [*o.outputs]}
        for o in outcomes
    ]
    header = {"format": FORMAT, "setup": dataclasses.asdict(setup), "scenarios": scenarios}
    members: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for i, outcome in enumerate(outcomes):
        members |= {f"{i}/{j}": output for j, output in enumerate(outcome.outputs.values())}
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist. Create it first")
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **members)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Delete what `write` left beside a file when its process was killed."""
    path = path.resolve()
    for partial in path.parent.glob(f"{glob.escape(path.name)}.[0-9]*.partial"):
        if partial.with_suffix("").stem == path.name and partial.suffixes[-2][1:].isdigit():
            partial.unlink(missing_ok=True)


def read(path: Path) -> tuple[Setup, list[Outcome]]:
    """Read a file, or say why it is not a study."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                # NumPy stops short of a member's checksum if damage has made its shape smaller.
                if member := zipfile.ZipFile(file).testzip():
                    raise ValueError(f"its member {member!r} fails its checksum")
                header = json.loads(archive["header"].tobytes())
                if header["format"] == FORMAT:
                    return _contents(header, archive)
        except _DAMAGE as error:
            raise ValueError(f"{path} is not a saved study, or is damaged: {error}") from error
    raise ValueError(
        f"{path} has format {header['format']!r}, and this version of regx reads format {FORMAT}; "
        "open it with the version that wrote it"
    )


def _contents(header: dict[str, Any], archive: Any) -> tuple[Setup, list[Outcome]]:
    setup, outcomes = Setup(**header["setup"]), []
    for i, entry in enumerate(header["scenarios"]):
        outputs = {name: archive[f"{i}/{j}"] for j, name in enumerate(entry["names"])}
        if not setup.keep:
            outputs = {name: Moments(*fields) for name, fields in outputs.items()}
        scenario = {name: plain(name, value) for name, value in entry["values"].items()}
        outcomes.append(Outcome(scenario, entry["fingerprint"], entry["reps"], outputs))
    return setup, outcomes
