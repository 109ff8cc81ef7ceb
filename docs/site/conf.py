"""Sphinx's settings."""

import re

project = "tensordist"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"

myst_heading_anchors = 4
nb_execution_mode = "off"  # They arrive executed.
nb_render_markdown_format = "myst"
nb_output_stderr = "remove"  # Import warnings name the folders of whoever builds it.

add_module_names = False
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "tensordist"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = html_show_copyright = False


def escaped(match):
    code, suffix = match.groups()
    if code is None:
        return "\\" + match[0]
    return rf"{code}\ {suffix}" if suffix else code


def escape_formulas(app, kind, name, value, options, lines):
    """Docstrings are plain text, in which `z**2` and `|x|` are mathematics and not markup."""
    paragraphs = [
        text if text.lstrip().startswith(">>>") else re.sub(r"(`[^`]+`)(\w*)|[*|]|_\b", escaped, text)
        for text in "\n".join(lines).split("\n\n")
    ]
    lines[:] = "\n\n".join(paragraphs).split("\n")


def show_sessions_as_consoles(app, page, text):
    text[0] = text[0].replace("```python\n>>> ", "```pycon\n>>> ")


def setup(app):
    app.connect("autodoc-process-docstring", escape_formulas, priority=400)  # Before napoleon adds markup.
    app.connect("source-read", show_sessions_as_consoles)
