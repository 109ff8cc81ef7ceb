"""The README, the manual and the docstrings say only what runs."""

import doctest
import importlib
import inspect
import pkgutil
import re
import sys
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import pytest
import torch

import tensordist
from tensordist.testing import LAWS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = ("tensordist", "containers", "kl_registry")
EXTRAS = {
    "gymnasium",
    "matplotlib",
    "mpmath",
    "pyro",
    "scipy",
    "sklearn",
    "stable_baselines3",
    "tensorcontainer",
    "tensordict",
    "torchrl",
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@contextmanager
def skipping_without_extras():
    try:
        yield
    except ImportError as error:
        for cause in (error, error.__cause__):
            if isinstance(cause, ModuleNotFoundError) and (cause.name or "").partition(".")[0] in EXTRAS:
                pytest.skip(f"needs {cause.name}")
        raise


def run_doctest(test):
    runner = doctest.DebugRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    try:
        runner.run(test, clear_globs=False)
    except doctest.UnexpectedException as failure:
        raise failure.exc_info[1] from failure.exc_info[1].__cause__
    except doctest.DocTestFailure as failure:
        example = failure.example
        line = (test.lineno or 0) + example.lineno + 1
        pytest.fail(
            f"{test.filename}:{line}: {example.source}expected:\n{example.want}got:\n{failure.got}",
            pytrace=False,
        )


def run_page(page, namespace):
    """Run the Python blocks in order. One that has `>>>` is a doctest, so what it shows is checked."""
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        language, code = block.groups()
        line = text.count("\n", 0, block.start(2))
        if language != "python":
            assert ">>> " not in code, f"{page}:{line}: mark this block as python, so that it runs"
        elif ">>> " in code:
            assert code.startswith(">>> "), f"{page}:{line}: doctest would pass over the lines before >>>"
            test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
            test.globs = namespace
            run_doctest(test)
        else:
            exec(compile("\n" * line + code, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    # Pickle and dataclasses look a class's module up by name.
    module = ModuleType("page_" + page.stem.replace("-", "_"))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with skipping_without_extras():
        run_page(page, vars(module))


@pytest.mark.parametrize(
    ("code", "error"),
    [("assert x == 2", AssertionError), (">>> x\n2", pytest.fail.Exception), (">>> y", NameError)],
)
def test_a_wrong_page_fails(code, error, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\n>>> x = 1\n```\n\n```python\n{code}\n```\n")
    with pytest.raises(error):
        run_page(page, {})


def module_names():
    for package in PACKAGES:
        for path in sorted((ROOT / package).rglob("*.py")):
            if ">>> " in path.read_text(encoding="utf-8"):
                yield ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(module_names()))
def test_docstring_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    with skipping_without_extras():
        module = importlib.import_module(name)
        scope = {"torch": torch, "tensordist": tensordist}
        tests = [test for test in doctest.DocTestFinder().find(module, extraglobs=scope) if test.examples]
        found = sum(len(test.examples) for test in tests)
        assert found >= inspect.getsource(module).count(">>> "), "some examples are out of doctest's reach"
        for test in tests:
            run_doctest(test)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def public_modules():
    names = [info.name for info in pkgutil.iter_modules(tensordist.__path__) if not info.name.startswith("_")]
    return ["tensordist", *(f"tensordist.{name}" for name in names)]


@pytest.mark.parametrize("name", public_modules())
def test_exports_have_docstrings(name):
    with skipping_without_extras():
        module = importlib.import_module(name)
        names = getattr(module, "__all__", [key for key in vars(module) if not key.startswith("_")])
        exports = [getattr(module, key) for key in names]
    ours = [
        export
        for export in exports
        if (inspect.isclass(export) or inspect.isfunction(export))
        and export.__module__.partition(".")[0] in PACKAGES
    ]
    # A dataclass without a docstring is given its signature as one.
    bare = [e.__name__ for e in ours if not e.__doc__ or e.__doc__.startswith(f"{e.__name__}(")]
    assert not bare


def section(page, heading):
    text = FENCE.sub("", (ROOT / "docs" / page).read_text(encoding="utf-8"))
    return re.split(r"^#+ ", text.split(f"# {heading}\n")[1], flags=re.MULTILINE)[0]


@pytest.mark.skipif(
    not hasattr(torch.distributions, "GeneralizedPareto"), reason="the table marks what torch 2.13 lacks"
)
def test_the_table_of_families_is_current():
    from docs.generate_families import PAGE, render

    assert PAGE.read_text(encoding="utf-8") == render(), "run: python -m docs.generate_families"


def test_the_list_of_laws_is_current():
    cells = re.findall(r"^\| (`.*?) \|", section("new-family.md", "Checking it"), re.MULTILINE)
    assert re.findall(r"\w+", " ".join(cells)) == list(LAWS)
