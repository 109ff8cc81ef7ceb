"""Each notebook runs from top to bottom in a fresh kernel, where it asserts its own claims."""

import re

import pytest

from tensordist.testing import to_scipy
from tests.cases import ORDINARY

pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

from docs.site import ROOT, notebooks  # noqa: E402
from docs.site.notebooks import NAMES as NOTEBOOKS  # noqa: E402
from docs.site.notebooks import read  # noqa: E402

IMPORT = re.compile(r"^(?:import|from) ([\w.]+)", re.MULTILINE)


def code_of(name):
    return "\n".join(cell.source for cell in read(name).cells if cell.cell_type == "code")


def families_in_scipy():
    for case in ORDINARY:
        d = case.build()[0]
        try:
            to_scipy(d)
        except NotImplementedError:
            continue
        yield type(d).__name__


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_and_draws(name):
    for module in ("ipykernel", *IMPORT.findall(code_of(name))):
        pytest.importorskip(module.partition(".")[0])
    notebook = notebooks.execute(name)

    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in data for data in shown) >= 3
    if name == "tour":
        assert any("<details" in data.get("text/html", "") for data in shown)
    if name == "scipy_parity":
        (table,) = [data["text/markdown"] for data in shown if "text/markdown" in data]
        listed = set(re.findall(r"^\| ([A-Z]\w+) \|", table, re.MULTILINE))
        assert listed == set(families_in_scipy()) - {
            "Independent",
            "Masked",
        }  # A wrapper has its base's twin.


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_stored_bare_and_keeps_to_the_public_names(name):
    nbformat.validate(read(name))
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in read(name).cells)
    code = code_of(name)
    assert "assert " in code and not re.search(r"\._[a-z]|import _", code)
    assert not {"containers", "kl_registry", "tests"} & {m.partition(".")[0] for m in IMPORT.findall(code)}


def test_the_manual_lists_every_notebook():
    page = (ROOT / "docs" / "notebooks.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"\(\.\./notebooks/(\w+)\.ipynb\)", page)) == NOTEBOOKS


def test_the_site_runs_a_notebook_again_only_if_something_changed(tmp_path, monkeypatch):
    kept = read("tour")
    kept.metadata["fingerprint"] = notebooks.fingerprint("tour")
    nbformat.write(kept, tmp_path / "tour.ipynb")
    monkeypatch.setattr(notebooks, "EXECUTED", tmp_path)
    monkeypatch.setattr(notebooks, "execute", lambda name: "ran")
    assert notebooks.with_outputs("tour") == kept
    assert notebooks.with_outputs("tails") == "ran"
    monkeypatch.setattr(notebooks, "PACKAGES", ("tensordist",))
    assert notebooks.with_outputs("tour") == "ran"
