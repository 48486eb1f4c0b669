"""Describes the public Python names, one fact a line, so that an addition changes no existing line."""

import ast
import inspect
from copy import deepcopy
from dataclasses import is_dataclass
from importlib import import_module
from typing import Generic, is_typeddict

from bricks.coding import AgentEvent
from tests.surface.source import FUNCTIONS, declared, exports, find, is_ours, is_public, name_of, statements

# Users are handed these and never call them, so their constructors are free to change.
MADE_BY_THE_FRAMEWORK = {
    *("App", "Context", "Emitter", "FunctionTool", "RunResult"),
    *("RunStream", "Runnable", "Tool", "UsageReport"),
}
# Machinery that a public signature names, and whose members are nobody else's business.
OPAQUE = {"Scope"}
PROTOCOL_METHODS = {
    *("__init__", "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__"),
    *("__iter__", "__aiter__", "__anext__", "__getitem__", "__len__"),
}
MARKS = ("abstractmethod", "classmethod", "staticmethod", "contextmanager", "asynccontextmanager")
INDENT = "    "


def describe_names():
    """The lines of the public names, and those of the internal types that they take or give."""
    writer = _Writer()
    lines = [line for name, declaration in exports().items() for line in writer.describe(name, declaration)]
    agent_events = [kind for kind in _descendants(AgentEvent) if is_ours(kind.__module__)]
    writer.reached |= {declared(kind) for kind in agent_events if not kind.model_fields["type"].is_required()}
    held = {}
    while waiting := {each for each in writer.reached - held.keys() if not is_public(each)}:
        for each in waiting:
            held[each] = [f"opaque {each.name}"] if each.name in OPAQUE else writer.describe(each.name, each)
    return lines, [line for block in sorted(held.values()) for line in block]


def _descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *_descendants(child))]


def own_classes(kind):
    """`kind`, then the internal bases whose members no public base shows."""
    shown = {each for base in kind.__mro__[1:] if is_public(declared(base)) for each in base.__mro__}
    return [each for each in kind.__mro__ if is_ours(each.__module__) and each not in shown]


def _public_bases(kind):
    for base in kind.__bases__:
        if is_ours(base.__module__) and not is_public(declared(base)):
            yield from _public_bases(base)
        elif base not in (object, Generic) and base.__name__ != "ABC":
            yield base.__name__


def _decorators(node):
    return {ast.unparse(each).rpartition(".")[2] for each in node.decorator_list}


