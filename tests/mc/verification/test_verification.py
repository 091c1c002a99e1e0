import functools
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import regx
from regx import mc
from regx._distributions import portable
from regx._inference import coefficients, hypotheses
from regx.mc.engine import blocks, tracing
from regx.mc.verification import checks, replicates, theory

REPS = 100_000


@pytest.fixture(scope="module")
def report():
    return mc.verify(reps=REPS)


def failed(report, *starts):
    return [name for name in report.failures if name.startswith(starts)]


def test_a_correct_model_passes_every_row(report):
    table = report.to_frame()
    assert report.passed
    assert list(table) == ["check", "expected", "estimate", "mcse", "p_value", "passed"]
    assert table["check"].is_unique
    assert np.all(np.abs(table["estimate"] - table["expected"]) < 5.5 * table["mcse"])
    assert all(name in report._repr_html_() for name in table["check"])
    assert all(name in str(report) for name in table["check"] if name.isascii())


def test_text_for_a_terminal_is_ascii(report):
    assert str(report).isascii()
    for row in "(n-p)MSE/sigma^2 ~ chi^2(95)", "E(Yhat), worst of 32", "coverage of beta[4]":
        assert row in str(report)
    assert str(mc.power(mc.Effect(0.15, 3, 4), 50)).isascii()
    assert dir(mc) == sorted(mc.__all__)


def test_expected_values_are_the_textbook_ones_for_a_given_design(compilations, report):
    X = np.random.default_rng(5).lognormal(size=(100, 4)) + np.array([0, 50, 0, 0])
    beta, sigma = np.array([3, 0.2, 0, -0.1, 0.3]), 2
    compilations.clear()
    own = mc.verify(X=X, beta=beta, sigma=sigma, reps=REPS, seed=9)
    assert (own.passed, compilations) == (True, [])

    design = np.column_stack([np.ones(100), X])
    inverse = np.linalg.inv(design.T @ design)
    signal = 100 * np.var(design @ beta)
    table = own.to_frame().set_index("check")
    expected = {
        "E(b[3])": -0.1,
        **{f"Var(b[{j}])": sigma**2 * inverse[j, j] for j in range(5)},
        "E(MSE)": 4,
        "E(MSR), null": 4,
        "E(MSR), alternative": 4 + signal / 4,
        "power of F at 5%": stats.ncf.sf(stats.f.isf(0.05, 4, 95), 4, 95, signal / 4),
    }
    np.testing.assert_allclose(
        table.loc[list(expected), "expected"], [*expected.values()], rtol=1e-9
    )
    assert table.loc["E(MSE)", "mcse"] == pytest.approx(4 * np.sqrt(2 / 95 / REPS), rel=0.02)
    rows = own.theory.rows["e"]
    residual_cov = sigma**2 * (np.eye(100) - design @ inverse @ design.T)
    np.testing.assert_allclose(
        own.theory.vectors["e"].cov, residual_cov[np.ix_(rows, rows)], atol=1e-9
    )


def test_a_row_of_leverage_one_has_no_residual_to_check():
    X = np.column_stack([np.arange(10.0), np.arange(10) == 3])
    assert sorted(theory.theory(X, None, 1.0, REPS).rows["e"]) == [0, 1, 2, 4, 5, 6, 7, 8, 9]


BROKEN = np.array([99.0, 100, 102])
"""A design for which the errors below are NaN. As data, it needs no compilation of its own."""


def normal_or_nan(key, X):
    return jnp.where(X[0, 0] == BROKEN[0], jnp.nan, mc.normal(key, len(X)))


@pytest.fixture
def smallest(monkeypatch, unoptimised):
    """`verify` with one residual df. Some fits are nearly exact, so all tiers compile at once."""
    monkeypatch.setattr(tracing, "safe_if_false", lambda jaxpr: False)
    monkeypatch.setitem(replicates.NAMED, "either", normal_or_nan)
    return functools.partial(mc.verify, 3, 1, errors="either", chunk=128)


def test_p_values_are_valid_with_one_residual_df_and_few_replicates(smallest):
    assert smallest(reps=REPS).passed
    reports = [smallest(reps=1 + seed % 3, seed=seed) for seed in range(200)]
    p = np.array([[row.p_value for row in report.checks] for report in reports])
    for level in 0.2, 0.02, 0.002:
        assert np.all(np.sum(p <= level, axis=0) <= stats.binom.isf(1e-6, len(p), level))
    assert sum(not report.passed for report in reports) <= stats.binom.isf(1e-4, len(p), 1e-3)


@pytest.mark.parametrize(("slope", "power"), [(0, 0.05), (1e4, 1)])
def test_no_signal_and_an_overwhelming_one(smallest, slope, power):
    result = smallest(beta=[0, slope], reps=5000)
    assert result.passed
    assert result.theory.power() == pytest.approx(power)


def test_errors_of_nan_fail_every_check(smallest, pyplot):
    result = smallest(X=BROKEN, reps=1000)
    assert not result.to_frame()["passed"].any()
    assert "FAILED: 36 of 36" in str(result)
    result.plot(io.BytesIO())


def test_errors_that_borrow_the_name_of_a_sampler_are_traced_afresh(monkeypatch):
    calls = []

    @functools.wraps(mc.normal)
    def errors(key, X):
        calls.append(len(X))
        return mc.normal(key, len(X))

    monkeypatch.setattr(blocks.Engine, "prepare", lambda *args: 1 / 0)  # Nothing need compile.
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            mc.verify(errors=errors)
    assert calls == [100, 100]


CHOICE = np.zeros(2, int)
"""Picks one of the laws and one of the fits below. As data, it lets them share a compilation."""
LAWS = ["normal", "heavy-tailed", "skewed", "heteroskedastic", "autocorrelated"]


