"""A small recurrent state-space model of Pendulum in the manner of DreamerV3, learnt from random play."""

import argparse

import gymnasium as gym
import torch
from torch import Tensor, nn
from tqdm import trange

import tensordist as td

ENVS, EPISODE, LENGTH, MINIBATCH, IMAGINED = 32, 50, 12, 32, 5
WIDTH, GROUPS, CLASSES, BINS = 64, 8, 8, 41
FREE_NATS, DYNAMICS_WEIGHT, REPRESENTATION_WEIGHT, LEARNING_RATE = 1.0, 0.5, 0.1, 5e-3


class State(td.TensorDataClass):
    memory: Tensor
    code: Tensor

    def features(self) -> Tensor:
        return torch.cat([self.memory, self.code.flatten(-2)], -1)


def network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.LayerNorm(WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


def latent(logits: Tensor) -> td.OneHotCategoricalStraightThrough:
    logits = logits.unflatten(-1, (GROUPS, CLASSES))
    return td.OneHotCategoricalStraightThrough(logits=logits, unimix=0.01, event_dims=1)


class WorldModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        code = GROUPS * CLASSES
        self.cell, self.encoder = nn.GRUCell(code + 1, WIDTH), network(3, WIDTH)
        self.prior, self.posterior = network(WIDTH, code), network(2 * WIDTH, code)
        self.decoder, self.reward_head = network(WIDTH + code, 3), network(WIDTH + code, BINS)

    def advance(self, state: State, action: Tensor) -> Tensor:
        return self.cell(torch.cat([state.code.flatten(-2), action], -1), state.memory)

    def reward(self, state: State) -> td.TwoHot:
        return td.TwoHot(self.reward_head(state.features()), low=-3.0, high=3.0)

    def observe(self, steps: td.TensorDict) -> tuple[State, td.OneHotCategoricalStraightThrough]:
        """The states and the posteriors along sequences. Like `steps`, both have shape (time, batch)."""
        blank = State(memory=torch.zeros(WIDTH), code=torch.zeros(GROUPS, CLASSES)).expand(steps.shape[1:])
        state, states, posteriors = blank, [], []
        for step, seen in zip(steps, self.encoder(steps["obs"]), strict=True):
            state = torch.where(step["first"], blank, state)  # A new episode starts with no memory.
            memory = self.advance(state, step["action"])
            posterior = latent(self.posterior(torch.cat([memory, seen], -1)))
            state = State(memory=memory, code=posterior.rsample(), shape=step.shape)
            states.append(state)
            posteriors.append(posterior)
        return torch.stack(states), torch.stack(posteriors)

    def imagine(self, state: State, action: Tensor) -> State:
        memory = self.advance(state, action)
        return State(memory=memory, code=latent(self.prior(memory)).mode, shape=state.shape)

    def loss(self, steps: td.TensorDict) -> Tensor:
        states, posterior = self.observe(steps)
        prior = latent(self.prior(states.memory))
        decoded = td.Normal(self.decoder(states.features()), 0.1, event_dims=1)
        fit = decoded.log_prob(steps["obs"]) + self.reward(states).log_prob(steps["reward"])
        # KL balancing moves the prior faster than the posterior. Free bits leave a small KL alone.
        dynamics = td.kl_divergence(posterior.detach(), prior).clamp(min=FREE_NATS)
        representation = td.kl_divergence(posterior, prior.detach()).clamp(min=FREE_NATS)
        return (DYNAMICS_WEIGHT * dynamics + REPRESENTATION_WEIGHT * representation - fit).mean()


def play(seed: int, count: int) -> td.TensorDict:
    """Steps of shape (count, ENVS). Each has an observation, and the action and reward that led to it."""
    envs = gym.make_vec("Pendulum-v1", ENVS, vectorization_mode="sync", max_episode_steps=EPISODE)
    envs.reset(seed=seed)
    steps, first = [], torch.zeros(ENVS, dtype=torch.bool)
    for _ in range(count):
        action = td.Uniform(-2.0, 2.0).sample((ENVS, 1)).masked_fill(first[:, None], 0.0)
        obs, reward, _, timed_out, _ = envs.step(action.numpy())
        obs = torch.as_tensor(obs) / torch.tensor([1.0, 1.0, 4.0])  # The velocity reaches 8.
        steps.append(td.TensorDict(obs=obs, action=action, reward=reward, first=first, shape=(ENVS,)))
        first = torch.as_tensor(timed_out)  # Gymnasium spends the next step on the reset.
    return torch.stack(steps).float()


@torch.no_grad()
def evaluate(model: WorldModel, seed: int) -> float:
    """From each step of fresh episodes, imagine the next few from their actions alone."""
    steps = play(seed, EPISODE)
    state = model.observe(steps[:-IMAGINED])[0].flatten()
    for ahead in range(1, IMAGINED + 1):
        future = steps[ahead : EPISODE - IMAGINED + ahead].flatten()
        state = model.imagine(state, future["action"])
    return 1 - ((model.reward(state).mean - future["reward"]).square().mean() / future["reward"].var()).item()


def train(seed: int = 0, updates: int = 800) -> float:
    """The share of the reward's variance that the model explains five steps ahead; a constant explains 0."""
    torch.manual_seed(seed)
    replay, model = play(seed, 400), WorldModel()
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.1, updates)
    for _ in (progress := trange(updates, desc="world model")):
        times = torch.randint(len(replay) - LENGTH, (MINIBATCH,)) + torch.arange(LENGTH)[:, None]
        loss = model.loss(replay[times, torch.randint(ENVS, (MINIBATCH,))])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
    return evaluate(model, seed + 10_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=800)
    options = parser.parse_args()
    if options.updates < 1 or options.seed < 0:
        parser.error("--updates must be at least 1, and --seed at least 0")
    torch.set_num_threads(1)  # The networks are too small to gain from more.
    print(f"reward variance explained {IMAGINED} steps ahead: {train(options.seed, options.updates):.3f}")
