"""Each layer imports only those before it, and families use only the published hooks."""

import ast
import re
from pathlib import Path

import pytest

import tensordist as td

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["containers", "kl_registry"],
    ["tensordist._kernels", "tensordist.special"],
    ["tensordist._core"],
    ["tensordist._families", "tensordist._transforms", "tensordist._wrappers"],
    ["tensordist"],
]
LATE_IMPORTS = {"tensordist._hosts.pyro", "tensordist._plot"}
SOURCES = [
    path for package in ("containers", "kl_registry", "tensordist") for path in (ROOT / package).rglob("*.py")
]


def layer_of(module):
    return next(
        (i for i, names in enumerate(LAYERS) if any(f"{module}.".startswith(f"{x}.") for x in names)), -1
    )


def test_layers_import_only_earlier_ones():
    for path in SOURCES:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for node in ast.walk(tree):
            names = [x.name for x in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                is_late = name in LATE_IMPORTS and node not in tree.body
                assert is_late or layer_of(name) <= layer_of(module), f"{module} imports {name}"
                if module.startswith("tensordist"):
                    assert not name.startswith(("containers.", "kl_registry.")), f"{module} imports {name}"


FAMILIES = [
    x for x in map(vars(td).get, td.__all__) if isinstance(x, type) and issubclass(x, td.TensorDistribution)
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_families_override_only_published_hooks(family):
    pages = (ROOT / "docs/new-family.md").read_text(encoding="utf-8")
    if family is td.TransformedDistribution:
        pages += (ROOT / "docs/code-map.md").read_text(encoding="utf-8")
    published = set(re.findall(r"`(_\w+)", pages))
    derived = {"_declared", "_leaf_names", "_static_names", "_positional", "_forms", "_may_have_aliases"}
    own = family.__mro__[: family.__mro__.index(td.TensorDistribution)]
    private = {name for kind in own for name in vars(kind) if re.match(r"_[a-z]", name)}
    assert {name for name in private if hasattr(td.TensorDistribution, name)} <= published | derived


def test_formulas_do_not_rest_on_the_gradient_of_torchs_clamp():
    for path in (ROOT / "tensordist").rglob("*.py"):
        if not {"clamping.py", "testing", "_plot"} & set(path.relative_to(ROOT).parts):
            assert not re.search(r"\.clamp(_min|_max)?\(", path.read_text(encoding="utf-8")), path
