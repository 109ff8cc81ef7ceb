"""Adapters for other libraries, each imported only when it is used."""

from tensordist._hosts.pyro_guard import guard_sites

guard_sites()  # For a program that imported Pyro first. Otherwise the first `to_pyro()` does it.
