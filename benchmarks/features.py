"""Every job through every interface, small and large, beside statsmodels on float64 arrays."""

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import polars as pl
import torch

from regx._backend import backend_of

from .cards import card
from .data import agree, problem, size
from .harness import Row, best_time, measure
from .jobs import JOBS, Data, data_for


class Interface(NamedTuple):
    convert: Callable
    compile: Callable = lambda function: function
    rtol: float = 1e-6


def _single(array):
    return array.astype(np.float32) if array.dtype == float else array


def _framed(library, array):
    return library.DataFrame(array) if array.ndim == 2 else library.Series(array)


def interfaces():
    """JAX runs on its default device, which is a GPU if it has one."""
    found = {
        "NumPy": Interface(np.asarray),
        "NumPy, float32": Interface(_single, rtol=2e-2),
        "NumPy, Fortran order": Interface(np.asfortranarray),
        "pandas": Interface(functools.partial(_framed, pd)),
        "polars": Interface(functools.partial(_framed, pl)),
        "eager JAX": Interface(jax.numpy.asarray),
        "jitted JAX": Interface(jax.numpy.asarray, jax.jit),
        "PyTorch": Interface(torch.from_numpy),
    }
    if card("torch"):
        found["PyTorch, GPU"] = Interface(functools.partial(torch.asarray, device="cuda"))
    if card("cupy"):
        found["CuPy"] = Interface(importlib.import_module("cupy").asarray)
    return found


def on_host(function, data):
    """Reading the result also waits for it."""
    result = function(data)
    return backend_of(result).to_numpy(result)


def matrix(n, k):
    X, y = problem(n, k)
    ours, theirs = data_for(X, y)
    for work, job in JOBS.items():
        peer = functools.partial(job.theirs, theirs)
        seconds, expected = best_time(peer, 0.2, 2), peer()
        for name, interface in interfaces().items():
            data = Data(*map(interface.convert, ours))
            call = functools.partial(on_host, interface.compile(job.ours), data)
            cost, same = measure(call, 0.2, design=X), agree(call(), expected, interface.rtol)
            yield Row(f"{work}, {size(n, k)}, {name}", cost, "statsmodels", seconds, 1, "s", same)


def run(quick=False):
    with jax.enable_x64(True):
        yield from matrix(333, 6)
        yield from matrix(27_000 if quick else 270_000, 17)
