"""Families whose distribution functions are elementary."""

__all__: list[str] = []
