"""Sphinx settings for ``make docs``."""

project = "mmsafas"
extensions = ["autoapi.extension", "myst_parser", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project

# With these settings, the Markdown pages render the same here and on a code host.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

# AutoAPI parses the source instead of importing it, so the build does not load torch.
autoapi_dirs = ["../mmsafas"]
autoapi_generate_api_docs = False  # api.rst selects the public names
autoapi_add_toctree_entry = False
autodoc_default_options = {"members": True, "special-members": "__call__"}
autodoc_member_order = "bysource"
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"
# AutoAPI cannot resolve constants that are assigned by tuple unpacking. None of them is public.
suppress_warnings = ["autoapi.python_import_resolution"]


def skip_undocumented_member(app, parent_type, name, member, skip, options):
    """Skip members without a docstring, such as the layers that a constructor assigns."""
    return skip or not member.docstring.strip()


def setup(app):
    """Register the event handler with Sphinx."""
    app.connect("autodoc-skip-member", skip_undocumented_member)
