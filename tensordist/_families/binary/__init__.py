"""Families on 0 and 1, and their continuous relatives."""

__all__: list[str] = []
