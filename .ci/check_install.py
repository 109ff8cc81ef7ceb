"""Use an installed tensordist as a user would, with every extra made unimportable."""

import sys
from pathlib import Path

sys.modules.update(
    dict.fromkeys(["scipy", "pyro", "matplotlib", "gymnasium", "tensordict", "torchrl", "mpmath"])
)

import torch

import tensordist

site = Path(sys.argv[1]).resolve()
assert Path(tensordist.__file__).resolve().is_relative_to(site), tensordist.__file__
for package in ("tensordist", "containers", "kl_registry"):
    assert (site / package / "py.typed").exists(), package
assert tensordist.backend() == sys.argv[2], f"the back end is {tensordist.backend()}"

batch = tensordist.TensorDict(
    {"policy": tensordist.TanhNormal(torch.zeros(8, 2), 1.0, event_dims=1)}, shape=(8,)
)
tensordist.save(batch.view(2, 4)[1], "batch.safetensors")
policy = tensordist.load("batch.safetensors")["policy"]
assert policy.log_prob(policy.sample()).shape == (4,)
print("works from", site)
