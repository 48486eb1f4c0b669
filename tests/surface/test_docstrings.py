"""Each public name says what it is, down to methods and properties."""

import ast

from tests.surface.names import own_classes
from tests.surface.source import FUNCTIONS, declared, exports, is_ours


def test_every_public_name_has_a_docstring():
    instances = {name for name, each in exports().items() if is_ours(type(each.value).__module__)}
    assert [name for name in instances if not exports()[name].value.__doc__] == []
    assert [name for name, each in exports().items() if name not in instances and not each.docstring] == []


def methods_of(kinds):
    nodes = [node for kind in kinds if is_ours(kind.__module__) for node in declared(kind).nodes[0].body]
    return [node for node in nodes if isinstance(node, FUNCTIONS) and not node.name.startswith("_")]


def test_every_public_method_and_property_has_a_docstring_or_inherits_one():
    bare = set()
    for name, each in exports().items():
        if isinstance(each.nodes[0], ast.ClassDef):
            explained = {node.name for node in methods_of(each.value.__mro__) if ast.get_docstring(node)}
            bare |= {
                f"{name}.{node.name}" for node in methods_of(own_classes(each.value)) if node.name not in explained
            }
    assert sorted(bare) == []
