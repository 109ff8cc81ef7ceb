"""Probability distributions that behave like tensors."""
