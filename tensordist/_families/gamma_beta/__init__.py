"""Families built on the gamma and beta functions."""

__all__: list[str] = []
