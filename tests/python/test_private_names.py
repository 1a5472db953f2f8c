"""PyTorch's private names are used in hostlink.torch._compat alone."""

import ast
import re

from support import ROOT

PACKAGE = ROOT / "python/hostlink"
OF_THE_STANDARD_LIBRARY = {"_exit", "_fields", "_getframe", "_make", "_replace", "_Unpickler"}


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name))


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            is_own = isinstance(node, ast.Name) or ast.unparse(node.value) == "self"
            yield from [getattr(node, "id", None) or node.attr] if is_own else []


def foreign_names(tree, own):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            if node.attr not in own or ast.unparse(node).startswith(("torch.", "nn.")):
                yield ast.unparse(node)
        elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            for each in node.names:
                parts = f"{getattr(node, 'module', '')}.{each.name}".strip(".").split(".")
                yield from (
                    [".".join(parts)] if parts[0] == "torch" and any(map(is_private, parts)) else []
                )
        elif isinstance(node, ast.Constant) and str(node.value).startswith("torch._"):
            yield node.value
        elif isinstance(node, ast.Compare) and "torch.__version__" in ast.unparse(node):
            yield ast.unparse(node)


def test_the_check_finds_each_way_to_a_private_name():
    source = "import torch._dynamo; from torch import _C; t._version; 'torch._utils'; self._own"
    assert len([*foreign_names(ast.parse(f"{source}; torch.__version__ < '3'"), {"_own"})]) == 5


def test_no_other_module_uses_one():
    paths = [each for each in PACKAGE.rglob("*.py") if "_compat" not in each.parts]
    trees = {each.relative_to(PACKAGE): ast.parse(each.read_text()) for each in paths}
    own = {name for tree in trees.values() for name in defined_in(tree)} | OF_THE_STANDARD_LIBRARY
    assert len(trees) > 50
    assert [
        (str(path), name) for path, tree in trees.items() for name in foreign_names(tree, own)
    ] == []
