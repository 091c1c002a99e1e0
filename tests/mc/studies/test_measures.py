import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from regx import mc
from tests.mc.trials import study_of

STUDIES, REPS, N = 400, 2000, 5
LOW, HIGH = stats.gamma(N, scale=1 / N).ppf([0.05, 0.95])


def trial(key, rate=1.0):
    """Each element is a study of its own, of the mean of exponential draws: a skewed estimate."""
    for_data, for_failure = jax.random.split(key)
    x = -jnp.log(mc.uniform(for_data, (N, STUDIES))) / rate
    mean = jnp.where(mc.uniform(for_failure, STUDIES) < 0.1, jnp.nan, x.mean(axis=0))
    return {
        "mean": mean,
        "first": x[0],
        "se": mean / np.sqrt(N),
        "limits": jnp.stack([mean / HIGH, mean / LOW], -1),
        "p": jnp.exp(-x[1]) ** 2 + 0 * mean,
        "truth": 1 / rate,
    }


@pytest.fixture(scope="module")
def study():
    return mc.simulate(trial, REPS, grid={"rate": [1.0]})


MEASURES = {
    "bias": (lambda s: mc.bias(s, "mean", 0.9), 0.1),
    "rmse": (lambda s: mc.rmse(s, "mean", 0.5), np.sqrt(1 / N + 0.25)),
    "empirical_se": (lambda s: mc.empirical_se(s, "mean"), np.sqrt(1 / N)),
    "model_se": (lambda s: mc.model_se(s, "se"), np.sqrt((1 + 1 / N) / N)),
    "se_ratio": (lambda s: mc.se_ratio(s, "mean", "se"), np.sqrt(1 + 1 / N)),
    "relative_precision": (lambda s: mc.relative_precision(s, "mean", "first"), N),
    "coverage": (lambda s: mc.coverage(s, "limits", "truth"), 0.9),
    "interval_width": (lambda s: mc.interval_width(s, "limits"), 1 / LOW - 1 / HIGH),
    "rejection_rate": (lambda s: mc.rejection_rate(s, "p", alpha=0.04), 0.2),
    "quantile 0.95": (lambda s: mc.quantile(s, "mean", 0.95), HIGH),
}


@pytest.mark.parametrize("name", MEASURES)
def test_estimates_and_their_standard_errors_over_repeated_studies(study, name):
    measure, exact = MEASURES[name]
    table = measure(study)
    assert list(table) == ["rate", "name", "measure", "estimate", "mcse", "n_used", "n_failed"]
    assert set(table["measure"]) == {name}
    np.testing.assert_array_equal(table["n_failed"], np.isnan(study.draws["mean"]).sum(axis=0))
    np.testing.assert_array_equal(table["n_used"] + table["n_failed"], REPS)
    spread = table["estimate"].std()
    # Each bound is 4.5 standard errors: of a mean, then of a standard deviation.
    assert abs(table["estimate"].mean() - exact) < 4.5 * spread / np.sqrt(STUDIES)
    assert abs(np.sqrt(np.mean(table["mcse"] ** 2)) / spread - 1) < 4.5 / np.sqrt(2 * STUDIES)


def test_measures_of_one_output_need_no_draws(study):
    streamed = mc.simulate(trial, REPS, grid={"rate": [1.0]}, keep=False)
    for name in "bias", "rmse", "empirical_se", "model_se":
        measure = MEASURES[name][0]
        pd.testing.assert_frame_equal(measure(streamed), measure(study), rtol=1e-10, atol=0)
    with pytest.raises(ValueError, match="keep=True"):
        mc.coverage(streamed, "limits", 1)


