"""The table of cases that every law is crossed with. Each module here adds `CASES`, `EXACT` and `PAIRS`."""

import importlib
import pkgutil

_groups = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
CASES, EXACT, PAIRS = (
    [row for group in _groups for row in getattr(group, name, [])] for name in ("CASES", "EXACT", "PAIRS")
)
ORDINARY = [case for case in CASES if not case.extreme]
