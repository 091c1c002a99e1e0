"""The same rows in each frame library, and R's results for them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest


def nullable(columns):
    with np.errstate(invalid="ignore"):  # Some versions of pandas try inf as an integer.
        return pd.DataFrame(columns).convert_dtypes()


LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas-objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas-nullable": nullable,
    "pandas-arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: pl.DataFrame(columns, strict=False),
    "polars-lazy": lambda columns: pl.LazyFrame(columns, strict=False),
    "arrow": pa.table,
    "arrow-batch": pa.record_batch,
    "dict": dict,
}


@pytest.fixture(params=LIBRARIES)
def frame(request):
    """Each way of making a frame from a dict of lists, in turn."""
    return LIBRARIES[request.param]


@pytest.fixture(scope="session")
def reference():
    """What formula/reference.R wrote."""
    return json.loads(Path(__file__).with_name("formula").joinpath("reference.json").read_text())


@pytest.fixture
def data(reference):
    """36 complete rows: numbers x, z, k and y, text a and b, and a boolean flag."""
    return pd.DataFrame(reference["data"])
