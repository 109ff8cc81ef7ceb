import pytest
import torch

pytest.importorskip("gymnasium")
pytest.importorskip("tqdm")

from examples import world_model


def test_a_short_run_predicts_rewards():
    assert world_model.train(updates=100) > 0.4  # No constant scores above 0.


def test_a_new_episode_forgets_the_last_one():
    steps, model = world_model.play(0, 54)[47:], world_model.WorldModel()
    assert steps["first"].all(1).tolist() == [False, False, False, True, False, False, False]
    states, posteriors = model.observe(steps)
    assert states.shape == posteriors.shape == steps.shape
    torch.testing.assert_close(posteriors[3].probs, model.observe(steps[3:])[1][0].probs)
