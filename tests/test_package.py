"""The shape of the package: its layers, what importing it loads, and its documentation."""

import ast
import json
import pickle
import re
import subprocess
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import regx

ROOT = Path(__file__).parents[1]
LAYERS = [
    "_stored",
    "_backend",
    "_distributions",
    "_solve",
    "_inference",
    "_inputs",
    "_formula",
    "_sources",
    "_report",
    "_model",
    "_select",
    "_legacy",
    "_table",
    "sklearn",
    "mc",
    "plot",
    "__main__",
]


@pytest.fixture(scope="module")
def imports():
    """Each module's layer and the full name of something that it imports."""
    found = []
    for path in (ROOT / "regx").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        if parts[1] == "__init__":
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found += [(parts[1], alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                found += [(parts[1], f"{base}.{alias.name}") for alias in node.names]
    return found


def test_each_layer_imports_only_from_those_before_it(imports):
    upward = {
        (layer, name)
        for layer, name in imports
        if name.startswith("regx.") and name.split(".")[1] not in LAYERS[: LAYERS.index(layer) + 1]
    }
    assert upward <= {("__main__", "regx.__version__")}


def test_only_the_backend_and_the_engine_name_a_device_library(imports):
    layers = {layer for layer, name in imports if name.split(".")[0] in ("jax", "torch", "cupy")}
    assert layers <= {"_backend", "mc"}


def test_importing_loads_nothing_heavy():
    code = "import sys; from regx import *; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    )
    heavy = {"jax", "scipy", "pandas", "formulaic", "matplotlib", "torch", "dask"}
    assert not heavy & set(loaded.stdout.split())


def test_a_pickle_opens_in_a_process_that_has_not_imported_regx():
    X, y = [[0, 1], [1, 0], [2, 2], [3, 1], [4, 5]], [0.0, 2, 1, 3, 4]
    results = regx.Accumulator().update(X, y), regx.stepwise(X, y), regx.ols(X, y, cov="HC1")
    code = "import pickle, sys; print(*(type(r).__name__ for r in pickle.load(sys.stdin.buffer)))"
    opened = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(results), capture_output=True, check=True
    )
    assert opened.stdout.split() == [b"Accumulator", b"Selection", b"Fit"]


def test_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert regx.__version__ == project["version"]


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    names = [*regx.__all__, *(f"mc.{name}" for name in regx.mc.__all__)]
    assert [name for name in names if f"::: regx.{name}\n" not in reference] == []


def examples(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    cells = ["".join(c["source"]) for c in json.loads(text)["cells"] if c["cell_type"] == "code"]
    return [cell for cell in cells if not cell.startswith(("%", "!"))]


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("docs/*.ipynb")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch, unoptimised):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    variables = {"__name__": "example"}
    for number, code in enumerate(examples(page), 1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), variables)


def test_a_numpy_fit_enters_jit_in_a_new_process():
    code = """import regx, jax
fit = regx.ols([0, 1, 2, 3], [0.0, 2, 1, 3])
assert abs(jax.jit(lambda fit: fit.coef[1])(fit) - 0.8) < 1e-6
"""
    subprocess.run([sys.executable, "-c", code], check=True)
