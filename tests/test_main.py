import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest

from regx import mc
from regx.__main__ import main


def test_verify_prints_the_device_the_table_and_the_rate(capsys, tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    picture = tmp_path / "verify.svg"
    assert main(["verify", "--reps", "2e4", "--seed", "3", "--plot", str(picture)]) == 0
    pyplot.close("all")
    text = capsys.readouterr().out
    assert text.startswith("20,000 regressions: n = 100, k = 4, normal errors, seed 3")
    for part in "E(MSE)", "All 57 checks passed", "Device: ", "replicates per second":
        assert part in text
    assert "<svg" in picture.read_text()


def test_a_failed_check_exits_with_1(capsys, monkeypatch):
    report, calls = mc.verify(reps=1000), []
    failed = dataclasses.replace(report, checks=(report.checks[0]._replace(p_value=0.0),))
    monkeypatch.setattr(mc, "verify", lambda *args, **kw: calls.append((args, kw)) or failed)
    assert main(["verify", "-n", "9", "--k", "2", "--reps", "20000", "--errors", "skewed"]) == 1
    assert calls == [((9, 2), {"reps": 20_000, "seed": 0, "errors": "skewed"})]
    assert "FAILED" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["verify", "--reps", "many"], "--reps"),
        (["verify", "--reps", "1e-1"], "--reps"),
        (["verify", "--reps", "0"], "reps must be"),
        (["verify", "--seed", "-1"], "seed must be"),
        (["verify", "--n", "5"], "n must be at least k + 2"),
        (["verify", "--n", "1e13"], "Lower n or k"),
        (["verify", "--errors", "cauchy"], "heavy-tailed"),
        (["verify", "--plot", "verify.doc"], "picture format"),
        (["verify", "--plot", "no/such/folder/verify.png"], "folder that exists"),
    ],
)
def test_a_bad_option_exits_with_2_and_one_line(capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    out, err = capsys.readouterr()
    assert (stop.value.code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_python_dash_m_lists_every_kind_of_errors():
    from regx.mc.verification.replicates import NAMED

    text = subprocess.check_output([sys.executable, "-m", "regx", "verify", "--help"], text=True)
    assert all(name in "".join(text.split()) for name in NAMED)


def test_info_names_each_library_and_its_pass(capsys, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert text.isascii()
    assert re.search(rf"numpy +{np.__version__}\n.*numpy +cpu +Numba", text, re.DOTALL)
    assert re.search(r"\ncupy +not installed\n\n", text)
