"""Tails in mpmath, from power series that share nothing with the code under test."""

import functools

import mpmath as mp

# One minus a lower tail keeps 30 digits of an upper tail of 1e-310.
DIGITS = 350


def _enough_digits(tail):
    """Work with few digits where over 30 of them are left, and never with fewer than the caller."""

    @functools.wraps(tail)
    def evaluate(*args):
        for digits in (60, 160, DIGITS):
            with mp.workdps(max(digits, mp.mp.dps)):
                # The logs of the factors cancel up to 15 digits, and the subtraction the rest.
                if (result := tail(*map(mp.mpf, args))) > mp.mpf(10) ** (45 - mp.mp.dps):
                    break
        return result

    return evaluate


def _beta_series(a, b, x):
    """The regularised incomplete beta function, for x up to 1/2."""
    front = mp.exp(a * mp.log(x) + b * mp.log1p(-x)) / (a * mp.beta(a, b))
    return front * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**7, maxprec=10**5)


@_enough_digits
def f_tail(f, df_num, df_den):
    a, b = df_den / 2, df_num / 2
    x, y = a / (a + b * f), b * f / (a + b * f)
    return _beta_series(a, b, x) if x <= y else 1 - _beta_series(b, a, y)


def t_tail(t, df):
    return f_tail(mp.fmul(t, t, exact=True), 1, df)


@_enough_digits
def chi2_tail(x, df):
    b, x = df / 2, x / 2
    front = mp.exp(b * mp.log(x) - x - mp.loggamma(b + 1))
    return 1 - front * mp.hyp1f1(1, b + 1, x, maxterms=10**7)
