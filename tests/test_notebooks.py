"""Each notebook runs from top to bottom in a fresh kernel, where it asserts its own claims."""

import functools
import os
import re
from pathlib import Path

import pytest

from tensordist.testing import to_scipy
from tests.cases import ORDINARY

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))
IMPORT = re.compile(r"^(?:import|from) ([\w.]+)", re.MULTILINE)


@functools.cache
def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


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
def test_a_notebook_runs_and_draws(name, tmp_path):
    for module in ("ipykernel", *IMPORT.findall(code_of(name))):
        pytest.importorskip(module.partition(".")[0])
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "IPYTHONDIR": str(tmp_path)}
    environment.pop("MPLBACKEND", None)
    client = nbclient.NotebookClient(nbformat.from_dict(read(name)), timeout=600, startup_timeout=300)
    notebook = client.execute(cwd=tmp_path, env=environment)

    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in data for data in shown) >= 3
    if name == "tour":
        assert any("<details" in data.get("text/html", "") for data in shown)
    if name == "scipy_parity":
        (table,) = [data["text/markdown"] for data in shown if "text/markdown" in data]
        listed = set(re.findall(r"^\| ([A-Z]\w+) \|", table, re.MULTILINE))
        assert listed == set(families_in_scipy()) - {"Independent"}  # A wrapper has its base's twin.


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
