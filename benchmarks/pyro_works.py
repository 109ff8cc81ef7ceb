"""Against Pyro: steps of SVI with one model and guide on either's classes, and the families that only it has."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyro
import torch
from pyro.infer import SVI, Trace_ELBO, TraceEnum_ELBO
from torch.distributions import constraints

import tensordist
from benchmarks.timing import OURS, Work
from benchmarks.training_works import with_backward

Make = Callable[..., Any]  # From a family's name and arguments to a distribution for `pyro.sample`.
Programs = tuple[Callable[[], None], Callable[[], None]]

MAKERS: dict[str, Make] = {
    OURS: lambda name, *arguments: getattr(tensordist, name)(*arguments).to_pyro(),
    "Pyro": lambda name, *arguments: getattr(pyro.distributions, name)(*arguments),
}


def _positive(name: str, *shape: int) -> Any:
    return pyro.param(name, lambda: torch.ones(shape), constraint=constraints.positive)


def _eight_schools(make: Make, prefix: str) -> Programs:
    # The coaching experiments of Rubin (1981).
    effects = torch.tensor([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
    errors = torch.tensor([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])

    def model() -> None:
        mu, tau = pyro.sample("mu", make("Normal", 0.0, 5.0)), pyro.sample("tau", make("HalfCauchy", 5.0))
        with pyro.plate("schools", 8):
            eta = pyro.sample("eta", make("Normal", 0.0, 1.0))
            pyro.sample("effects", make("Normal", mu + tau * eta, errors), obs=effects)

    def site(name: str, family: str, *shape: int) -> None:
        loc = pyro.param(f"{prefix}{name} loc", lambda: torch.zeros(shape))
        pyro.sample(name, make(family, loc, _positive(f"{prefix}{name} scale", *shape)))

    def guide() -> None:
        site("mu", "Normal")
        site("tau", "LogNormal")
        with pyro.plate("schools", 8):
            site("eta", "Normal", 8)

    return model, guide


def _mixture(make: Make, prefix: str) -> Programs:
    data = torch.randn(500) + 4 * torch.randint(3, (500,))

    def model() -> None:
        weights = pyro.sample("weights", make("Dirichlet", torch.ones(3)))
        with pyro.plate("components", 3):
            locs = pyro.sample("locs", make("Normal", 0.0, 10.0))
        with pyro.plate("data", len(data)):
            choice = pyro.sample("choice", make("Categorical", weights), infer={"enumerate": "parallel"})
            pyro.sample("points", make("Normal", locs[choice], 1.0), obs=data)

    def guide() -> None:
        pyro.sample("weights", make("Dirichlet", _positive(f"{prefix}counts", 3)))
        with pyro.plate("components", 3):
            centres = pyro.param(f"{prefix}centres", lambda: torch.tensor([0.0, 4.0, 8.0]))
            pyro.sample("locs", make("Normal", centres, _positive(f"{prefix}widths", 3)))

    return model, guide


def _sparse_gamma(make: Make, prefix: str) -> Programs:
    """Counts as a product of two sparse gamma factors."""
    rows, factors, columns = 100, 15, 200
    counts = torch.poisson(torch.full((rows, columns), 3.0))

    def model() -> None:
        weights = pyro.sample("weights", make("Gamma", 0.1, 0.3).expand([factors, columns]).to_event(2))
        with pyro.plate("rows", rows):
            loadings = pyro.sample("loadings", make("Gamma", 0.1, 0.1).expand([factors]).to_event(1))
            pyro.sample("counts", make("Poisson", loadings @ weights).to_event(1), obs=counts)

    def site(name: str, event_dims: int, *shape: int) -> None:
        concentration, rate = (
            _positive(f"{prefix}{name} {part}", *shape) for part in ("concentration", "rate")
        )
        pyro.sample(name, make("Gamma", concentration, rate).to_event(event_dims))

    def guide() -> None:
        site("weights", 2, factors, columns)
        with pyro.plate("rows", rows):
            site("loadings", 1, rows, factors)

    return model, guide


def works(device: torch.device) -> Iterator[Work]:
    if device.type != "cpu":
        return
    for name, size, programs, loss in (
        ("eight schools", "8", _eight_schools, Trace_ELBO),
        ("enumerated mixture", "500x3", _mixture, TraceEnum_ELBO),
        ("sparse gamma", "100x15x200", _sparse_gamma, Trace_ELBO),
    ):
        pyro.clear_param_store()
        runners = {
            library: SVI(
                *programs(make, library), pyro.optim.Adam({"lr": 1e-3}), loss(max_plate_nesting=1)
            ).step
            for library, make in MAKERS.items()
        }
        yield Work(name, size, 1, runners)


def families(device: torch.device) -> Iterator[Work]:
    """Construct, `log_prob` and backward."""

    def learned(low: float, high: float, *shape: int) -> Any:
        return (low + (high - low) * torch.rand(shape, device=device)).requires_grad_()

    for count in (256, 100_000):
        real, first, second = learned(-2, 2, count), learned(0.5, 5, count), learned(0.5, 5, count)
        trials, rows = torch.randint_like(real, 1, 40), count // 4
        cutpoints = torch.linspace(-2, 2, 4, device=device, requires_grad=True)
        tril = (learned(-0.5, 0.5, 4, 4).tril(-1) + torch.eye(4, device=device)).detach().requires_grad_()
        for name, arguments in {
            "AsymmetricLaplace": (real, first, second),
            "BetaBinomial": (first, second, trials),
            "DirichletMultinomial": (learned(0.5, 5, rows, 4), trials[:rows]),
            "GammaPoisson": (first, second),
            "MultivariateStudentT": (learned(3, 9, rows), learned(-2, 2, rows, 4), tril),
            "OrderedLogistic": (real, cutpoints),
        }.items():
            value = getattr(tensordist, name)(*arguments).sample()
            runners = {
                library: with_backward(partial(_log_prob, getattr(module, name), arguments, value))
                for library, module in ((OURS, tensordist), ("Pyro", pyro.distributions))
            }
            yield Work(name, f"{count:,}", 1.0, runners, "Pyro's families")


def _log_prob(family: Any, arguments: tuple[Any, ...], value: torch.Tensor) -> tuple[torch.Tensor]:
    return (family(*arguments).log_prob(value),)
