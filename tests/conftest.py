import pytest
import torch


@pytest.fixture(autouse=True)
def fixed_settings():
    """Seed every test, and undo the change to torch's validation default that TorchRL and Pyro make on import."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(True)
