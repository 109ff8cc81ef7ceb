"""Distributions made of other distributions."""

__all__: list[str] = []
