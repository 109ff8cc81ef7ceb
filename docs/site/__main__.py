"""Build the manual into build/manual/html, with Sphinx's warnings as errors."""

import argparse
import re
import shutil
import sys
from pathlib import Path

import nbformat
from sphinx.cmd.build import build_main

from docs.site import ROOT, api, gallery, notebooks

OUTPUT = ROOT / "build" / "manual"


def toctree(caption, pages):
    return f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n" + "\n".join(pages) + "\n```\n"


def front_page(api_pages):
    """The README, whose tables of pages give the order of the sidebar."""
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    for section in text.split("\n## Manual\n")[1].split("\n### ")[1:]:
        rows = re.findall(r"^\| \[(.+?)\]\((docs/[\w-]+)\.md\)", section, re.MULTILINE)
        pages = [f"{title} <{page}>" for title, page in rows]
        if "Families <docs/families>" in pages:
            pages.insert(pages.index("Families <docs/families>") + 1, "gallery")
        text += toctree(section.partition("\n")[0], pages)
    listing = (ROOT / "docs" / "notebooks.md").read_text(encoding="utf-8")
    text += toctree("Notebooks", re.findall(r"\(\.\./(notebooks/\w+)\.ipynb\)", listing))
    return text + toctree("API", api_pages)


def stage(source, execute):
    """Lay the pages out as in the repository, so that their relative links hold."""
    shutil.rmtree(source, ignore_errors=True)
    for folder in ("docs", "examples"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", "site"))
    shutil.copy(ROOT / "LICENSE", source)
    (source / "notebooks").mkdir()
    for name in notebooks.NAMES:
        notebook = notebooks.with_outputs(name) if execute else notebooks.read(name)
        nbformat.write(notebook, source / "notebooks" / f"{name}.ipynb")
    gallery.write(source)
    (source / "index.md").write_text(front_page(api.write(source)), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m docs.site", description=__doc__)
    parser.add_argument("--no-execute", action="store_true", help="show the notebooks without outputs")
    source, html = OUTPUT / "source", OUTPUT / "html"
    stage(source, execute=not parser.parse_args().no_execute)
    shutil.rmtree(html, ignore_errors=True)
    options = ["--quiet", "--fail-on-warning", "--fresh-env", "--conf-dir", Path(__file__).parent]
    status = build_main([str(x) for x in (*options, "--doctree-dir", OUTPUT / "doctrees", source, html)])
    if status == 0:
        print(f"The manual is at {html / 'index.html'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
