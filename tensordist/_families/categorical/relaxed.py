import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, ExpTransform, Transform, constraints, relaxed_categorical
from typing_extensions import Self

from tensordist._declarations import Parameter, parameter
from tensordist._families.categorical.classes import (
    OverClasses,
    logits_parameter,
    probs_parameter,
    weights_of,
)
from tensordist._parameterized import Parameterized


class _Concrete(OverClasses):
    """The law of `softmax((logits + gumbel noise) / temperature)`, worked in the logs of its coordinates.

    A class of probability zero drops out: its coordinate is 0, and the density is that of the others.
    """

    temperature: Parameter = parameter(constraints.positive)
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
        weights = logits if probs is None else probs
        # Code written for torch lines the temperature up with the classes, as in shape (1,) or (rows, 1).
        aligned = isinstance(temperature, Tensor) and temperature.ndim == getattr(weights, "ndim", None)
        if aligned and isinstance(temperature, Tensor) and temperature.shape[-1:] == (1,):
            temperature = temperature.squeeze(-1)
        Parameterized.__init__(self, temperature, probs, logits, validate_args, **options)

    def _family_event_shape(self) -> Size:
        return self._table.shape[-1:]

    def _tempered(self, noise: Tensor | float) -> tuple[Tensor, Tensor]:
        """The logs of the coordinates for given noise, and which classes have dropped out."""
        log_probs = self._log_probs()
        absent = log_probs == -math.inf
        scores = (log_probs.masked_fill(absent, 0) + noise) / self.temperature.unsqueeze(-1)
        # A logit near the least float, which is a common mask, overflows below temperature 1.
        scores = scores.clamp(min=torch.finfo(scores.dtype).min)
        return scores.masked_fill(absent, -math.inf).log_softmax(-1), absent

    def _draw_logs(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        uniform = self._uniform((*shape, self._num_events), generator)
        return self._tempered(-(-uniform.clamp(min=torch.finfo(uniform.dtype).eps / 4).log()).log())

    def _log_density_of_logs(self, logs: Tensor) -> Tensor:
        log_probs = self._log_probs()
        absent, nil = log_probs == -math.inf, logs == -math.inf
        classes = (~absent).sum(-1, dtype=log_probs.dtype)
        scores = log_probs - self.temperature.unsqueeze(-1) * logs.masked_fill(nil, 0)
        density = scores.log_softmax(-1).masked_fill(absent, 0).sum(-1) + self._log_scale(classes)
        return density.masked_fill((absent != nil).any(-1), -math.inf)

    def _log_scale(self, classes: Tensor) -> Tensor:
        return classes.lgamma() + (classes - 1) * self.temperature.log()

    def _to_torch(self) -> Distribution:
        temperature = self.temperature.reshape(-1)
        shared = not any(self.temperature.stride()) or not temperature.requires_grad
        if not shared or not (temperature == temperature[0]).all():
            if temperature.numel() > 1:
                raise NotImplementedError(
                    f"torch's {type(self).__name__} takes one temperature for all rows; "
                    "pass this one as it is, since it is a torch Distribution"
                )
        form = "logits" if "logits" in self._data else "probs"
        return self._twin(temperature[0], **{form: getattr(self, form)}, validate_args=self._validate)  # type: ignore[no-any-return]

    @classmethod
    def _from_torch(cls, twin: Any) -> Self:
        inner = getattr(twin, "base_dist", twin)
        return cls(inner.temperature, **weights_of(inner), validate_args=vars(twin).get("_validate_args"))


class ExpRelaxedCategorical(_Concrete):
    """The log of a `RelaxedOneHotCategorical` draw, which does not underflow at a low temperature.

    With K classes and `s = log_softmax(logits - temperature * y)`, the density of y is
    `(K - 1)! * temperature**(K - 1) * exp(sum(s))`.

    >>> tensordist.ExpRelaxedCategorical(0.01, logits=torch.zeros(3)).rsample().exp().sum().round()
    tensor(1.)
    """

    _twin = relaxed_categorical.ExpRelaxedCategorical
    _support = constraints.real_vector
    _log_prob_covers_outside = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._draw_logs(shape, generator)[0]

    def _keep_inside(self, draws: Tensor) -> Tensor:
        return draws.masked_fill(self.float()._log_probs() == -math.inf, -math.inf)

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        return self._log_density_of_logs(value)

    def _entropy(self) -> Tensor:
        # At a draw, exp(s) is uniform on the simplex, whatever the logits.
        classes = (self._log_probs() != -math.inf).sum(-1, dtype=self.dtype)
        return classes * (classes.digamma() - torch.ones_like(classes).digamma()) - self._log_scale(classes)

    def _mode(self) -> Tensor:
        return self._tempered(0.0)[0]

    _deterministic_sample = _mode


class RelaxedOneHotCategorical(_Concrete):
    """The Gumbel-softmax, or Concrete, relaxation `softmax((logits + gumbel noise) / temperature)`.

    A coordinate that would underflow is drawn as a tiny positive number, and a 0 is scored as that number.
    `rsample_and_log_prob` scores the draw before that, so it is exact at any temperature.
    `deterministic_sample` is the draw without noise.

    >>> d = tensordist.RelaxedOneHotCategorical(0.05, logits=torch.zeros(10))
    >>> d.log_prob(d.sample((1000,))).isfinite().all()
    tensor(True)
    """

    _support = constraints.simplex

    @property
    def base_dist(self) -> ExpRelaxedCategorical:
        return ExpRelaxedCategorical(**self._data, validate_args=self._validate, event_dims=self._event_dims)

    @property
    def transforms(self) -> list[Transform]:
        return [ExpTransform()]

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return _coordinates(*self._draw_logs(shape, generator))

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        logs, absent = self._draw_logs(shape, generator)
        return _coordinates(logs, absent), self._log_density_at_logs(logs)

    def _keep_inside(self, draws: Tensor) -> Tensor:
        absent = self.float()._log_probs() == -math.inf
        return torch.where(absent, draws, draws.clamp(min=_least_coordinate(draws.dtype)))

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        zero = value == 0
        logs = value.masked_fill(zero, _least_coordinate(value.dtype)).log()
        return self._log_density_at_logs(
            torch.where(zero & (self._log_probs() == -math.inf), -math.inf, logs)
        )

    def _log_density_at_logs(self, logs: Tensor) -> Tensor:
        return self._log_density_of_logs(logs) - logs.nan_to_num(math.nan, math.inf, 0.0).sum(-1)

    def _paired_scores(self, other: Any, count: int, generator: Any) -> tuple[bool, Tensor, Tensor]:
        if isinstance(other, RelaxedOneHotCategorical):  # The logs have the same KL, and do not underflow.
            return self.base_dist._paired_scores(other.base_dist, count, generator)
        return super()._paired_scores(other, count, generator)

    def _deterministic_sample(self) -> Tensor:
        return _coordinates(*self._tempered(0.0))


def _least_coordinate(dtype: torch.dtype) -> float:
    """Far enough above the least float that the gradient of a score, some multiple of 1 / x, stays finite."""
    return {torch.float16: 2.0**-24, torch.float64: 2.0**-1000}.get(dtype, 2.0**-110)


def _coordinates(logs: Tensor, absent: Tensor) -> Tensor:
    return logs.clamp(min=math.log(_least_coordinate(logs.dtype))).exp().masked_fill(absent, 0)
