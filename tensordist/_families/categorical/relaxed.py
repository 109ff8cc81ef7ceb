import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, ExpTransform, Transform, constraints, relaxed_categorical
from typing_extensions import Self

from containers import needs_gradient
from tensordist._core import Parameter, log_prob_outside, parameter, register_kl, validate_args_of
from tensordist._core.support import satisfies
from tensordist._families.categorical._base import (
    CategoricalBase,
    logits_parameter,
    probs_parameter,
    weights_of,
)
from tensordist._kernels.class_major import (
    class_major,
    class_major_log_softmax,
    class_major_noise,
    class_major_softmax,
)
from tensordist._kernels.class_tables import log_softmax, split_off_infinity
from tensordist._kernels.elementary import Constant
from tensordist._kernels.gumbel_sums import EULER_GAMMA, mean_logsumexp

_ONE = Constant(1.0)
_MASKED_BELOW = {dtype: -math.sqrt(torch.finfo(dtype).max) for dtype in (torch.float32, torch.float64)}


class _Concrete(CategoricalBase):
    """The law of `softmax((logits + gumbel noise) / temperature)`, worked in the logs of its coordinates.

    A class of probability zero drops out: its coordinate is 0, and the density is that of the others.
    """

    temperature: Parameter = parameter(constraints.positive, trained=False)
    probs: Parameter = probs_parameter()
    logits: Parameter = logits_parameter()

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
        **options: Any,
    ) -> None:
        # Code written for torch lines the temperature up with the classes, as in shape (1,) or (rows, 1).
        rank = getattr(logits if probs is None else probs, "ndim", None)
        if isinstance(temperature, Tensor) and temperature.ndim == rank and temperature.shape[-1:] == (1,):
            temperature = temperature.squeeze(-1)
        CategoricalBase.__init__(self, temperature, probs, logits, validate_args, **options)

    def _family_event_shape(self) -> Size:
        return self._table.shape[-1:]

    def _log_weights(self) -> Tensor:
        """The log-probabilities. One near the least float, a common mask, counts as -inf: it overflows."""
        logits = self._data.get("logits")
        log_probs = class_major(self._log_probs()) if logits is None else class_major_log_softmax(logits)
        return torch.threshold(log_probs, _MASKED_BELOW[log_probs.dtype], -math.inf)

    def _tempered(self, log_weights: Tensor, noise: Tensor | float) -> Tensor:
        """The logs of the coordinates, up to a constant. `noise` is minus a Gumbel draw."""
        temperature = self.temperature.unsqueeze(-1)
        if not needs_gradient(temperature):
            return (log_weights - noise) / temperature
        # Dividing -inf would make the temperature's gradient NaN.
        finite = log_weights.nan_to_num(math.nan, math.inf, 0.0)
        return (finite - noise) / temperature + (log_weights - finite).detach()

    def _noise(self, shape: Size, generator: Generator | None) -> Tensor:
        uniform = self._uniform((*shape, self._num_events), generator)
        return class_major_noise(uniform).clamp_min_(torch.finfo(uniform.dtype).eps / 4).log_().neg_().log_()

    def _density_terms(self, logs: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's term in the log density of finite `logs`, and which classes are present."""
        scores = torch.addcmul(self._log_weights(), self.temperature.unsqueeze(-1), logs, value=-1)
        return split_off_infinity(class_major_log_softmax(scores))

    def _log_scale(self, present: Tensor) -> Tensor:
        classes = present.sum(-1)
        return torch.addcmul(classes.lgamma(), classes - _ONE.like(classes), self.temperature.log())

    def _precise_temperature(self) -> Tensor:
        """In float64, and as one number if the rows share it, since each costs a spectrum of its own."""
        temperature = self.temperature
        if needs_gradient(temperature) or any(temperature.stride()):
            return temperature.double()
        return temperature[(slice(1),) * temperature.ndim].double()

    def _precise_weights(self) -> tuple[Tensor, Tensor]:
        """The log-probabilities in float64, with 0 for the absent classes, and which classes are present."""
        present = split_off_infinity(self._log_weights())[1].double()
        return self.double()._log_probs().masked_fill(present == 0, 0.0), present

    def _entropy_of_logs(self, present: Tensor) -> Tensor:
        # At a draw, exp(s) is uniform on the simplex, whatever the logits.
        classes = present.sum(-1)
        return classes * (classes.digamma() + EULER_GAMMA) - self._log_scale(present)

    def _mean_of_logs(self) -> tuple[Tensor, Tensor]:
        """The mean log of each coordinate in float64, and which classes are present. Only those count."""
        log_weights, present = self._precise_weights()
        scale = self._precise_temperature().reciprocal()
        shifts = log_weights * scale.unsqueeze(-1)
        normaliser = mean_logsumexp(shifts + present.log(), scale, self.dtype)
        return shifts + (EULER_GAMMA * scale - normaliser).unsqueeze(-1), present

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
    """The log of a `RelaxedOneHotCategorical` draw, which does not underflow at a low temperature.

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

    def _keep_inside(self, draws: Tensor) -> Tensor:
        return draws.masked_fill(self.float()._log_weights() == -math.inf, -math.inf)

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        logs, nonzero = split_off_infinity(class_major(value))
        terms, present = self._density_terms(logs)
        scores = terms.sum(-1) + self._log_scale(present)
        return scores.masked_fill((nonzero - present).abs_().sum(-1) > 0, -math.inf)

    def _entropy(self) -> Tensor:
        return self._entropy_of_logs(split_off_infinity(self._log_weights())[1])

    def _mean(self) -> Tensor:
        means, present = self._mean_of_logs()
        return (means.clamp(max=0) + present.log()).to(self.dtype)

    def _mode(self) -> Tensor:
        return log_softmax(self._tempered(self._log_weights(), 0.0))

    _deterministic_sample = _mode


class RelaxedOneHotCategorical(_Concrete):
    """The Gumbel-softmax, or Concrete, relaxation `softmax((logits + gumbel noise) / temperature)`.

    A coordinate that would underflow is drawn as a tiny positive number, and a 0 is scored as the least
    normal float.
    `rsample_and_log_prob` scores the draw before that, so it is exact at any temperature.
    `deterministic_sample` is the draw without noise. The entropy and the KL are found by quadrature.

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
        draws, scores = self._point_at(self._noise(shape, generator))
        return draws, self._score(split_off_infinity(log_softmax(scores))[0])[0]

    def _point_at(self, noise: Tensor | float) -> tuple[Tensor, Tensor]:
        """The point of the simplex for given noise, and its logs up to a constant."""
        log_weights = self._log_weights()
        scores = self._tempered(log_weights, noise)
        zero_if_absent = _ONE.like(scores) - log_weights.detach().nan_to_num(neginf=1.0)
        floor = zero_if_absent.clamp_max(_least_coordinate(scores.dtype))
        return class_major_softmax(scores).clamp_min(floor).contiguous(), scores

    def _keep_inside(self, draws: Tensor) -> Tensor:
        absent = self.float()._log_weights() == -math.inf
        return torch.where(absent, draws, draws.clamp(min=_least_coordinate(draws.dtype)))

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        point = class_major(value)
        scores, present = self._score(point.clamp(torch.finfo(point.dtype).tiny, 2).log_())
        # Making the mass on absent classes negative lets one check find it too.
        flagged = torch.sub(point, torch.addcmul(point, point, present, value=-1).abs(), alpha=2)
        return torch.where(satisfies(self._support, flagged), scores, log_prob_outside(scores))

    def _score(self, logs: Tensor) -> tuple[Tensor, Tensor]:
        terms, present = self._density_terms(logs)
        return torch.addcmul(terms, logs, present, value=-1).sum(-1).add_(self._log_scale(present)), present

    def _kl_terms(self, other: Any) -> list[tuple[Any, Any]] | None:
        # The logs have the same KL, and do not underflow.
        return [(self.base_dist, other.base_dist)] if isinstance(other, RelaxedOneHotCategorical) else None

    def _entropy(self) -> Tensor:
        means, present = self._mean_of_logs()
        return (self.double()._entropy_of_logs(present) + (means * present).sum(-1)).to(self.dtype)

    def _deterministic_sample(self) -> Tensor:
        return self._point_at(0.0)[0]


@register_kl(ExpRelaxedCategorical, ExpRelaxedCategorical)
@register_kl(RelaxedOneHotCategorical, RelaxedOneHotCategorical)
def _concrete_concrete(p: _Concrete, q: _Concrete) -> Tensor:
    """At a draw of p, q's `s` is `log_softmax(shifts - ratio * gumbel noise)`."""
    (log_p, present), (log_q, present_in_q) = p._precise_weights(), q._precise_weights()
    ratio = q._precise_temperature() / p._precise_temperature()
    shifts = (log_q - ratio.unsqueeze(-1) * log_p) * present
    classes = present.sum(-1)
    normaliser = mean_logsumexp(shifts + present.log(), -ratio, p.dtype)
    per_class = normaliser + (ratio - 1) * EULER_GAMMA - classes.digamma()
    divergence = classes * per_class - shifts.sum(-1) - (classes - 1) * ratio.log()
    # Laws on different faces of the simplex are singular to each other, even if one face is in the other.
    return divergence.masked_fill((present != present_in_q).any(-1), math.inf).to(p.dtype)


def _least_coordinate(dtype: torch.dtype) -> float:
    """Far enough above the least float that the gradient of a score, some multiple of 1 / x, stays finite."""
    return 2.0**-24 if dtype is torch.float16 else 2.0**-1000 if dtype is torch.float64 else 2.0**-110
