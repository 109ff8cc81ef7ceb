"""Choices among classes."""

__all__: list[str] = []
