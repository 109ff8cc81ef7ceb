"""Soft actor-critic on Pendulum, with a TanhNormal policy and a container as the replay buffer."""

import argparse
import copy

import gymnasium as gym
import torch
from torch import Tensor, nn
from tqdm import trange

import tensordist as td

WIDTH, CAPACITY, MINIBATCH, RANDOM_STEPS = 64, 10_000, 128, 500
DISCOUNT, TRACKING, LEARNING_RATE, TARGET_ENTROPY = 0.98, 0.02, 3e-3, -1.0


class Transition(td.TensorDataClass):
    obs: Tensor
    action: Tensor
    reward: Tensor
    reached: Tensor


def network(inputs: int, outputs: int) -> nn.Sequential:
    hidden = [nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(WIDTH, outputs))


def values(critics: nn.ModuleList, obs: Tensor, action: Tensor) -> Tensor:
    """Each critic's estimate, along the last dimension."""
    inputs = torch.cat([obs, action], -1)
    return torch.cat([critic(inputs) for critic in critics], -1)


class Agent:
    def __init__(self) -> None:
        self.actor, self.critics = network(3, 2), nn.ModuleList([network(4, 1), network(4, 1)])
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(-1.0))
        self.actor_weights = [*self.actor.parameters(), self.log_temperature]
        self.actor_optimiser = torch.optim.Adam(self.actor_weights, LEARNING_RATE, fused=True)
        self.critic_optimiser = torch.optim.Adam(self.critics.parameters(), LEARNING_RATE, fused=True)

    def policy(self, obs: Tensor) -> td.TanhNormal:
        loc, log_scale = self.actor(obs).chunk(2, -1)
        return td.TanhNormal(loc, log_scale.clamp(-5, 2).exp(), low=-2.0, high=2.0, event_dims=1)

    def improve(self, batch: Transition) -> None:
        temperature = self.log_temperature.detach().exp()
        with torch.no_grad():  # Pendulum only ever times out, so every state reached has a value.
            action, log_prob = self.policy(batch.reached).rsample_and_log_prob()
            future = values(self.targets, batch.reached, action).amin(-1) - temperature * log_prob
        errors = values(self.critics, batch.obs, batch.action) - (batch.reward + DISCOUNT * future)[:, None]
        self.critic_optimiser.zero_grad()
        errors.square().mean().backward()
        self.critic_optimiser.step()

        # The log-probability is taken before the tanh, so it is exact even where the action rounds onto a bound.
        action, log_prob = self.policy(batch.obs).rsample_and_log_prob()
        actor_loss = temperature * log_prob - values(self.critics, batch.obs, action).amin(-1)
        temperature_loss = -self.log_temperature * (log_prob.detach() + TARGET_ENTROPY)
        self.actor_optimiser.zero_grad()
        (actor_loss + temperature_loss).mean().backward(inputs=self.actor_weights)
        self.actor_optimiser.step()

        for target, weight in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            target.lerp_(weight.detach(), TRACKING)


@torch.no_grad()
def evaluate(agent: Agent, seed: int, episodes: int = 20) -> float:
    envs = gym.make_vec("Pendulum-v1", episodes, vectorization_mode="sync")
    obs, _ = envs.reset(seed=seed)
    total, over = 0.0, False
    while not over:
        action = agent.policy(torch.as_tensor(obs)).deterministic_sample
        obs, reward, _, timed_out, _ = envs.step(action.numpy())
        total, over = total + float(reward.mean()), timed_out.all()
    return total


def train(seed: int = 0, steps: int = 6000) -> float:
    """The mean return of 20 evaluation episodes after training; doing nothing earns about -1200."""
    torch.manual_seed(seed)
    env, agent = gym.make("Pendulum-v1"), Agent()
    obs, _ = env.reset(seed=seed)
    blank = Transition(obs=torch.zeros(3), action=torch.zeros(1), reward=0.0, reached=torch.zeros(3))
    buffer, earned = blank.expand(CAPACITY).clone(), 0.0
    for step in (progress := trange(steps, desc="SAC")):
        exploring = step < RANDOM_STEPS
        policy = td.Uniform([-2.0], [2.0]) if exploring else agent.policy(torch.as_tensor(obs))
        action = policy.sample()
        reached, reward, _, timed_out, _ = env.step(action.numpy())
        buffer[step % CAPACITY] = Transition(obs=obs, action=action, reward=float(reward), reached=reached)
        obs, earned = reached, earned + reward
        if timed_out:
            progress.set_postfix(episode_return=f"{earned:.0f}")
            obs, earned = env.reset()[0], 0.0
        if not exploring:
            agent.improve(buffer[torch.randint(min(step + 1, CAPACITY), (MINIBATCH,))])
    return evaluate(agent, seed + 10_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=6000)
    options = parser.parse_args()
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    torch.set_num_threads(1)  # The networks are too small to gain from more.
    print(f"mean evaluation return: {train(options.seed, options.steps):.1f}")
