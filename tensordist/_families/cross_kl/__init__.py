"""Divergences between different univariate continuous families."""
