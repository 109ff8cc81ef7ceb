import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, ExpTransform, Transform, constraints, relaxed_categorical
from typing_extensions import Self

from containers import needs_gradient, unbroadcast
from tensordist._core import (
    Parameter,
    TensorLike,
    log_prob_outside,
    parameter,
    register_kl,
    satisfies,
    validate_args_of,
)
from tensordist._core.support import NEAR_MISS
from tensordist._families.categorical._base import (
    CategoricalBase,
    logits_parameter,
    probs_parameter,
    weights_of,
)
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import (
    class_major,
    class_major_noise,
    least_coordinate,
    log_softmax,
    softmax,
    split_off_infinity,
)
from tensordist._kernels.elementary import EULER_GAMMA, ONE
from tensordist._kernels.gumbel_sums import mean_logsumexp
from tensordist._kernels.precision import in_float64


class _Concrete(CategoricalBase):
    """The distribution of `softmax((logits + gumbel noise) / temperature)`, worked in the logs of its coordinates.

    A class of probability zero drops out: its coordinate is 0, and the density is that of the others.
    """

    temperature: Parameter = parameter(constraints.positive, trained=False)
    probs: Parameter = probs_parameter()
    logits: Parameter = logits_parameter()

    def __init__(
        self,
        temperature: TensorLike,
        probs: "TensorLike | None" = None,
        logits: "TensorLike | None" = None,
        validate_args: bool | None = None,
        **options: Any,
    ) -> None:
        # Code written for torch lines the temperature up with the classes, as in shape (1,) or (rows, 1).
        rank = getattr(logits if probs is None else probs, "ndim", None)
        if isinstance(temperature, Tensor) and temperature.ndim == rank and temperature.shape[-1:] == (1,):
            temperature = temperature.squeeze(-1)
        given: tuple[Any, ...] = temperature, probs, logits, validate_args
        CategoricalBase.__init__(self, *given, **options)

    def _family_event_shape(self) -> Size:
        return self._table.shape[-1:]

    def _log_weights(self) -> Tensor:
        """The log-probabilities. One near the least float, a common mask, counts as -inf: it overflows."""
        logits = self._data.get("logits")
        log_probs = (
            class_major(self._log_probs()) if logits is None else log_softmax(logits, contiguous=False)
        )
        return torch.threshold(log_probs, -math.sqrt(torch.finfo(log_probs.dtype).max), -math.inf)

    def _tempered(self, log_weights: Tensor, noise: Tensor | float) -> Tensor:
        """The logs of the coordinates, up to a constant. `noise` is minus a Gumbel sample."""
        temperature = self.temperature.unsqueeze(-1)
        if not needs_gradient(temperature):
            return (log_weights - noise) / temperature
        # Dividing -inf would make the temperature's gradient NaN.
        finite = log_weights.nan_to_num(math.nan, math.inf, 0.0)
        return (finite - noise) / temperature + (log_weights - finite).detach()

    def _noise(self, shape: Size, generator: Generator | None) -> Tensor:
        uniform = class_major_noise(self._table, shape, generator)
        return uniform.clamp_min_(torch.finfo(uniform.dtype).eps / 4).log_().neg_().log_()

    def _density_terms(self, logs: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's term in the log density of finite `logs`, and which classes are present."""
        logits = torch.addcmul(self._log_weights(), self.temperature.unsqueeze(-1), logs, value=-1)
        return split_off_infinity(log_softmax(logits, contiguous=False))

    def _log_scale(self, present: Tensor) -> Tensor:
        classes = present.sum(-1)
        return torch.addcmul(classes.lgamma(), classes - ONE.like(classes), self.temperature.log())

    def _distinct_temperatures(self) -> Tensor:
        """Without those that broadcasting repeats, since each costs a spectrum of its own."""
        return self.temperature if needs_gradient(self.temperature) else unbroadcast(self.temperature)

    def _present(self) -> Tensor:
        """1 for the classes that are present in this dtype, and 0 for the others."""
        return split_off_infinity(self._log_weights())[1]

    def _entropy_of_logs(self, present: Tensor) -> Tensor:
        # At a sample, exp(s) is uniform on the simplex, whatever the logits.
        classes = present.sum(-1)
        return classes * (classes.digamma() + EULER_GAMMA) - self._log_scale(present)

    @in_float64
    def _mean_of_logs(self, temperature: Tensor, present: Tensor, dtype: torch.dtype) -> Tensor:
        """The mean log of each coordinate that is present, to the precision of `dtype`."""
        scale = temperature.reciprocal()
        shifts = self._log_probs().masked_fill(present == 0, 0.0) * scale.unsqueeze(-1)
        return shifts + (
            EULER_GAMMA * scale - mean_logsumexp(shifts + present.log(), scale, dtype)
        ).unsqueeze(-1)

    def _to_torch(self) -> Distribution:
        if self._torch_class is None:
            return super()._to_torch()
        temperatures = self.temperature.reshape(-1)
        # Equal numbers may stand in for each other, but not if each is to get its own gradient.
        is_one_number = len(temperatures) == 1 or not any(self.temperature.stride())
        if not is_one_number and (temperatures.requires_grad or len(temperatures.unique()) > 1):
            raise NotImplementedError(
                f"torch's {type(self).__name__} takes one temperature for all rows; "
                "pass this one as it is, since it is a torch Distribution"
            )
        weights = {"logits": self.logits} if "logits" in self._data else {"probs": self.probs}
        theirs: Distribution = self._torch_class(temperatures[0], **weights, validate_args=self._validate)
        return theirs

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        inner = getattr(theirs, "base_dist", theirs)
        return cls(inner.temperature, **weights_of(inner), validate_args=validate_args_of(theirs))


class ExpRelaxedCategorical(_Concrete):
    """The log of a `RelaxedOneHotCategorical` sample, which does not underflow at a low temperature.

    With K classes and `s = log_softmax(logits - temperature * y)`, the density of y is
    `(K - 1)! * temperature**(K - 1) * exp(sum(s))`. The mean and the KL are found by quadrature.

    >>> tensordist.ExpRelaxedCategorical(0.01, logits=torch.zeros(3)).rsample().exp().sum().round()
    tensor(1.)
    """

    _torch_class = relaxed_categorical.ExpRelaxedCategorical
    _support = constraints.real_vector
    _has_density = False
    _log_prob_covers_outside = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return log_softmax(self._tempered(self._log_weights(), self._noise(shape, generator)))

    def _keep_inside(self, samples: Tensor) -> Tensor:
        return samples.masked_fill(self.float()._log_weights() == -math.inf, -math.inf)

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        logs, nonzero = split_off_infinity(class_major(value))
        terms, present = self._density_terms(logs)
        log_probs = terms.sum(-1) + self._log_scale(present)
        return log_probs.masked_fill((nonzero - present).abs_().sum(-1) > 0, -math.inf)

    def _entropy(self) -> Tensor:
        return self._entropy_of_logs(self._present())

    def _mean(self) -> Tensor:
        present = self._present()
        return (
            clamp(self._mean_of_logs(self._distinct_temperatures(), present, self.dtype), max=0)
            + present.log()
        )

    def _mode(self) -> Tensor:
        return log_softmax(self._tempered(self._log_weights(), 0.0))

    _deterministic_sample = _mode


class RelaxedOneHotCategorical(_Concrete):
    """The Gumbel-softmax, or Concrete, relaxation `softmax((logits + gumbel noise) / temperature)`.

    A coordinate that would underflow is sampled as a tiny positive number, and a 0 is evaluated as the least
    normal float.
    `rsample_and_log_prob` evaluates the sample before that, so it is exact at any temperature.
    `deterministic_sample` is the sample without noise. The entropy and the KL are found by quadrature.

    >>> d = tensordist.RelaxedOneHotCategorical(0.05, logits=torch.zeros(10))
    >>> d.log_prob(d.sample((1000,))).isfinite().all()
    tensor(True)
    """

    _support = constraints.simplex
    _log_prob_covers_outside = True

    @property
    def base_dist(self) -> ExpRelaxedCategorical:
        return ExpRelaxedCategorical(**self._data, validate_args=self._validate, event_dims=self._event_dims)

    @property
    def transforms(self) -> list[Transform]:
        return [ExpTransform()]

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._point_at(self._noise(shape, generator))[0]

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        samples, logits = self._point_at(self._noise(shape, generator))
        return samples, self._log_prob_of_logs(split_off_infinity(log_softmax(logits))[0])[0]

    def _point_at(self, noise: Tensor | float) -> tuple[Tensor, Tensor]:
        """The point of the simplex for given noise, and its logs up to a constant."""
        log_weights = self._log_weights()
        logits = self._tempered(log_weights, noise)
        zero_if_absent = ONE.like(logits) - log_weights.detach().nan_to_num(neginf=1.0)
        floor = clamp(zero_if_absent, max=least_coordinate(logits.dtype))
        return clamp(softmax(logits, contiguous=False), min=floor).contiguous(), logits

    def _keep_inside(self, samples: Tensor) -> Tensor:
        absent = self.float()._log_weights() == -math.inf
        return torch.where(absent, samples, clamp(samples, min=least_coordinate(samples.dtype)))

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        point = class_major(value)
        log_probs, present = self._log_prob_of_logs(clamp(point, torch.finfo(point.dtype).tiny, 2).log_())
        # Making the mass on absent classes negative lets one check find it too.
        flagged = torch.sub(point, torch.addcmul(point, point, present, value=-1).abs(), alpha=2)
        inside = satisfies(self._support, flagged, NEAR_MISS)
        return torch.where(inside, log_probs, log_prob_outside(log_probs))

    def _log_prob_of_logs(self, logs: Tensor) -> tuple[Tensor, Tensor]:
        terms, present = self._density_terms(logs)
        return torch.addcmul(terms, logs, present, value=-1).sum(-1).add_(self._log_scale(present)), present

    def _kl_terms(self, other: Any) -> list[tuple[Any, Any]] | None:
        # The logs have the same KL, and do not underflow.
        return [(self.base_dist, other.base_dist)] if isinstance(other, RelaxedOneHotCategorical) else None

    def _entropy(self) -> Tensor:
        return self._entropy_on_face(self._distinct_temperatures(), self._present(), self.dtype)

    @in_float64
    def _entropy_on_face(self, temperature: Tensor, present: Tensor, dtype: torch.dtype) -> Tensor:
        return self._entropy_of_logs(present) + (
            self._mean_of_logs(temperature, present, dtype) * present
        ).sum(-1)

    def _deterministic_sample(self) -> Tensor:
        return self._point_at(0.0)[0]


@register_kl(ExpRelaxedCategorical, ExpRelaxedCategorical)
@register_kl(RelaxedOneHotCategorical, RelaxedOneHotCategorical)
def _concrete_concrete(p: _Concrete, q: _Concrete) -> Tensor:
    temperatures = p._distinct_temperatures(), q._distinct_temperatures()
    return _divergence(p, q, temperatures, (p._present(), q._present()), p.dtype)


@in_float64
def _divergence(
    p: _Concrete,
    q: _Concrete,
    temperatures: tuple[Tensor, Tensor],
    faces: tuple[Tensor, Tensor],
    dtype: torch.dtype,
) -> Tensor:
    """At a sample of p, q's `s` is `log_softmax(shifts - ratio * gumbel noise)`."""
    (present, present_in_q), ratio = faces, temperatures[1] / temperatures[0]
    log_p, log_q = (
        p._log_probs().masked_fill(present == 0, 0.0),
        q._log_probs().masked_fill(present_in_q == 0, 0.0),
    )
    shifts = (log_q - ratio.unsqueeze(-1) * log_p) * present
    classes = present.sum(-1)
    normaliser = mean_logsumexp(shifts + present.log(), -ratio, dtype)
    per_class = normaliser + (ratio - 1) * EULER_GAMMA - classes.digamma()
    divergence = classes * per_class - shifts.sum(-1) - (classes - 1) * ratio.log()
    # Different faces of the simplex are singular to each other, even if one lies in the other.
    return divergence.masked_fill((present != present_in_q).any(-1), math.inf)
