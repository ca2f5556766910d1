"""Checks the rules that keep the source easy to enter."""

import ast
from collections import Counter
from pathlib import Path

import pytest

import fetchline

PACKAGE = Path(fetchline.__file__).parent


@pytest.fixture(scope="module")
def modules():
    return {str(path.relative_to(PACKAGE)): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def public_classes(module):
    return [node for node in module.body if isinstance(node, ast.ClassDef) and not node.name.startswith("_")]


def test_a_class_name_has_one_meaning(modules):
    names = Counter(node.name for module in modules.values() for node in public_classes(module))
    # The client exports `Outcome`, a subclass of the record with the same name.
    assert [name for name, count in names.items() if count > 1] == ["Outcome"]


def test_every_module_says_what_it_is_for(modules):
    assert [path for path, module in modules.items() if module.body and not ast.get_docstring(module)] == []


def test_every_public_class_says_what_it_is_for(modules):
    undocumented = [
        f"{path}: {node.name}"
        for path, module in modules.items()
        for node in public_classes(module)
        if not ast.get_docstring(node)
    ]
    assert undocumented == []
