"""Tails in mpmath, from power series that share nothing with the code under test."""

import mpmath as mp

# One minus a lower tail keeps 30 digits of an upper tail of 1e-310.
DIGITS = 350


def _beta_series(a, b, x):
    """The regularised incomplete beta function, for x up to 1/2."""
    front = mp.exp(a * mp.log(x) + b * mp.log1p(-x)) / (a * mp.beta(a, b))
    return front * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**7, maxprec=10**5)


def f_tail(f, df_num, df_den):
    with mp.workdps(DIGITS):
        a, b, f = mp.mpf(df_den) / 2, mp.mpf(df_num) / 2, mp.mpf(f)
        x, y = a / (a + b * f), b * f / (a + b * f)
        return _beta_series(a, b, x) if x <= y else 1 - _beta_series(b, a, y)


def t_tail(t, df):
    with mp.workdps(DIGITS):
        return f_tail(mp.mpf(t) ** 2, 1, df)


def chi2_tail(x, df):
    with mp.workdps(DIGITS):
        b, x = mp.mpf(df) / 2, mp.mpf(x) / 2
        front = mp.exp(b * mp.log(x) - x - mp.loggamma(b + 1))
        return 1 - front * mp.hyp1f1(1, b + 1, x, maxterms=10**7)
