"""Running the properties."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from tensordist._core import TensorDistribution
from tensordist.testing import (
    _closed_forms,
    _derivative_properties,
    _gradient_properties,
    _probability_properties,
    _reference,
    _tensor_properties,
)
from tensordist.testing._report import Broken, NotApplicable, Outcome, Report
from tensordist.testing._subject import Subject

Check = Callable[[Subject], None]

_OF_THE_WHOLE: tuple[Check, ...] = (
    _tensor_properties.shapes_and_dtypes,
    _tensor_properties.own_samples,
    _tensor_properties.generator,
    _tensor_properties.batch_operations,
    _reference.reference,
    _closed_forms.closed_forms,
)
_OF_EACH_ROW: tuple[Check, ...] = (
    _probability_properties.normalisation,
    _probability_properties.sampler_fit,
    _probability_properties.independent_rows,
    _probability_properties.moments,
    _probability_properties.entropy,
    _probability_properties.mode,
    _probability_properties.cdf,
    _probability_properties.quantiles,
    _gradient_properties.gradients,
    _gradient_properties.pathwise_gradient,
    _derivative_properties.forward_mode,
    _derivative_properties.second_derivatives,
)
LAWS = tuple(check.__name__ for check in _OF_THE_WHOLE + _OF_EACH_ROW)


def _place(error: Exception) -> str:
    """The last line outside torch that the error came through."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if Path(torch.__file__).parent not in Path(frame.filename).parents][-1]
    return f" in {last.name} ({Path(last.filename).name}:{last.lineno})"


def _run(check: Check, whole: Subject) -> Outcome:
    label, reason, applied = "", "", False
    try:
        for subject in whole.rows if check in _OF_EACH_ROW else [whole]:
            label = subject.label
            try:
                check(subject)
                applied = True
            except NotApplicable as why:
                reason = str(why)
    except Broken as complaint:
        return Outcome(check.__name__, "failed", f"{label}{complaint}")
    except Exception as error:  # A family that raises has failed this property, and the others can still run.
        return Outcome(
            check.__name__, "failed", f"{label}raised {type(error).__name__}{_place(error)}: {error}"
        )
    return Outcome(check.__name__, "passed") if applied else Outcome(check.__name__, "skipped", reason)


def check_distribution(
    d: TensorDistribution,
    reference: Any = None,
    *,
    laws: Iterable[str] = LAWS,
    num_samples: int = 20_000,
    seed: int = 0,
) -> Report:
    """Test a distribution's methods against each other, and against `reference` if there is one.

    Draws are taken in the dtype of `d`, and formulas are checked in float64. The numerical properties look at up
    to 8 rows, spread over the batch. A statistical property raises a false alarm about once in a million runs.

    Args:
        d: an instance, with the parameters to test it at.
        reference: a frozen SciPy distribution with the same parameters, such as `to_scipy(d)`.
        laws: the names of the properties to run, from `LAWS`.

    >>> report = tensordist.testing.check_distribution(tensordist.Normal(torch.zeros(2), 3.0))
    >>> report.passed, report["normalisation"].status
    (True, 'passed')
    """
    if not isinstance(d, TensorDistribution):
        raise TypeError(f"expected an instance of TensorDistribution, got {d!r}; from_torch converts torch's")
    if d.numel() == 0:
        raise ValueError(f"the batch shape {tuple(d.shape)} has no row to test")
    if num_samples < 1000:
        raise ValueError(f"num_samples must be at least 1000, got {num_samples}")
    if reference is not None and not hasattr(reference, "logpdf") and not hasattr(reference, "logpmf"):
        raise TypeError(
            f"reference must be a frozen SciPy distribution, or have its logpdf or logpmf, got {reference!r}"
        )
    chosen = [laws] if isinstance(laws, str) else list(laws)
    for name in chosen:
        if name not in LAWS:
            raise ValueError(f"there is no law {name!r}; the laws are {', '.join(LAWS)}")
    whole = Subject(d, num_samples, seed, reference)
    with torch.enable_grad():
        outcomes = tuple(
            _run(check, whole) for check in _OF_THE_WHOLE + _OF_EACH_ROW if check.__name__ in chosen
        )
    return Report(f"{type(d).__name__} of shape {tuple(d.shape)} in {d.dtype}", outcomes)
