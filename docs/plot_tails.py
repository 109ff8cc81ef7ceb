"""Draw the README's figure, docs/tails.png. Run `python -m docs.plot_tails` in the repository's root."""

from pathlib import Path

import mpmath as mp
import numpy as np
import scipy
import torch
from matplotlib.figure import Figure
from scipy import stats

import tensordist as td

FLOOR = 1e-17
theirs = torch.distributions

# Each has a title, the values of x, and the answers of mpmath, tensordist, torch and SciPy.
PANELS = [
    (
        "Normal(0, 1).log_cdf(-x)",
        torch.logspace(0, 2, 40),
        lambda x: mp.log(mp.ncdf(-x)),
        lambda x: td.Normal(x * 0, 1.0).log_cdf(-x),
        lambda x: theirs.Normal(x * 0, 1.0).cdf(-x).log(),
        lambda x: stats.norm.logcdf(-x),
    ),
    (
        "Gamma(3, 1).log_survival(x)",
        torch.logspace(0.5, 4, 40),
        lambda x: mp.log(mp.gammainc(3, x, regularized=True)),
        lambda x: td.Gamma(x * 0 + 3, 1.0).log_survival(x),
        lambda x: (-theirs.Gamma(x * 0 + 3, 1.0).cdf(x)).log1p(),
        lambda x: stats.gamma(3).logsf(x),
    ),
    (
        "Poisson(x).log_prob(x)",
        torch.logspace(1, 12, 40).round(),
        lambda x: x * mp.log(x) - x - mp.loggamma(x + 1),
        lambda x: td.Poisson(x).log_prob(x),
        lambda x: theirs.Poisson(x).log_prob(x),
        lambda x: stats.poisson(x).logpmf(x),
    ),
]


def relative_errors(answers, exact):
    errors = [float(abs(mp.mpf(answer) / right - 1)) for answer, right in zip(answers.tolist(), exact)]
    return np.nan_to_num(errors, nan=1.0, posinf=1.0).clip(FLOOR, 1)


def draw():
    figure = Figure(figsize=(9.6, 3.3), layout="constrained")
    axes = figure.subplots(1, len(PANELS), sharey=True)
    for ax, (title, x, formula, ours, torch_answer, scipy_answer) in zip(axes, PANELS):
        x = x.double()
        with mp.workdps(60):
            exact = [formula(mp.mpf(value)) for value in x.tolist()]
            for label, answers, color, marker, size in (
                (f"torch {torch.__version__.partition('+')[0]}", torch_answer(x), "#D55E00", "s", 5),
                (f"SciPy {scipy.__version__}", scipy_answer(x.numpy()), "#999999", "^", 4.5),
                ("tensordist", ours(x), "#0072B2", "o", 3),
            ):
                errors = relative_errors(answers, exact)
                ax.loglog(x, errors, color=color, marker=marker, markersize=size, linewidth=0.8, label=label)
                print(f"{title}, {label}: at worst {errors.max():.1e}")
        ax.set_title(title, fontsize="medium", family="monospace")
        ax.set_xlabel("x")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks([1e-16, 1e-12, 1e-8, 1e-4, 1], ["1e-16", "1e-12", "1e-8", "1e-4", "1 or more"])
    axes[0].set_ylabel("relative error in float64")
    axes[0].legend(loc="center right", frameon=False)
    return figure


if __name__ == "__main__":
    draw().savefig(Path(__file__).with_name("tails.png"), dpi=130)
