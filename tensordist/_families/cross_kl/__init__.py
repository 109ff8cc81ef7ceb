"""Divergences between families of different groups. Importing this registers them."""

from tensordist._families.cross_kl import enumerable as enumerable
from tensordist._families.cross_kl import normals as normals
from tensordist._families.cross_kl import rules as rules
