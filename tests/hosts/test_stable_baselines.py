"""The recipe under test is the code block of the manual."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

sb3 = pytest.importorskip("stable_baselines3")
gym = pytest.importorskip("gymnasium")
PAGE = Path(__file__).parents[2] / "docs" / "reinforcement-learning.md"


@pytest.fixture(scope="module")
def recipe():
    code = re.search(r"## Stable-Baselines3.*?```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]
    names = {"__name__": "__main__"}
    exec(code, names)
    return names


class Aim(gym.Env):
    """One step, which pays more the nearer the action is to a target."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, action_space, target):
        self.action_space, self.target = action_space, np.array(target)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), -float(np.abs(action - self.target).sum()), True, False, {}


@pytest.mark.parametrize(
    ("space", "target"),
    [
        (gym.spaces.Box(2, 6, (2,)), [3, 5]),
        (gym.spaces.Discrete(4), 2),
        (gym.spaces.MultiDiscrete([2, 3]), [1, 2]),
        (gym.spaces.MultiBinary(3), [1, 0, 1]),
    ],
    ids=["Box", "Discrete", "MultiDiscrete", "MultiBinary"],
)
@pytest.mark.parametrize("algorithm", ["PPO", "A2C"])
def test_it_learns(recipe, algorithm, space, target):
    envs = sb3.common.vec_env.DummyVecEnv([lambda: Aim(space, target)] * 16)
    options = {"n_steps": 4, "learning_rate": 5e-3, "policy_kwargs": {"net_arch": [8]}, "device": "cpu"}
    if algorithm == "PPO":
        options["n_epochs"] = 2
    model = getattr(sb3, algorithm)(recipe["HeadPolicy"], envs, seed=0, **options).learn(1600)
    action, _ = model.predict(np.ones(1, np.float32), deterministic=True)
    np.testing.assert_allclose(action, target, atol=0.4)


def test_a_saved_model_acts_the_same(recipe, tmp_path):
    model, obs = recipe["model"], torch.randn(5, 3).numpy()
    model.save(tmp_path / "model")
    loaded = sb3.PPO.load(tmp_path / "model", device="cpu")
    np.testing.assert_equal(loaded.predict(obs, deterministic=True), model.predict(obs, deterministic=True))


def test_the_first_ratio_is_one_in_saturation(recipe):
    policy = sb3.PPO(recipe["HeadPolicy"], "Pendulum-v1", device="cpu").policy
    torch.nn.init.constant_(policy.action_net.linear.bias, 12.0)
    obs = torch.randn(100, 3)
    actions, _, recorded = policy(obs)
    assert actions.max() > 1.9999
    assert recorded.isfinite().all()
    assert torch.equal(policy.evaluate_actions(obs, actions)[1], recorded)
