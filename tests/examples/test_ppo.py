import pytest

pytest.importorskip("gymnasium")
pytest.importorskip("tqdm")

from examples import ppo


def test_a_short_run_balances_the_pole():
    assert ppo.train(updates=8) > 100  # Random play earns about 22.
