import pytest

pytest.importorskip("gymnasium")
pytest.importorskip("tqdm")

from examples import sac


def test_a_short_run_beats_doing_nothing():
    assert sac.train(steps=3000) > -500  # Doing nothing earns about -1200.
