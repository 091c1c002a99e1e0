"""The file of a study, for `save`, `load` and checkpoints alike.

It is a NumPy `.npz` archive, with no pickles. Its member `header` is UTF-8 JSON: `format`, the
fields of `Setup`, and for each scenario its `values`, `fingerprint`, `reps`, output `names` and the
`labels` of their elements. The member `i/j` is output j of scenario i: its draws, or its
`CentralMoments`, stacked. Format 1 has no `labels`, and its draws are those of generator 1.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import shutil
import time
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from .moments import CentralMoments
from .outcome import ScenarioOutcome, Setup, library_versions
from .scenarios import label, plain

FORMAT = 2

_LEAST_SECONDS = 1.0  # Between the saves of a checkpoint.
_RUN_PER_SAVE = 20  # Seconds of running for each second of saving, once the file is large.

# Besides its own error, zipfile meets a damaged field as a bad seek or an unsupported feature.
_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError)


def write(path: Path, setup: Setup, outcomes: Sequence[ScenarioOutcome]) -> None:
    """Replace the file in one step: whatever goes wrong, it is the old study or the new one."""
    scenarios = [
        {
            "values": o.scenario,
            "fingerprint": o.fingerprint,
            "reps": o.reps,
            "names": [*o.outputs],
            "labels": o.labels,
        }
        for o in outcomes
    ]
    header = {"format": FORMAT, "setup": dataclasses.asdict(setup), "scenarios": scenarios}
    members: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for i, outcome in enumerate(outcomes):
        members |= {f"{i}/{j}": output for j, output in enumerate(outcome.outputs.values())}
    path = path.resolve()
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            _copy_permissions(path, partial)
            np.savez(file, allow_pickle=False, **members)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    # There may be no old file, and some file systems have no permissions.
    with contextlib.suppress(OSError):
        shutil.copymode(old, new)
        if hasattr(os, "chown"):
            os.chown(new, -1, old.stat().st_gid)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only writer of a file, or refuse at once. A killed process loses its lock."""
    import filelock

    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist. Create it first")
    # Nothing can be written in a read-only folder, but a finished checkpoint can be read there.
    if jax.process_index() > 0 or not os.access(path.parent, os.W_OK):
        yield
        return
    lock = filelock.FileLock(f"{path}.lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ValueError(
            f"{path} is in use by another run, and the two would overwrite each other's work. "
            "Wait for it to end, or give another path"
        ) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Windows removes it on release.
            os.unlink(lock.lock_file)
        lock.release()


def _remove_partials(path: Path) -> None:
    """Delete what `write` left beside a file when its process was killed."""
    path = path.resolve()
    for file in path.parent.glob("*.partial"):
        if re.fullmatch(rf"{re.escape(path.name)}\.\d+\.partial", file.name):
            file.unlink(missing_ok=True)


