"""What a fit minimises in each row: minus the mean log-probability, and a barrier at a support that moves."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tensordist._core.support import atoms_of, bounds, innermost
from tensordist._fitting.parameters import Layout, with_values

_NUMBERS_AT_ONCE = 2**21


@dataclass
class Likelihood:
    """`data` and `weights` start with the shape (n, rows), and so does `template`, where n may be 1."""

    template: Any
    layout: Layout
    data: Any
    weights: Tensor
    # Which of the support's two ends depend on the parameters, and how hard the data push them away.
    moving_ends: tuple[int, ...] = ()
    barrier: float = 0.0

    def rows(self, index: Tensor) -> Likelihood:
        """For indices in increasing order."""
        if len(index) == self.weights.shape[1]:
            return self
        parts = {name: getattr(self, name)[:, index] for name in ("template", "data", "weights")}
        return replace(self, **parts)

    def distribution(self, vector: Tensor) -> Any:
        return with_values(self.template, self.layout.values(self.template, vector[None]))

    def with_moving_ends(self, vector: Tensor) -> Likelihood:
        ends = bounds(innermost(self.distribution(vector.clone().requires_grad_()).support))
        moving = [side for side, end in enumerate(ends) if isinstance(end, Tensor) and end.requires_grad]
        return replace(self, moving_ends=tuple(moving))

    def log_probs(self, d: Any) -> Tensor:
        return d.log_prob(self.data).masked_fill(self.weights == 0, 0)  # type: ignore[no-any-return]

    def gaps(self, d: Any) -> list[Tensor]:
        """How far each observation is inside each moving end. It is inf for one that may lie on it."""
        if not self.moving_ends:
            return []
        support, shape = innermost(d.support), self.weights.shape
        is_exempt = (self.weights == 0).reshape(*shape, *[1] * (self.data.ndim - 2))
        for atom in atoms_of(support):
            is_exempt = is_exempt | (self.data == atom)
        gaps = [(1 - 2 * side) * (self.data - bounds(support)[side]) for side in self.moving_ends]
        return [gap.masked_fill(is_exempt, math.inf).reshape(*shape, -1).amin(-1) for gap in gaps]

    def _barriers(self, d: Any) -> list[Tensor]:
        """Each grows as -log(gap) towards an end, and is 0 once that is infinitely far."""
        if not self.moving_ends:
            return []
        spread = (self.data.amax(0) - self.data.amin(0)).reshape(self.weights.shape[1], -1).amax(-1)
        spread = spread.masked_fill(spread == 0, 1)
        return [torch.log1p(spread / gap.masked_fill(gap <= 0, math.inf).amin(0)) for gap in self.gaps(d)]

    def loss(self, vector: Tensor) -> Tensor:
        d = self.distribution(vector)
        return self.barrier * sum(self._barriers(d)) - (self.weights * self.log_probs(d)).sum(0)

    def loss_and_gradient(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        vector = vector.detach().requires_grad_()
        loss = self.loss(vector)
        return loss.detach(), _gradient(loss, vector)

    def information(self, vector: Tensor) -> Tensor:
        """The mean outer product of the observations' gradients, which stands in for the Hessian."""
        (count, rows), size = self.weights.shape, vector.shape[-1]
        total = vector.new_zeros(rows, size, size)
        step = max(1, _NUMBERS_AT_ONCE // (rows * size))
        template = self.template.expand(count, rows)
        for start in range(0, count, step):
            part, data, weights = (x[start : start + step] for x in (template, self.data, self.weights))
            vectors = vector.expand(len(weights), -1, -1).clone().requires_grad_()
            log_probs = with_values(part, self.layout.values(part, vectors)).log_prob(data)
            scores = _gradient(log_probs.masked_fill(weights == 0, 0) * weights.sqrt(), vectors)
            total += torch.einsum("nri,nrj->rij", scores, scores)
        return total

    def stiffness(self, vector: Tensor) -> Tensor:
        """The part of the barrier's Hessian that grows without limit towards an end."""
        vector = vector.detach().requires_grad_()
        total = vector.new_zeros(*vector.shape, vector.shape[-1])
        for barrier in self._barriers(self.distribution(vector)) if self.moving_ends else ():
            push = _gradient(barrier, vector)
            total += self.barrier * push[:, :, None] * push[:, None, :]
        return total


def _gradient(terms: Tensor, vector: Tensor) -> Tensor:
    if not terms.requires_grad:
        return torch.zeros_like(vector)
    return torch.autograd.grad(terms.sum(), vector, retain_graph=True, materialize_grads=True)[0]
