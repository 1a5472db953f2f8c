"""Writes the Python reference from the installed package's docstrings, into the given folder."""

import sys
import warnings
from pathlib import Path

from pdoc import doc, render

import hostlink.torch


def hide_overrides(kind: doc.Class) -> None:
    """A plug-in's methods are for PyTorch to call, and would show PyTorch's own text."""
    foreign = [base for base in kind.obj.__mro__ if base.__module__.startswith("torch.")]
    for name in {name for base in foreign for name in vars(base)} - {"__init__"}:
        kind.members.pop(name, None)


def main(folder: Path) -> None:
    # The public classes name their package as their module, where pdoc then misses their source.
    warnings.filterwarnings("ignore", "Cannot determine where")
    for name in hostlink.torch.__all__:  # Some are imported only at their first use.
        getattr(hostlink.torch, name)
    modules = {each.__name__: doc.Module(each) for each in (hostlink, hostlink.torch)}
    members = [each for module in modules.values() for each in module.members.values()]
    if bare := [each.fullname for each in members if not each.docstring]:
        sys.exit(f"These public names have no docstring: {', '.join(bare)}.")
    for each in members:
        if isinstance(each, doc.Class):
            hide_overrides(each)
    render.configure(docformat="google", show_source=False)
    pages = {"search.js": render.search_index(modules)}
    for name, module in modules.items():
        pages[f"{name.replace('.', '/')}.html"] = render.html_module(module, modules)
    for path, text in pages.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
