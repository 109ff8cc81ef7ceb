import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tensordist as td

torchrl = pytest.importorskip("torchrl")

from tensordict import TensorDict  # noqa: E402
from tensordict.nn import NormalParamExtractor, TensorDictModule  # noqa: E402
from torchrl import data, objectives  # noqa: E402
from torchrl.envs import ExplorationType, set_exploration_type  # noqa: E402
from torchrl.modules import ProbabilisticActor, ValueOperator  # noqa: E402

ROWS = 128
FIXED_TEMPERATURE = {"fixed_alpha": True, "delay_qvalue": False}
CONTINUOUS = {
    "TanhNormal": (td.TanhNormal, {"event_dims": 1}),
    "TanhNormal with bounds": (td.TanhNormal, {"low": -2.0, "high": torch.ones(3), "event_dims": 1}),
    "Normal": (td.Normal, {"event_dims": 1}),
    "TruncatedNormal": (td.TruncatedNormal, {"low": -1.0, "high": 1.0, "event_dims": 1}),
}
DISCRETE = {
    f"{prefix}{family.__name__}": (family, {})
    for family in (td.Categorical, td.OneHotCategorical)
    for prefix in ("", "masked ")
}
FAMILIES = CONTINUOUS | DISCRETE
each_family = pytest.mark.parametrize("name", FAMILIES)


def actor_for(name, family=None, network=None):
    default, options = FAMILIES[name]
    keys = ["loc", "scale"] if name in CONTINUOUS else ["logits"]
    if network is None:
        network = (
            nn.Sequential(nn.Linear(4, 6), NormalParamExtractor()) if len(keys) == 2 else nn.Linear(4, 3)
        )
    return ProbabilisticActor(
        TensorDictModule(network, ["observation"], keys),
        in_keys=keys + ["mask"] * name.startswith("masked"),
        distribution_class=family or default,
        distribution_kwargs=options,
        return_log_prob=True,
    )


def observations():
    mask = torch.rand(ROWS, 3) < 0.7
    mask[:, 1] = True
    return TensorDict(observation=torch.randn(ROWS, 4), mask=mask, batch_size=[ROWS])


@torch.no_grad()
def collect(actor):
    """Episodes of one step. The best action is the class 1, or 0.5 in every element."""
    with set_exploration_type(ExplorationType.RANDOM):
        steps = actor(observations())
    action = steps["action"]
    if "loc" in steps:
        reward = -(action - 0.5).abs().mean(-1, keepdim=True)
    else:
        reward = (action[:, 1:2] if action.ndim == 2 else action[:, None] == 1).float()
    over = torch.ones(ROWS, 1, dtype=torch.bool)
    steps["next"] = observations().update({"reward": reward, "done": over, "terminated": over})
    return steps.update({"advantage": (reward - reward.mean()) / reward.std(), "value_target": reward})


def assert_learns(actor, loss, updates):
    optimiser = torch.optim.Adam(loss.parameters(), 0.05)
    before = collect(actor)["next", "reward"].mean()
    for _ in range(updates):
        total = sum(term for key, term in loss(collect(actor)).items() if key.startswith("loss"))
        optimiser.zero_grad()
        total.backward()
        optimiser.step()
        assert total.isfinite()
    assert collect(actor)["next", "reward"].mean() > before + 0.2


@each_family
@pytest.mark.parametrize("mode", ["RANDOM", "DETERMINISTIC", "MODE", "MEAN", "MEDIAN"])
def test_exploration_modes(name, mode):
    actor, steps = actor_for(name), observations()
    policy = actor.get_dist(steps)
    actor.module[-1].return_log_prob = name in CONTINUOUS or mode != "MEAN"  # A mean of classes is no class.
    with set_exploration_type(ExplorationType[mode]):
        if mode == "MEDIAN" and "OneHot" in name:
            with pytest.raises(NotImplementedError, match="OneHotCategorical has no exact"):
                actor(steps)
            return
        action = actor(steps)["action"]
    assert type(policy) is FAMILIES[name][0]
    assert action.shape == (ROWS, *policy.event_shape)
    if mode != "RANDOM":
        assert_close(action, getattr(policy, "deterministic_sample" if mode[0] == "D" else mode.lower()))
    if name in CONTINUOUS or mode != "MEAN":
        assert steps["action_log_prob"].isfinite().all()
        if mode != "RANDOM" or "Tanh" not in name:
            assert_close(steps["action_log_prob"], policy.log_prob(action))


@each_family
@pytest.mark.parametrize("kind", ["ClipPPOLoss", "KLPENPPOLoss"])
def test_ppo_learns_with_exact_entropy_and_kl(name, kind):
    actor = actor_for(name)
    loss = getattr(objectives, kind)(actor, ValueOperator(nn.Linear(4, 1), ["observation"]))
    steps = collect(actor)
    old = actor.get_dist(steps.clone()).detach()
    with torch.no_grad():
        for weight in actor.parameters():
            weight.mul_(0.8)
    new, report = actor.get_dist(steps.clone()), loss(steps)
    assert_close(report["entropy"], new.entropy().mean())
    if kind == "KLPENPPOLoss":
        assert_close(report["kl"].mean(), td.kl_divergence(old, new).mean())
    assert_learns(actor, loss, 20)


