"""The manual as a web site. `python -m docs.site` builds it."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("tensordist", "containers", "kl_registry")
