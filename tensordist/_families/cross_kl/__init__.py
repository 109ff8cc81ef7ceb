"""Divergences between different univariate continuous families. Importing this registers them."""

from tensordist._families.cross_kl import rules as rules