class _Writer:
    def __init__(self):
        self.reached = set()

    def describe(self, name, declaration):
        node, value, module = declaration.nodes[0], declaration.value, declaration.module
        if isinstance(node, ast.ClassDef):
            return self._class(name, value)
        if isinstance(node, FUNCTIONS):
            return self._overloads(name, declaration.nodes, module)
        if is_ours(type(value).__module__):
            self.reached.add(declared(type(value)))
            return [f"{name}: {type(value).__name__}"]
        return [
            f"type {name}",
            *(f"{INDENT}| {each}" for each in sorted(map(ast.unparse, self._options(node, module)))),
        ]

    def _options(self, node, module):
        waiting = [self._expanded(node.value, module)]
        while waiting:
            each = waiting.pop()
            if isinstance(each, ast.BinOp):
                waiting += [each.left, each.right]
            else:
                yield each

    def _class(self, name, kind):
        parameters = ", ".join(each.__name__ for each in getattr(kind, "__parameters__", ()))
        bases = "TypedDict" if is_typeddict(kind) else ", ".join(dict.fromkeys(_public_bases(kind)))
        members = self._members(kind)
        inherited = [self._members(base) for base in kind.__mro__[1:] if is_public(declared(base))]
        lines = [
            INDENT + line
            for member, block in sorted(members.items())
            if not any(each.get(member) == block for each in inherited)
            for line in block
        ]
        return [f"class {name}{f'[{parameters}]' if parameters else ''}{f'({bases})' if bases else ''}", *lines]

    def _members(self, kind):
        members = {}
        for each in reversed(own_classes(kind)):
            module, node = each.__module__, declared(each).nodes[0]
            if is_typeddict(each):  # its bases are gone at run time
                for base in filter(None, (find(module, ast.unparse(base)) for base in node.bases)):
                    members |= self._members(base.value)
            for part in ast.walk(node):
                match part:
                    case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                        members.setdefault(name, [name])
            body = list(statements(node.body))
            for name in filter(None, map(name_of, body)):
                if name in PROTOCOL_METHODS or not name.startswith("_"):
                    members[name] = self._member(name, [part for part in body if name_of(part) == name], each)
        if "__init__" not in members and (is_dataclass(kind) or issubclass(kind, tuple)):
            fields = inspect.signature(kind).parameters.values()
            members["__init__"] = [f"by position: {', '.join(f.name for f in fields if f.kind != f.KEYWORD_ONLY)}"]
        return {name: block for name, block in members.items() if name in PROTOCOL_METHODS or name[0] != "_"}

    def _member(self, name, nodes, owner):
        node, module = nodes[0], owner.__module__
        if name == "model_config" or (name == "__init__" and owner.__name__ in MADE_BY_THE_FRAMEWORK):
            return []
        if not isinstance(node, FUNCTIONS):
            return [self._variable(name, getattr(node, "annotation", None), node.value, module)]
        if _decorators(node) & {"property", "cached_property"}:
            return [f"property {name}: {self._type(node.returns, module)}"]
        return self._overloads(name, nodes, module)

    def _overloads(self, name, nodes, module):
        nodes = [node for node in nodes if "overload" in _decorators(node)] or nodes
        return [line for node in nodes for line in self._function(name, node, module)]

    def _function(self, name, node, module):
        def parameter(each, default=None, stars=""):
            return self._variable(stars + each.arg, each.annotation, default, module)

        given = node.args
        positional = [*given.posonlyargs, *given.args]
        defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
        head = list(map(parameter, positional, defaults))
        if given.posonlyargs:
            head.insert(len(given.posonlyargs), "/")
        head += [parameter(given.vararg, stars="*")] if given.vararg else []
        keywords = sorted(map(parameter, given.kwonlyargs, given.kw_defaults))
        keywords += [parameter(given.kwarg, stars="**")] if given.kwarg else []
        marks = "".join(f"@{mark} " for mark in MARKS if mark in _decorators(node))
        word = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
        shown = ", ".join(each for each in head if each not in ("self", "cls"))
        returns = "" if name == "__init__" else f" -> {self._type(node.returns, module)}"
        return [f"{marks}{word} {name}({shown}){returns}", *(INDENT + each for each in keywords)]

    def _variable(self, name, annotation, default, module):
        text = name if annotation is None else f"{name}: {self._type(annotation, module)}"
        match default:
            case None:
                return text
            case ast.Call(func=ast.Name(id="field" | "Field"), args=[], keywords=keywords):
                values = {each.arg: ast.unparse(each.value) for each in keywords}
                if "default_factory" in values:
                    return f"{text} = {values['default_factory']}()"
                return f"{text} = {values['default']}" if "default" in values else text
            case ast.Call():
                return f"{text} = {ast.unparse(default)}"
        # The value counts, and not the name of the constant that holds it.
        return f"{text} = {eval(ast.unparse(default), vars(import_module(module)))!r}"

    def _type(self, annotation, module):
        return ast.unparse(self._expanded(annotation, module))

    def _expanded(self, annotation, module):
        """With internal aliases spelt out, since users depend on what they stand for."""
        writer = self

        class Expand(ast.NodeTransformer):
            def visit_Subscript(self, node):
                is_annotated = ast.unparse(node.value) == "Annotated"
                return self.visit(node.slice.elts[0]) if is_annotated else self.generic_visit(node)

            def visit_Name(self, node):
                found = find(module, node.id)
                if found is None or is_public(found):
                    return node
                if isinstance(found.nodes[0], ast.ClassDef):
                    writer.reached.add(found)
                    return node
                if isinstance(found.nodes[0].value, ast.Call):  # a type variable
                    return node
                return writer._expanded(found.nodes[0].value, found.module)

        return Expand().visit(deepcopy(annotation))
