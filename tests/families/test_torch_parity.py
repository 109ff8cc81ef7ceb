"""Replacing torch.distributions with tensordist keeps working code working."""

import inspect

import torch

import tensordist as td
from tests.cases import ORDINARY
from tests.families.crossing import each


def has_twin(case):
    try:
        return case.build().to_torch() is not None
    except NotImplementedError:
        return False


TWINNED = [case for case in ORDINARY if has_twin(case)]


@each(TWINNED)
def test_round_trip_through_torch(case):
    d = case.build()
    twin = d.to_torch()
    assert type(twin).__module__.startswith("torch.")
    assert (twin.batch_shape, twin.event_shape) == (d.batch_shape, d.event_shape)
    draws = d.sample((20,))
    assert twin.sample().dtype == draws.dtype
    torch.testing.assert_close(twin.log_prob(draws).double(), d.log_prob(draws), rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(td.from_torch(twin).log_prob(draws), d.log_prob(draws))


@each([case for case in TWINNED if type(case.build().to_torch()).__name__ == type(case.build()).__name__])
def test_torch_interface(case):
    d = case.build()
    twin = d.to_torch()
    theirs = list(inspect.signature(type(twin)).parameters)
    assert list(inspect.signature(type(d)).parameters)[: len(theirs)] == theirs
    assert d.has_rsample or not twin.has_rsample
    assert d.has_enumerate_support or not twin.has_enumerate_support
    assert twin.arg_constraints.keys() <= d.arg_constraints.keys()
    for name in twin.arg_constraints:
        if hasattr(twin, name):
            assert torch.as_tensor(getattr(d, name)).shape == torch.as_tensor(getattr(twin, name)).shape
    missing = {name for name in dir(twin) if not name.startswith("_")} - set(dir(d))
    missing.discard("clear_cache")  # Importing Pyro adds this to torch's classes.
    assert missing <= {"base_dist", "transforms"}  # torch builds some families from others, and we do not.


@each([case for case in ORDINARY if isinstance(case.build().sample(), torch.Tensor)])
def test_inside_torch_wrappers(case):
    d = case.build()
    d = d.expand(2, *d.shape)
    wrapped = torch.distributions.Independent(d, 1).expand((4, *d.shape[:-1]))
    draws = wrapped.sample()
    torch.testing.assert_close(wrapped.log_prob(draws), d.log_prob(draws).sum(-1))