@pytest.mark.parametrize("saturated", [False, True])
def test_the_first_ratio_of_ppo_is_one(saturated):
    class OnPolicyTanhNormal(td.TanhNormal):
        has_rsample = False

    actor = actor_for("TanhNormal", OnPolicyTanhNormal if saturated else None)
    steps = observations()
    steps["observation"] *= 30 if saturated else 0.1
    with torch.no_grad(), set_exploration_type(ExplorationType.RANDOM):
        actor(steps)
    assert (steps["action"].max() > 0.9999999) == saturated
    rescored = actor.get_dist(steps).log_prob(steps["action"])
    assert_close(rescored, steps["action_log_prob"], rtol=0, atol=0 if saturated else 1e-3)


class Critic(nn.Sequential):
    def forward(self, observation, action):
        return super().forward(torch.cat([observation, action], -1))


@pytest.mark.parametrize("name", CONTINUOUS)
def test_sac_learns(name):
    actor = actor_for(name)
    critic = ValueOperator(Critic(nn.Linear(7, 32), nn.ReLU(), nn.Linear(32, 1)), ["observation", "action"])
    loss = objectives.SACLoss(actor, critic, alpha_init=0.01, target_entropy=-3.0, **FIXED_TEMPERATURE)
    assert_learns(actor, loss, 70)


@pytest.mark.parametrize(
    ("name", "coding"), [("Categorical", "categorical"), ("OneHotCategorical", "one-hot")]
)
@pytest.mark.parametrize("barred", [False, True])
def test_discrete_sac_learns_as_with_torchs_class(name, coding, barred):
    losses = []
    for family in (getattr(torch.distributions, name), getattr(td, name)):
        torch.manual_seed(0)
        layer = nn.Linear(4, 3)
        layer.register_forward_hook(
            lambda _, __, x: x.masked_fill(torch.tensor([barred, False, False]), -1e4)
        )
        actor = actor_for(name, family, layer)
        critic = ValueOperator(nn.Linear(4, 3), ["observation"], ["action_value"])
        options = {"action_space": coding, "num_actions": 3, **FIXED_TEMPERATURE, "alpha_init": 0.2}
        losses.append(objectives.DiscreteSACLoss(actor, critic, **options))
    steps = collect(actor)
    assert_close(*(loss(steps.clone()).to_dict() for loss in losses))
    assert_learns(actor, losses[1], 70)


class Decision(td.TensorDataClass):
    policy: td.Joint
    action: td.TensorDict
    task: str = "walk"


def numbered_steps(count):
    move = td.TanhNormal(torch.randn(count, 2), 1.0, -2.0, 2.0, event_dims=1)
    pick = td.Categorical(logits=torch.randn(count, 3), mask=torch.tensor([True, False, True]))
    policy = td.Joint({"move": move, "pick": pick})
    decision = Decision(policy=policy, action=policy.sample(), shape=(count,))
    return td.TensorDict(number=torch.arange(count), decision=decision, shape=(count,))


def assert_rows_of(batch, steps):
    decision, expected = batch["decision"], steps[batch["number"]]["decision"]
    assert (batch.shape, type(decision), decision.task) == ((16,), Decision, "walk")
    assert torch.equal(decision.policy.log_prob(decision.action), expected.policy.log_prob(expected.action))


@pytest.mark.parametrize("storage", ["LazyTensorStorage", "LazyMemmapStorage", "ListStorage"])
def test_a_replay_buffer_holds_containers(storage):
    steps = numbered_steps(12)
    collate = torch.stack if storage == "ListStorage" else None
    buffer = data.ReplayBuffer(storage=getattr(data, storage)(10), batch_size=16, collate_fn=collate)
    buffer.add(steps[0])
    for part in (steps[1:7], steps[7:]):
        buffer.extend(list(part) if storage == "ListStorage" else part)
    batch = buffer.sample()
    assert len(buffer) == 10
    assert batch["number"].min() >= 2
    assert_rows_of(batch, steps)


def test_both_ways_to_checkpoint_a_replay_buffer(tmp_path):
    steps = numbered_steps(12)
    plain, converted, from_file, from_dump = (
        data.ReplayBuffer(storage=data.LazyTensorStorage(20), batch_size=16) for _ in range(4)
    )
    plain.extend(steps)
    td.save(plain[:], tmp_path / "buffer")
    from_file.extend(td.load(tmp_path / "buffer"))
    converted.extend(td.to_tensordict(steps))
    converted.dumps(tmp_path / "dump")
    from_dump.loads(tmp_path / "dump")
    assert len(from_file) == len(from_dump) == 12
    assert_rows_of(from_file.sample(), steps)
    assert_rows_of(td.from_tensordict(from_dump.sample()), steps)


def test_objects_by_row_are_refused_and_not_misplaced():
    steps = td.TensorDict(number=[0, 1], note=["a", "b"], shape=(2,))
    with pytest.raises(RuntimeError, match="one object per row"):
        data.ReplayBuffer(storage=data.LazyTensorStorage(20)).extend(steps)


def test_a_tensordict_replay_buffer_holds_converted_containers():
    steps = numbered_steps(12)
    steps["note"] = [f"step {number}" for number in range(12)]
    buffer = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(20), batch_size=16)
    for part in steps.chunk(2):
        buffer.extend(td.to_tensordict(part))
    batch = td.from_tensordict(buffer.sample())
    assert_rows_of(batch, steps)
    assert batch["note"].tolist() == [f"step {number}" for number in batch["number"].tolist()]
