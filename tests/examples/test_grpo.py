from statistics import mean

import pytest
import torch

transformers = pytest.importorskip("transformers")
pytest.importorskip("tqdm")

from examples import grpo  # noqa: E402


def test_a_tiny_model_learns_to_prefer_even_tokens(monkeypatch):
    monkeypatch.setattr(grpo, "LEARNING_RATE", 1e-2)
    sizes = {"vocab_size": 24, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=1, initializer_range=0.1)
    lengths = set()

    def reward(tokens):
        lengths.add(len(tokens))
        return sum(token % 2 == 0 for token in tokens) / grpo.NEW_TOKENS

    history = grpo.train(transformers.GPT2LMHeadModel(config), torch.randint(24, (4, 3)), reward, steps=15)
    assert len(lengths) > 1  # Some completions were padded.
    assert history[0]["KL"] < 1e-6 < history[-1]["KL"]
    assert mean(step["reward"] for step in history[-3:]) > mean(step["reward"] for step in history[:3]) + 0.2


def test_the_reward_counts_each_long_word_once():
    assert grpo.long_words(" Little by little, a garden grew.") == 2 / grpo.NEW_TOKENS
