"""Saving a study as it runs, and taking it up again."""

from __future__ import annotations

import dataclasses
import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from . import storage
from .outcome import Outcome, Setup, library_versions
from .scenarios import label

_LEAST_SECONDS = 1.0  # Between saves.
_RUN_PER_SAVE = 20  # Seconds of running for each second of saving, once the file is large.


def require_same_trial(
    old: Setup, made: Sequence[Outcome], fingerprints: Sequence[str], where: str, remedy: str
) -> None:
    """Refuse to add replicates to those of another computation."""
    if [outcome.fingerprint for outcome in made] == list(fingerprints):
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

    def __init__(self, path: str | os.PathLike[str], setup: Setup) -> None:
        self.path, self.setup = Path(path), setup
        self._saved: list[int] | None = None
        self._due = 0.0
        self._warned = False

    def resume(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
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
            storage.remove_partials(self.path)
        self._write(outcomes)  # A path that cannot be written fails now, before any work.
        return list(outcomes)

    def _read(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        where, remedy = f"checkpoint {self.path}", "Give another path, or delete it to start again"
        try:
            setup, saved = storage.read(self.path)
        except ValueError as error:
            raise ValueError(f"checkpoint {error}. {remedy}") from error
        for option in dataclasses.fields(Setup):
            old, new = getattr(setup, option.name), getattr(self.setup, option.name)
            if option.compare and old != new:
                raise ValueError(f"{where} has {option.name}={old!r}, not {new!r}. {remedy}")
        if [label(o.scenario) for o in saved] != [label(o.scenario) for o in outcomes]:
            raise ValueError(f"{where} was made with another grid. {remedy}")
        require_same_trial(setup, saved, [o.fingerprint for o in outcomes], where, remedy)
        return saved

    def _write(self, outcomes: Sequence[Outcome]) -> None:
        reps, start = [outcome.reps for outcome in outcomes], time.monotonic()
        try:
            if reps != self._saved and jax.process_index() == 0:
                storage.write(self.path, self.setup, outcomes)
                self._saved = reps
        finally:
            now = time.monotonic()
            self._due = now + max(_LEAST_SECONDS, _RUN_PER_SAVE * (now - start))

    def share(self) -> None:
        """Wait for process 0, so that the others find its last save when they go on."""
        multihost_utils.sync_global_devices("checkpoint")

    def save(self, outcomes: Sequence[Outcome], *, if_due: bool = False) -> None:
        """Write the file. If that fails, warn and go on: stopping would lose more than it saved."""
        if if_due and time.monotonic() < self._due:
            return
        try:
            self._write(outcomes)
        except OSError as error:
            if not (self._warned and if_due):
                self._warned = True
                warnings.warn(
                    f"checkpoint {self.path} could not be brought up to date ({error}). It still "
                    "holds its earlier state, and the study in memory is unharmed",
                    RuntimeWarning,
                    stacklevel=2,
                )
