import ast
from importlib import import_module
from pathlib import Path

import bricks.coding

PUBLIC = {"runtime", "bricks", "bricks.providers", "runtime.cli.hosting"}


def test_the_agent_imports_only_public_names():
    folder = Path(bricks.coding.__file__).parent
    nodes = [node for file in folder.glob("*.py") for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]
    names = {(node.module, each.name) for node in nodes if isinstance(node, ast.ImportFrom) for each in node.names}
    names |= {(each.name, None) for node in nodes if isinstance(node, ast.Import) for each in node.names}
    ours = {each for each in names if each[0].split(".")[0] in PUBLIC and not each[0].startswith("bricks.coding")}

    assert {module for module, _ in ours} == PUBLIC
    assert [(module, name) for module, name in ours if name and name not in import_module(module).__all__] == []
