"""The logs of both tails of the gamma and beta laws, by 80-digit continued fractions."""

import decimal
import itertools

import mpmath

mp = mpmath.mp.clone()
mp.dps = 80


def continued_fraction(numerator, *arguments):
    """1 / (1 + numerator(1, *arguments) / (1 + ...)), in decimals, which are many times faster than mpmath."""
    with decimal.localcontext(decimal.Context(mp.dps, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)):
        arguments = [decimal.Decimal(mp.nstr(argument, mp.dps)) for argument in arguments]
        value, c, d, tolerance = map(decimal.Decimal, (1, 1, 0, "1e-70"))
        for k in itertools.count(1):
            term = numerator(k, *arguments)
            c, d = 1 + term / c, 1 / (1 + term * d)
            value *= c * d
            if abs(c * d - 1) < tolerance and k % 2 == 0:
                return 1 / mp.mpf(str(value))


def exact_gamma(a, x):
    """(log P, log Q)."""
    log_kernel = a * mp.log(x) - x - mp.loggamma(a)
    if x > a + 4 * mp.sqrt(a) + 20:
        fraction = continued_fraction(lambda k, a, x: ((k + 1) // 2 - a * (k % 2)) / x, a, x)
        upper = log_kernel + mp.log(fraction / x)
        return mp.log1p(-mp.exp(upper)), upper
    fraction = continued_fraction(
        lambda k, a, x: (-a - k // 2 if k % 2 else k // 2) * x / ((a + (k - 1)) * (a + k)), a, x
    )
    lower = log_kernel + mp.log(fraction / a)
    return lower, mp.log1p(-mp.exp(lower))


def exact_beta(a, b, x):
    if x > (a + 1) / (a + b + 2):
        return exact_beta_below_the_mean(b, a, 1 - x)[::-1]
    return exact_beta_below_the_mean(a, b, x)


def exact_beta_below_the_mean(a, b, x):
    def numerator(k, a, b, x):
        m = k // 2
        return (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x / ((a + (k - 1)) * (a + k))

    log_kernel = a * mp.log(x) + b * mp.log1p(-x) - mp.loggamma(a) - mp.loggamma(b) + mp.loggamma(a + b)
    lower = log_kernel + mp.log(continued_fraction(numerator, a, b, x) / a)
    return lower, mp.log1p(-mp.exp(lower))
