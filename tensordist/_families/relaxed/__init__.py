"""Continuous relaxations of discrete families."""

__all__: list[str] = []
