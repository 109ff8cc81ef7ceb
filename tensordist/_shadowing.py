"""The private top-level packages have names that a user's own modules may have too."""

from importlib.machinery import PathFinder
from importlib.util import find_spec

for _package, _module in (("containers", "own_rows"), ("kl_registry", "operand")):
    _spec = find_spec(_package)
    _folders = [] if _spec is None else list(_spec.submodule_search_locations or ())
    if _spec is not None and PathFinder.find_spec(_module, _folders) is None:
        raise ImportError(
            f"{_spec.origin or _folders} shadows the package {_package!r}, which is a part of tensordist; "
            "rename it, or take its folder off sys.path"
        )