def test_lists_of_names_levels_and_quantiles():
    values = np.arange(1, 101) / 100
    limits = np.c_[values, values + 0.25]
    study = study_of(a=values, b=values / 2, ci=limits, wide=limits * [0, 1])
    sd, root = values.std(ddof=1), np.sqrt(np.mean(values**2))
    both, intervals = ["a", "b"], ("ci", "wide")
    for table, expected in [
        (mc.bias(study, both, 0.5), [0.005, -0.2475]),
        (mc.bias(study, both, {"b": 0.25, "a": "b"}), [0.2525, 0.0025]),
        (mc.rmse(study, both, 0), [root, root / 2]),
        (mc.model_se(study, both), [root, root / 2]),
        (mc.empirical_se(study, both), [sd, sd / 2]),
        (mc.se_ratio(study, both, ["b", "a"]), [root / 2 / sd, 2 * root / sd]),
        (mc.relative_precision(study, both, "a"), [1, 4]),
        (mc.coverage(study, intervals, 0.505), [0.25, 0.75]),
        (mc.interval_width(study, intervals), [0.25, 0.755]),
        (mc.rejection_rate(study, both, alpha=[0.05, 0.1]), [0.05, 0.1, 0.1, 0.2]),
        (mc.quantile(study, both, [0.5, 0.9]), [0.505, 0.901, 0.2525, 0.4505]),
    ]:
        np.testing.assert_allclose(table["estimate"], expected, rtol=1e-12)
    assert table["measure"].tolist() == ["quantile 0.5", "quantile 0.9"] * 2
    rates = mc.rejection_rate(study, both, alpha=[0.05, 0.1])
    assert rates.iloc[:, :2].to_numpy().tolist() == [[p, n] for p in (0.05, 0.1) for n in both]


def test_each_way_to_give_the_truth(study):
    expected = mc.bias(study, "mean", 1)
    for truth in "rate", "truth", np.ones(STUDIES):
        pd.testing.assert_frame_equal(mc.bias(study, "mean", truth), expected, atol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: mc.bias(s, "median", 1), "returns no 'median'"),
        (lambda s: mc.bias(s, "mean", "beta"), "neither a grid parameter nor an output"),
        (lambda s: mc.bias(s, "mean", [1, 2]), "truth must be"),
        (lambda s: mc.bias(s, "mean", None), "truth must be"),
        (lambda s: mc.quantile(s, "mean", "0.5"), "q must be"),
        (lambda s: mc.rejection_rate(study_of(reject=[0, 1]), "reject"), "must hold p-values"),
        (lambda s: mc.coverage(s, "mean", 1), "limits on its last axis"),
        (lambda s: mc.se_ratio(s, "mean", "limits"), "one shape"),
        (lambda s: mc.rejection_rate(s, "mean"), "must hold p-values"),
        (lambda s: mc.rejection_rate(s, "p", alpha=5), "alpha must be"),
        (lambda s: mc.quantile(s, "mean", 1), "q must be"),
        (lambda s: mc.quantile(s, "mean", []), "q must be"),
        (lambda s: mc.rejection_rate(s, "p", alpha=[0.05, 5]), "alpha must be"),
        (lambda s: mc.bias(s, [], 1), "a list of names"),
        (lambda s: mc.bias(s, ["mean", "first"], {"mean": 1}), r"lacks \['first'\]"),
        (lambda s: mc.se_ratio(s, "mean", ["se", "se"]), "one for each"),
    ],
)
def test_bad_arguments(study, call, message):
    with pytest.raises((KeyError, ValueError), match=message):
        call(study)


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (lambda s: mc.rmse(s, "both", 0), np.inf),
        (lambda s: mc.quantile(s, "above", 0.9), np.inf),
        (lambda s: mc.quantile(s, "above", 0.6), np.inf),
        (lambda s: mc.quantile(s, "above", 0.5), 4),
        (lambda s: mc.quantile(s, "above", 0.375), 3),
        (lambda s: mc.quantile(s, "both", 0.1), -np.inf),
        (lambda s: mc.se_ratio(s, "above", "finite"), np.nan),
        (lambda s: mc.relative_precision(s, "above", "finite"), np.nan),
        (lambda s: mc.relative_precision(s, "finite", "both"), np.nan),
    ],
)
def test_infinite_draws_are_results_and_not_failures(measure, expected):
    study = study_of(
        above=[1, 2, 4, np.inf, np.inf, np.nan],
        both=[-np.inf, 2, 4, 5, np.inf, np.nan],
        finite=[1.0, 2, 3, 4, 5, 6],
    )
    row = measure(study).loc[0, ["estimate", "n_used", "n_failed"]]
    np.testing.assert_array_equal(row.astype(float), [expected, 5, 1])


def test_quantiles_of_no_elements_and_of_no_replicates():
    assert mc.quantile(study_of(x=np.empty((3, 0))), "x", 0.5).empty
    assert mc.quantile(study_of(x=np.empty((0, 2))), "x", 0.5)["n_used"].tolist() == [0, 0]


def test_a_single_replicate_has_no_variance_but_has_not_failed():
    row = mc.relative_precision(study_of(a=[1.0], b=[2.0]), "a", "b").iloc[0]
    np.testing.assert_array_equal([row.estimate, row.n_used, row.n_failed], [np.nan, 1, 0])
