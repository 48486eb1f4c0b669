"""A program written against one release works with every later one."""

import ast
import re
from difflib import unified_diff
from importlib import import_module

import pytest

from tests.surface import snapshot
from tests.surface.source import FUNCTIONS, PUBLIC_MODULES, ROOT, exports, is_ours

PROMISE = f"""The public surface differs from {snapshot.FILE.relative_to(ROOT)}.

What is in that file is promised to users for good. Adding to it (+) is fine, if it is meant to be public: else start
the name with an underscore. Changing or removing a line (-) breaks users' programs, unless the new line allows all that
the old one did. Keep the old form working beside the new one.

If the change keeps the promise, commit it with the file as rewritten by:

    {snapshot.REWRITE}

"""


def test_the_surface_is_the_promised_one():
    promised, actual = snapshot.FILE.read_text("utf-8").splitlines(), snapshot.describe().splitlines()
    if actual != promised:
        difference = unified_diff(promised, actual, "promised", "actual", n=6, lineterm="")
        pytest.fail(PROMISE + "\n".join(difference), pytrace=False)


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_a_public_module_lists_what_it_offers(name):
    module = import_module(name)
    offered = {}
    exec(f"from {name} import *", offered)

    assert module.__doc__
    assert sorted(module.__all__) == sorted(offered.keys() - {"__builtins__"})
    assert [each for each in module.__all__ if each.startswith("_")] == []


def test_every_public_class_and_function_has_a_docstring():
    defined = {name: each for name, each in exports().items() if isinstance(each.nodes[0], (ast.ClassDef, *FUNCTIONS))}
    assert [name for name, each in defined.items() if not each.docstring] == []


def shown_programs():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").rglob("*.md")):
        for block in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL):
            yield page, block
    for file in (ROOT / "examples").rglob("*.py"):
        yield file, file.read_text("utf-8")


def imports_in(program):
    for node in ast.walk(ast.parse(program)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_docs_and_examples_import_only_public_names():
    used = {(file.name, name) for file, program in shown_programs() for name in imports_in(program) if is_ours(name)}

    assert ("README.md", "bricks.Brick") in used
    assert sorted((file, name) for file, name in used if name not in (*PUBLIC_MODULES, *exports())) == []


def test_the_reference_lists_each_public_name_under_its_module():
    _, *sections = re.split(r"^## ", (ROOT / "docs/reference.md").read_text("utf-8"), flags=re.MULTILINE)
    listed = [
        f"{section.split()[0]}.{name}"
        for section in sections
        for cell in re.findall(r"^\| (`.*?) \| ", section, re.MULTILINE)
        for name in re.findall(r"`(?:await |with |@)?(\w+)[^`]*`", cell)
    ]
    assert sorted(listed) == sorted(exports())
