"""A whole update of PPO and of SAC, networks and optimiser included, against the same on torch.distributions."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributions as td

import tensordist
from benchmarks.timing import OURS, Runner, Work

OBSERVATIONS, ACTIONS = 17, 6


def _network(inputs: int, width: int, outputs: int) -> nn.Module:
    hidden = nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def _ppo(policy_of: Callable[[Tensor, Tensor], Any], rows: int, device: torch.device) -> Runner:
    actor, critic = _network(OBSERVATIONS, 64, ACTIONS).to(device), _network(OBSERVATIONS, 64, 1).to(device)
    log_scale = torch.zeros(ACTIONS, device=device, requires_grad=True)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_scale], 1e-5)
    observations, (advantages, returns) = (
        torch.randn(rows, OBSERVATIONS, device=device),
        torch.randn(2, rows, device=device),
    )
    with torch.no_grad():
        old = policy_of(actor(observations), log_scale)
        actions = old.sample()
        old_log_probs = old.log_prob(actions)

    def update() -> None:
        policy = policy_of(actor(observations), log_scale)
        ratios = (policy.log_prob(actions) - old_log_probs).exp()
        gain = torch.minimum(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages).mean()
        error = (critic(observations).squeeze(-1) - returns).square().mean()
        _descend(optimiser, 0.5 * error - gain - 0.01 * policy.entropy().mean())

    return update


def _sac(act: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], rows: int, device: torch.device) -> Runner:
    actor = _network(OBSERVATIONS, 256, 2 * ACTIONS).to(device)
    critics = nn.ModuleList(_network(OBSERVATIONS + ACTIONS, 256, 1) for _ in range(2)).to(device)
    targets = copy.deepcopy(critics)
    for_actor, for_critics = (torch.optim.Adam(part.parameters(), 1e-5) for part in (actor, critics))
    now, later = torch.randn(2, rows, OBSERVATIONS, device=device)
    taken, rewards = torch.randn(rows, ACTIONS, device=device).tanh(), torch.randn(rows, device=device)

    def values(networks: nn.ModuleList, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([network(torch.cat([observations, actions], -1)) for network in networks], -1)

    def soft_value(networks: nn.ModuleList, observations: Tensor) -> Tensor:
        loc, log_scale = actor(observations).chunk(2, -1)
        actions, log_probs = act(loc, log_scale.exp())
        return values(networks, observations, actions).amin(-1) - 0.2 * log_probs

    def update() -> None:
        with torch.no_grad():
            wanted = rewards + 0.99 * soft_value(targets, later)
        _descend(for_critics, (values(critics, now, taken) - wanted[:, None]).square().mean())
        _descend(for_actor, -soft_value(critics, now).mean())
        with torch.no_grad():
            for target, weight in zip(targets.parameters(), critics.parameters()):
                target.lerp_(weight, 0.005)

    return update


def _torch_squashed(loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    policy = td.Independent(
        td.TransformedDistribution(td.Normal(loc, scale), td.TanhTransform(cache_size=1)), 1
    )
    actions = policy.rsample()
    return actions, policy.log_prob(actions)


def works(device: torch.device) -> Iterator[Work]:
    updates: dict[str, tuple[Any, Any, Any]] = {
        "PPO, Normal": (
            _ppo,
            lambda loc, log_scale: tensordist.Normal(loc, log_scale.exp(), event_dims=1),
            lambda loc, log_scale: td.Independent(td.Normal(loc, log_scale.exp()), 1),
        ),
        "PPO, Categorical": (
            _ppo,
            lambda logits, _: tensordist.Categorical(logits=logits),
            lambda logits, _: td.Categorical(logits=logits),
        ),
        "SAC": (
            _sac,
            lambda loc, scale: tensordist.TanhNormal(loc, scale, event_dims=1).rsample_and_log_prob(),
            _torch_squashed,
        ),
    }
    for name, (update, ours, theirs) in updates.items():
        runners = {OURS: update(ours, 256, device), "torch": update(theirs, 256, device)}
        yield Work(name, "256 rows", None, runners)
