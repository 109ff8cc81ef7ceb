"""Maximum likelihood for any distribution, with one fit for each row."""

from tensordist._fitting.fit import fit

__all__ = ["fit"]
