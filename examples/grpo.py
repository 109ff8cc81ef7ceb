"""GRPO teaches a language model to use long words, while an exact KL holds it near the model that it was."""

import argparse
import copy
import re
from collections.abc import Callable
from statistics import mean

import torch
from torch import Tensor
from tqdm import trange
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2LMHeadModel

import tensordist as td

MODEL = "distilbert/distilgpt2"
PROMPTS = ("The city is", "She said that", "We need a", "It was the", "They have been", "My friend has")
GROUPS, GROUP_SIZE, NEW_TOKENS = 2, 8, 10
TRAINED_BLOCKS, LEARNING_RATE, KL_WEIGHT, TEMPERATURE = 2, 2e-4, 0.05, 0.9
PADDING = -100

Reward = Callable[[list[int]], float]


def policy(model: GPT2LMHeadModel, features: Tensor) -> td.LinearCategorical:
    """The next token at each position. No table of positions by vocabulary is ever built."""
    return td.LinearCategorical(features, model.lm_head.weight, validate_args=False).with_temperature(
        TEMPERATURE
    )


@torch.no_grad()
def complete(model: GPT2LMHeadModel, prompts: Tensor) -> Tensor:
    """Sampled tokens, with PADDING after the end of a text."""
    latest, cache, tokens = prompts, None, []
    has_ended = torch.zeros(len(prompts), 1, dtype=torch.bool)
    for _ in range(NEW_TOKENS):
        output = model.transformer(latest, past_key_values=cache, use_cache=True)
        latest, cache = policy(model, output.last_hidden_state[:, -1:]).sample(), output.past_key_values
        tokens.append(latest.masked_fill(has_ended, PADDING))
        has_ended = has_ended | (latest == model.config.eos_token_id)
    return torch.cat(tokens, 1)


def along(model: GPT2LMHeadModel, prompts: Tensor, completions: Tensor) -> td.Masked:
    """The distribution of each token of the completions, given those before it."""
    inputs = torch.cat([prompts, completions[:, :-1].clamp(min=0)], 1)
    features = model.transformer(inputs, use_cache=False).last_hidden_state
    return td.Masked(policy(model, features)[:, -NEW_TOKENS:], completions != PADDING)


def train(model: GPT2LMHeadModel, prompts: Tensor, reward: Reward, steps: int) -> list[dict[str, float]]:
    """Tune the last blocks of `model`, and return each step's mean reward and KL per token."""
    reference = copy.deepcopy(model.eval().requires_grad_(False))
    trained = model.transformer.h[-TRAINED_BLOCKS:].requires_grad_()
    optimiser, history = torch.optim.Adam(trained.parameters(), LEARNING_RATE, fused=True), []
    for _ in (progress := trange(steps, desc="GRPO")):
        batch = prompts[torch.randperm(len(prompts))[:GROUPS]].repeat_interleave(GROUP_SIZE, 0)
        completions = complete(model, batch)
        rewards = torch.tensor([reward(row[row != PADDING].tolist()) for row in completions]).view(
            -1, GROUP_SIZE
        )
        # The other completions of the same prompt take the place of a critic.
        advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
        current, tokens = along(model, batch, completions), (completions != PADDING).sum()
        kl = td.kl_divergence(current, along(reference, batch, completions)).sum() / tokens
        # Each batch serves one update, so the probability ratio is 1 and needs no clipping.
        gain = (advantages.view(-1, 1) * current.log_prob(completions)).sum() / tokens
        optimiser.zero_grad()
        (KL_WEIGHT * kl - gain).backward()
        torch.nn.utils.clip_grad_norm_(trained.parameters(), 1.0)
        optimiser.step()
        history.append({"reward": rewards.mean().item(), "KL": kl.item()})
        progress.set_postfix(history[-1])
    return history


def long_words(text: str) -> float:
    """Different words of six letters or more, for each token that was allowed."""
    return len(set(re.findall(r"[a-z]{6,}", text.lower()))) / NEW_TOKENS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
    prompts = tokenizer(list(PROMPTS), return_tensors="pt").input_ids  # Each is three tokens long.
    torch.manual_seed(options.seed)
    history = train(
        model, prompts, lambda x: long_words(tokenizer.decode(x, skip_special_tokens=True)), options.steps
    )
    for name, part in (("first", history[:5]), ("last", history[-5:])):
        reward, kl = (mean(step[key] for step in part) for key in ("reward", "KL"))
        print(f"{name} {len(part)} steps: reward {reward:.2f}, KL {kl:.2f} nats per token")
    for prompt, row in zip(PROMPTS, complete(model, prompts)):
        print(repr(prompt + tokenizer.decode(row[row != PADDING])))
