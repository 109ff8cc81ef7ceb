"""PPO on CartPole, with the acting distributions stored in the rollout beside the observations."""

import argparse

import gymnasium as gym
import torch
from torch import Tensor, nn
from tqdm import trange

import tensordist as td

ENVS, HORIZON, MINIBATCH, EPOCHS = 16, 64, 256, 10
DISCOUNT, TRACE_DECAY, CLIP, MOST_KL, LEARNING_RATE = 0.99, 0.9, 0.2, 0.02, 2e-3


def network(outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor, self.critic = network(2), network(1)

    def policy(self, obs: Tensor) -> td.Categorical:
        return td.Categorical(logits=self.actor(obs))

    def value(self, obs: Tensor) -> Tensor:
        # Values reach 100, which an unscaled network is slow to learn.
        return 10 * self.critic(obs).squeeze(-1)


@torch.no_grad()
def collect(agent: Agent, envs: gym.vector.VectorEnv, obs: Tensor) -> tuple[td.TensorDict, Tensor]:
    """One container of shape (HORIZON, ENVS), and the observations to go on from."""
    steps = []
    for _ in range(HORIZON):
        policy = agent.policy(obs)
        action = policy.sample()
        next_obs, reward, fell, timed_out, info = envs.step(action.numpy())
        reached = next_obs.copy()
        for env in (fell | timed_out).nonzero()[0]:
            reached[env] = info["final_obs"][env]
        step = {"obs": obs, "policy": policy, "action": action, "reward": reward, "reached": reached}
        steps.append(td.TensorDict(step, shape=(ENVS,), fell=fell, done=fell | timed_out))
        obs = torch.as_tensor(next_obs)
    return torch.stack(steps).float(), obs


@torch.no_grad()
def add_advantages(agent: Agent, rollout: td.TensorDict) -> None:
    """Generalised advantage estimation. An episode that timed out is still worth its last state's value."""
    value = agent.value(rollout["obs"])
    advantage = rollout["reward"] + DISCOUNT * agent.value(rollout["reached"]) * ~rollout["fell"] - value
    for t in reversed(range(HORIZON - 1)):
        advantage[t] += DISCOUNT * TRACE_DECAY * advantage[t + 1] * ~rollout["done"][t]
    rollout["target"] = value + advantage
    rollout["advantage"] = (advantage - advantage.mean()) / (advantage.std() + 1e-8)


def improve(agent: Agent, optimiser: torch.optim.Optimizer, rollout: td.TensorDict) -> float:
    """Take clipped steps until the policy has moved too far from the one that acted. Returns that KL."""
    for _ in range(EPOCHS):
        for index in torch.randperm(rollout.numel()).split(MINIBATCH):
            batch = rollout.flatten()[index]  # The stored distributions are indexed with everything else.
            policy, action, advantage = agent.policy(batch["obs"]), batch["action"], batch["advantage"]
            ratio = (policy.log_prob(action) - batch["policy"].log_prob(action)).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage).mean()
            value_loss = nn.functional.huber_loss(agent.value(batch["obs"]), batch["target"])
            optimiser.zero_grad()
            (value_loss - gain).backward()
            optimiser.step()
        with torch.no_grad():
            moved = td.kl_divergence(rollout["policy"], agent.policy(rollout["obs"])).mean().item()
        if moved > MOST_KL:
            break
    return moved


@torch.no_grad()
def evaluate(agent: Agent, seed: int, episodes: int = 20) -> float:
    envs = gym.make_vec("CartPole-v1", episodes, vectorization_mode="sync")
    obs, _ = envs.reset(seed=seed)
    returns, running = torch.zeros(episodes), torch.ones(episodes, dtype=torch.bool)
    while running.any():
        action = agent.policy(torch.as_tensor(obs)).deterministic_sample
        obs, reward, fell, timed_out, _ = envs.step(action.numpy())
        returns += torch.as_tensor(reward) * running
        running &= ~torch.as_tensor(fell | timed_out)
    return returns.mean().item()


def train(seed: int = 0, updates: int = 100) -> float:
    """The mean return of 20 evaluation episodes after training; 500 is the most there is."""
    torch.manual_seed(seed)
    reset_at_once = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    envs = gym.make_vec("CartPole-v1", ENVS, vectorization_mode="sync", vector_kwargs=reset_at_once)
    obs, agent = torch.as_tensor(envs.reset(seed=seed)[0]), Agent()
    optimiser = torch.optim.Adam(agent.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, updates)
    for _ in (progress := trange(updates, desc="PPO")):
        rollout, obs = collect(agent, envs, obs)
        add_advantages(agent, rollout)
        moved = improve(agent, optimiser, rollout)
        schedule.step()
        progress.set_postfix(kl=f"{moved:.4f}", falls=int(rollout["fell"].sum()))
    return evaluate(agent, seed + 10_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=100)
    options = parser.parse_args()
    if options.updates < 1 or options.seed < 0:
        parser.error("--updates must be at least 1, and --seed at least 0")
    torch.set_num_threads(1)  # The networks are too small to gain from more.
    print(f"mean evaluation return: {train(options.seed, options.updates):.1f}")
