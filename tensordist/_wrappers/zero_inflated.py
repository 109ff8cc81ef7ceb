from __future__ import annotations

from torch import Generator, Size, Tensor

from tensordist._kernels.zero_inflation import inflated_log_prob, inflated_log_prob_of_weight
from tensordist._wrappers._zero_modified import ZeroModified


class ZeroInflated(ZeroModified):
    """Zero with probability `probs`, and otherwise a sample of `base`, which may be zero too.

    Over a continuous base, zero is an atom, and `log_prob` gives the log of its mass there.

    >>> d = tensordist.ZeroInflated(tensordist.Poisson(2.0), probs=0.25)
    >>> d.log_prob(0.0).exp(), d.mean
    (tensor(0.3515), tensor(1.5000))
    """

    def _log_weight(self) -> Tensor:
        return self._log_failure()

    def _log_zero(self) -> Tensor:
        return self._log_prob(self._zero())

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        samples = self._base_sample(shape, generator)
        return samples.masked_fill(self._uniform(shape, generator) < self._success(), 0)

    def _log_prob(self, value: Tensor) -> Tensor:
        given, is_logit = self._given()
        inflate = inflated_log_prob if is_logit else inflated_log_prob_of_weight
        return inflate(self._base_log_term(value), value, given)

    def _mode(self) -> Tensor:
        return self._best_candidate()[0]  # No peak of the base is cut off.