def chosen_errors(key, X):
    laws = [replicates.NAMED[name] for name in LAWS]
    return jax.lax.switch(jnp.asarray(CHOICE)[0], laws, key, X)


@pytest.fixture
def chosen(monkeypatch):
    """`verify` with a law of errors and a mistake in the fit, by their positions."""

    def verify(law=0, mistake=-1, **options):
        CHOICE[:] = law, mistake
        return mc.verify(errors=chosen_errors, **options)

    monkeypatch.setattr(regx, "ols", Faulty)
    return verify


@pytest.mark.parametrize(
    ("name", "breaks", "keeps"),
    [
        ("heavy-tailed", ["(n-p)MSE"], ("E(", "Var(", "Cov(")),
        ("skewed", ["(n-p)MSE", "t[0] ~"], ("E(", "Var(", "Cov(")),
        ("heteroskedastic", ["Var(b[1])", "Var(e)", "size of t[1]"], ("E(b", "E(Ŷ", "E(e")),
        ("autocorrelated", ["Var(b[0])", "Cov(e)", "coverage of β[0]"], ("E(b", "E(Ŷ", "E(e")),
    ],
)
def test_wrong_errors_fail_just_the_checks_that_need_the_assumption(chosen, name, breaks, keeps):
    result = chosen(LAWS.index(name), reps=50_000)
    assert not result.passed
    assert all(failed(result, start) for start in breaks)
    assert not failed(result, *keeps)


@pytest.mark.parametrize("name", ["heavy-tailed", "skewed"])
def test_independent_errors_are_drawn_for_one_new_row(name):
    model = replicates.model_of(theory.theory(theory.generated_design(100, 4, 0), None, 1.0, REPS))
    arguments = tracing.CallArguments({"model": model}, {"ols": regx.ols})
    arguments.static["errors"] = replicates.error_law(name)
    assert tracing.trace_pure(replicates.one_replicate, arguments).code.outputs.bins.shape == (8,)


class Faulty:
    """A fit with one of the classic mistakes, for n = 100 and p = 5."""

    def __init__(self, X, y, ols=regx.ols):
        self.fit = ols(X, y)
        xp = y.__array_namespace__()
        divisor, df, normal = (xp.asarray(CHOICE)[1] == i for i in range(3))
        self.mse = self.fit.mse * xp.where(divisor, 95 / 100, 1)
        self.f_stat = self.fit.f_stat * xp.where(df, 4 / 5, 1)
        self.narrowing = xp.where(normal, stats.norm.ppf(0.975) / stats.t.ppf(0.975, 95), 1)

    def conf_int(self, level):
        centre = self.fit.coef[..., None]
        return centre + self.narrowing * (self.fit.conf_int(level) - centre)

    def __getattr__(self, name):
        return getattr(self.fit, name)


@pytest.mark.parametrize(
    ("mistake", "caught_by"),
    [
        (0, ("E(MSE)", "(n-p)MSE")),
        (1, ("F ~", "size of F", "p-value of F")),
        (2, ("coverage of β",)),
    ],
)
def test_mistakes_in_the_fit_are_caught(chosen, mistake, caught_by):
    result = chosen(mistake=mistake, reps=2 * REPS)
    assert all(failed(result, start) for start in caught_by)
    assert failed(result, *caught_by) == result.failures


@pytest.mark.parametrize(
    ("module", "function", "row"),
    [
        (coefficients, "t_tail", "p-value of t"),
        (hypotheses, "f_tail", "p-value of partial F"),
        (portable, "t_tail", "p-value of t on a device"),
    ],
)
def test_one_df_too_many_inside_a_p_value_is_caught(monkeypatch, module, function, row):
    exact = theory.theory(theory.generated_design(1000, 4, 0), None, 1.0, REPS)
    assert list(checks.wrong_p_values(regx.ols, exact)) == []
    tail = getattr(module, function)
    monkeypatch.setattr(module, function, lambda *args: tail(*args[:-1], args[-1] + 1))
    assert [check.check for check in checks.wrong_p_values(regx.ols, exact)] == [row]


def test_the_plot_shows_the_simulation_on_the_theory(report, pyplot, tmp_path):
    figure = report.plot(tmp_path / "verify.png")
    assert (tmp_path / "verify.png").read_bytes().startswith(b"\x89PNG")
    laws = stats.f(4, 95), stats.t(95), stats.chi2(95, scale=1 / 95)
    for law, above, below in zip(laws, figure.axes[:3], figure.axes[3:], strict=True):
        x, density = above.lines[0].get_data()
        np.testing.assert_allclose(density, law.pdf(x), atol=0.02 * density.max())
        exact, simulated = below.lines[0].get_data()
        np.testing.assert_allclose(law.cdf(simulated), law.cdf(exact), atol=3 / np.sqrt(REPS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 5, "k": 4}, r"at least k \+ 2"),
        ({"k": 0}, "k must be"),
        ({"reps": 0}, "reps must be"),
        ({"sigma": 0}, "sigma must be"),
        ({"sigma": 1e-14, "beta": np.ones(5)}, "rounding would show"),
        ({"beta": [1, 2]}, "intercept and then 4 slopes"),
        ({"errors": "cauchy"}, "errors must be one of normal"),
        ({"errors": lambda key, X: X}, "one value a row"),
        ({"X": np.ones((9, 1))}, "the intercept is added for you"),
        ({"X": np.outer(np.arange(9) / 7, [1, 3])}, "independent columns"),
        ({"X": [1, 2, np.nan, 4]}, "X must hold finite"),
        ({"X": np.arange(9), "n": 8}, "leave n and k out"),
        ({"n": 10**12}, "Lower n or k"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        mc.verify(**options)
