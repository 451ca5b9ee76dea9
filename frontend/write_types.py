"""Writes types.ts from the server's structs. Run it as `python frontend/write_types.py`."""

import ast
import itertools
import json
import textwrap
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from tb_lr_plugin._server import schema

TARGET = Path(__file__).parent / "src" / "types.ts"
HEADER = """\
// The server's answers, generated from tb_lr_plugin/_server/schema.py. Make changes there, and run
// `python frontend/write_types.py`.
"""
PLAIN = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    type(None): "null",
    object: "unknown",
}


def typescript(module: types.ModuleType = schema) -> str:
    """An interface for each struct of the module, and a type for each alias."""
    source = Path(module.__file__).read_text(encoding="utf-8")
    lines, blocks, aliases = source.splitlines(), [HEADER], {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign):
            name = node.targets[0].id
            alias = getattr(module, name)
            declaration = f"export type {name} = {_type(alias, aliases)};\n"
            blocks.append(_comment(_text_above(node, lines)) + declaration)
            aliases[name] = alias
        elif isinstance(node, ast.ClassDef) and getattr(module, node.name).__struct_fields__:
            blocks.append("".join(_interface(getattr(module, node.name), node, lines, aliases)))
    return "\n".join(blocks)


def _interface(
    struct: type, node: ast.ClassDef, lines: list[str], aliases: dict[str, Any]
) -> Iterator[str]:
    bases = [base.__name__ for base in struct.__bases__ if base.__struct_fields__]
    fields = {field.name: field for field in msgspec.structs.fields(struct)}
    yield _comment(ast.get_docstring(node) or "")
    yield f"export interface {node.name}{' extends ' if bases else ''}{', '.join(bases)} {{\n"
    for member in node.body:
        if isinstance(member, ast.AnnAssign):
            field = fields[member.target.id]
            yield _comment(_text_above(member, lines), "  ")
            yield f"  {field.encode_name}: {_type(field.type, aliases)};\n"
    yield "}\n"


def _type(hint: Any, aliases: dict[str, Any]) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if named := [name for name, alias in aliases.items() if alias == hint]:
        return named[0]
    if origin in (Union, types.UnionType):
        # Python flattens `Alias | None`, so an alias of a union is found by its members.
        for name, alias in aliases.items():
            if get_args(alias) and set(get_args(alias)) < set(arguments):
                rest = [part for part in arguments if part not in get_args(alias)]
                return " | ".join([name, *(_type(part, aliases) for part in rest)])
        return " | ".join(_type(part, aliases) for part in arguments)
    if origin is Literal:
        return " | ".join(map(json.dumps, arguments))
    if origin is list:
        item = _type(arguments[0], aliases)
        return f"({item})[]" if " | " in item else f"{item}[]"
    if origin is dict:
        return f"Record<{_type(arguments[0], aliases)}, {_type(arguments[1], aliases)}>"
    if hint in PLAIN:
        return PLAIN[hint]
    if isinstance(hint, type) and issubclass(hint, msgspec.Struct):
        return hint.__name__
    raise TypeError(f"There is no TypeScript for {hint!r} yet. Add it to {__file__}.")


def _text_above(node: ast.stmt, lines: list[str]) -> str:
    above = (line.strip() for line in reversed(lines[: node.lineno - 1]))
    comments = list(itertools.takewhile(lambda line: line.startswith("#:"), above))
    return " ".join(line.removeprefix("#:") for line in reversed(comments))


def _comment(text: str, indent: str = "") -> str:
    wrapped = textwrap.wrap(" ".join(text.split()), 93 - len(indent))
    if len(wrapped) < 2:
        return "".join(f"{indent}/** {line} */\n" for line in wrapped)
    body = "".join(f"{indent} * {line}\n" for line in wrapped)
    return f"{indent}/**\n{body}{indent} */\n"


if __name__ == "__main__":
    TARGET.write_text(typescript(), encoding="utf-8")