def read(path: Path) -> tuple[Setup, list[ScenarioOutcome]]:
    """Read a file, or say why it is not a study."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                # NumPy stops short of a member's checksum if damage has made its shape smaller.
                if member := zipfile.ZipFile(file).testzip():
                    raise ValueError(f"its member {member!r} fails its checksum")
                header = json.loads(archive["header"].tobytes())
                if header["format"] in (1, FORMAT):
                    return _contents(header, archive)
        except _DAMAGE as error:
            raise ValueError(f"{path} is not a saved study, or is damaged: {error}") from error
    raise ValueError(
        f"{path} has format {header['format']!r}, and this version of regx reads up to {FORMAT}; "
        "open it with the version that wrote it"
    )


def _contents(header: dict[str, Any], archive: Any) -> tuple[Setup, list[ScenarioOutcome]]:
    setup, outcomes = Setup(**{"generator": 1} | header["setup"]), []
    for i, entry in enumerate(header["scenarios"]):
        outputs = {name: archive[f"{i}/{j}"] for j, name in enumerate(entry["names"])}
        if not setup.keep:
            outputs = {name: CentralMoments(*fields) for name, fields in outputs.items()}
        scenario = {name: plain(name, value) for name, value in entry["values"].items()}
        fingerprint, reps, labels = entry["fingerprint"], entry["reps"], entry.get("labels", {})
        outcomes.append(ScenarioOutcome(scenario, fingerprint, reps, outputs, labels))
    return setup, outcomes


def require_same_trial(
    old: Setup,
    made: Sequence[ScenarioOutcome],
    new: Sequence[ScenarioOutcome],
    where: str,
    remedy: str,
) -> None:
    """Refuse to add replicates to those of another computation."""
    if [outcome.fingerprint for outcome in made] == [outcome.fingerprint for outcome in new]:
        return
    now = library_versions()
    changes = [f"{k} {v} to {now.get(k)}" for k, v in old.versions.items() if now.get(k) != v]
    libraries = f", or the change from {', '.join(changes)} has altered it" if changes else ""
    raise ValueError(
        f"{where} was made by another trial: its code or a value that it reads has changed"
        f"{libraries}. {remedy}"
    )


class Checkpoint:
    """A file that follows a running study. Under `jax.distributed`, process 0 writes it."""

    def __init__(self, path: Path, setup: Setup) -> None:
        self.path, self.setup = path, setup
        self._saved: list[int] | None = None
        self._due = 0.0
        self._warned = False

    def resume(self, outcomes: Sequence[ScenarioOutcome]) -> list[ScenarioOutcome]:
        """For each scenario, the further advanced of these outcomes and the file's."""
        if self.path.exists():
            saved = self._read(outcomes)
            self._saved = [outcome.reps for outcome in saved]
            pairs = zip(outcomes, saved, strict=True)
            outcomes = [max(pair, key=lambda outcome: outcome.reps) for pair in pairs]
        multihost_utils.assert_equal(
            np.array([outcome.reps for outcome in outcomes], float),
            f"checkpoint {self.path} must be on a file system that all processes share.",
        )
        if jax.process_index() == 0:
            _remove_partials(self.path)
        self._write(outcomes)  # A path that cannot be written fails now, before any work.
        return list(outcomes)

    def _read(self, outcomes: Sequence[ScenarioOutcome]) -> list[ScenarioOutcome]:
        where, remedy = f"checkpoint {self.path}", "Give another path, or delete it to start again"
        try:
            setup, saved = read(self.path)
        except ValueError as error:
            raise ValueError(f"checkpoint {error}. {remedy}") from error
        setup.require_present_generator(where, remedy)
        for option in dataclasses.fields(Setup):
            old, new = getattr(setup, option.name), getattr(self.setup, option.name)
            if option.compare and old != new:
                raise ValueError(f"{where} has {option.name}={old!r}, not {new!r}. {remedy}")
        if [label(o.scenario) for o in saved] != [label(o.scenario) for o in outcomes]:
            raise ValueError(f"{where} was made with another grid. {remedy}")
        require_same_trial(setup, saved, outcomes, where, remedy)
        return saved

    def _write(self, outcomes: Sequence[ScenarioOutcome]) -> None:
        reps, start = [outcome.reps for outcome in outcomes], time.monotonic()
        try:
            if reps != self._saved and jax.process_index() == 0:
                write(self.path, self.setup, outcomes)
                self._saved = reps
        finally:
            now = time.monotonic()
            self._due = now + max(_LEAST_SECONDS, _RUN_PER_SAVE * (now - start))

    def save(self, outcomes: Sequence[ScenarioOutcome], *, if_due: bool = False) -> None:
        """Write the file. If that fails, warn and go on: stopping would lose more than it saved."""
        if if_due and time.monotonic() < self._due:
            return
        try:
            self._write(outcomes)
        except OSError as error:
            if not (self._warned and if_due):
                self._warned = True
                warnings.warn(
                    f"checkpoint {self.path} could not be saved ({error}). The file keeps its "
                    "earlier state, and the study in memory is complete so far",
                    RuntimeWarning,
                    stacklevel=2,
                )


@contextlib.contextmanager
def open_checkpoint(path: str | os.PathLike[str], setup: Setup) -> Iterator[Checkpoint]:
    """A checkpoint that no other run can use during this block."""
    with locked(Path(path)):
        yield Checkpoint(Path(path), setup)
    multihost_utils.sync_global_devices("checkpoint")  # The others then find the last save.
