"""Executed notebooks. The tests and the site share them, so each runs once for one state of the code."""

import hashlib
import os
import tempfile

import nbclient
import nbformat
import torch

from docs.site import PACKAGES, ROOT

NAMES = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))
EXECUTED = ROOT / "build" / "notebooks"


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def fingerprint(name):
    sources = [path for package in PACKAGES for path in sorted((ROOT / package).rglob("*.py"))]
    digest = hashlib.sha256(torch.__version__.encode())
    for path in (ROOT / "notebooks" / f"{name}.ipynb", *sources, *sorted((ROOT / "native").glob("*/*"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def execute(name):
    """Run it in a fresh kernel and an empty folder, and keep the result for `with_outputs`."""
    notebook = read(name)
    notebook.metadata["fingerprint"] = fingerprint(name)
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "IPYTHONDIR": folder}
        environment.pop("MPLBACKEND", None)
        client = nbclient.NotebookClient(notebook, timeout=600, startup_timeout=300)
        client.execute(cwd=folder, env=environment)
    EXECUTED.mkdir(parents=True, exist_ok=True)
    partial = EXECUTED / f"{name}.{os.getpid()}.partial"
    nbformat.write(notebook, partial)
    partial.replace(EXECUTED / f"{name}.ipynb")
    return notebook


def with_outputs(name):
    kept = EXECUTED / f"{name}.ipynb"
    if kept.exists():
        notebook = nbformat.read(kept, as_version=4)
        if notebook.metadata.get("fingerprint") == fingerprint(name):
            return notebook
    print(f"Running notebooks/{name}.ipynb", flush=True)
    return execute(name)
