"""The API reference: every name in the `__all__` of tensordist and of its public modules."""

import importlib
import inspect

import torch

import tensordist
from docs.generate_families import families
from docs.site import PACKAGES

MODULES = ("special", "distributed", "testing")
EXPORTS = {name: getattr(tensordist, name) for name in tensordist.__all__ if name not in MODULES}
CLASSES = {export for export in EXPORTS.values() if inspect.isclass(export)}
FAMILIES = families()


def is_ours(export):
    return getattr(export, "__module__", "").partition(".")[0] in PACKAGES


def page_of(export):
    if not is_ours(export):
        return "From torch"
    if export in FAMILIES:
        return "Families and wrappers"
    if not inspect.isclass(export):
        return "Functions"
    if issubclass(export, torch.nn.Module):
        return "Modules"
    if export is tensordist.TensorDistribution:
        return "TensorDistribution"
    return "Container classes" if export.__module__.startswith("containers") else "Extension classes"


def members(kind):
    """Its public names, less its constructor's arguments and what the entry of an exported base has."""
    bases = [base for base in kind.__mro__[1:] if base in CLASSES and is_ours(base)]
    names = {name for owner in kind.__mro__ if is_ours(owner) for name in vars(owner)}
    inherited = {name for base in bases for name in dir(base)}
    arguments = set(getattr(kind, "_declared", ()))
    return sorted(name for name in names - inherited - arguments if name[0] != "_" and hasattr(kind, name))


def entry(name, export):
    if not inspect.isclass(export):
        return f".. auto{'function' if callable(export) else 'data'}:: {name}\n"
    text = f".. autoclass:: {name}\n"
    if names := members(export):
        text += f"   :members: {', '.join(names)}\n   :undoc-members:\n"
    if export in FAMILIES:
        text += f"\n.. image:: /gallery/{name}.png\n   :alt: A plot of {name}\n   :class: family\n"
    return text


def write(source):
    """Write the pages, and return their names."""
    start = ".. currentmodule:: tensordist\n"
    pages = {
        "TensorDistribution": [start, "Its batch operations are those of :class:`TensorContainer`.\n"],
        "Families and wrappers": [
            start,
            "Each has the methods of :class:`TensorDistribution`. ``tensordist.tensor_distribution`` exports "
            "them again as ``TensorNormal`` and so on.\n",
        ],
        **{title: [start] for title in ("Container classes", "Functions", "Modules", "Extension classes")},
        "From torch": [
            "``tensordist`` exports these names of ``torch.distributions``, which documents them.\n"
        ],
    }
    for name, export in EXPORTS.items():
        pages[page_of(export)].append(entry(name, export) if is_ours(export) else f"- ``{name}``")
    for name in MODULES:
        module = importlib.import_module(f"tensordist.{name}")
        entries = [entry(key, getattr(module, key)) for key in module.__all__]
        pages[module.__name__] = [f".. automodule:: {module.__name__}\n", *entries]

    (source / "api").mkdir()
    paths = {title: "api/" + title.lower().replace(" ", "-").replace(".", "-") for title in pages}
    for title, entries in pages.items():
        text = "\n".join([title, "=" * len(title), "", *entries, ""])
        (source / f"{paths[title]}.rst").write_text(text, encoding="utf-8")
    return list(paths.values())
