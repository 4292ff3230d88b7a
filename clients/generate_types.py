"""Writes both libraries' types from a server's OpenAPI description.

Usage: curl -s http://127.0.0.1:7100/openapi.json | python3 clients/generate_types.py [--check]
"""

import json
import sys
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

NOTICE = "Written by clients/generate_types.py. Do not edit it."
SCHEMAS: dict[str, Schema] = json.load(sys.stdin)["components"]["schemas"]
del SCHEMAS["Problem"]
PYTHON = {"integer": "int", "string": "str", "boolean": "bool", "array": "list[{}]", "object": "dict[str, {}]"}
TYPESCRIPT = {
    "integer": "number",
    "string": "string",
    "boolean": "boolean",
    "array": "{}[]",
    "object": "Record<string, {}>",
}


def type_of(schema: Schema, words: dict[str, str]) -> str:
    """Of the ways in which a request may write a value, the libraries offer the first."""
    if "anyOf" in schema:
        return type_of(schema["anyOf"][0], words)
    if "$ref" in schema:
        return str(schema["$ref"]).rsplit("/")[-1]
    kind = "integer" if schema.get("format") in ("int32", "int64") else schema["type"]
    inner = schema.get("items") or schema.get("additionalProperties")
    return words[kind].format(inner and type_of(inner, words))


def declare(name: str, schema: Schema) -> tuple[str, str]:
    """In Python, and in TypeScript."""
    if "enum" in schema:
        values = [json.dumps(value) for value in schema["enum"]]
        return f"{name} = Literal[{', '.join(values)}]", f"export type {name} = {' | '.join(values)};"
    python, typescript = [f"class {name}(TypedDict):"], [f"export interface {name} {{"]
    for field, about in schema["properties"].items():
        is_required, in_python = field in schema.get("required", []), type_of(about, PYTHON)
        python.append(f"    {field}: {in_python if is_required else f'NotRequired[{in_python}]'}")
        typescript.append(f"  {field}{'' if is_required else '?'}: {type_of(about, TYPESCRIPT)};")
    return "\n".join(python if len(python) > 1 else [*python, "    pass"]), "\n".join([*typescript, "}"])


def main() -> None:
    fields = [field for schema in SCHEMAS.values() for field in schema.get("properties", {}).items()]
    integers = json.dumps(sorted({name for name, about in fields if about.get("format") == "int64"}))
    python, typescript = zip(*(declare(name, SCHEMAS[name]) for name in in_order_of_use()), strict=True)
    python_head = f'"""{NOTICE}"""\n\nfrom typing import Literal, NotRequired, TypedDict\n\nINT64_FIELDS = {integers}'
    typescript_head = f"// {NOTICE}\n\nexport const INT64_FIELDS = {integers};"
    for file, text in [
        ("python/src/homeward_client/types.py", "\n\n\n".join([python_head, *python]) + "\n"),
        ("typescript/src/types.ts", "\n\n".join([typescript_head, *typescript]) + "\n"),
    ]:
        path = Path(__file__).parent / file
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date\n\n{__doc__}")


def in_order_of_use() -> list[str]:
    """Python needs each type before those that use it."""
    uses = {name: [used for used in SCHEMAS if f'/{used}"' in json.dumps(schema)] for name, schema in SCHEMAS.items()}
    return list(TopologicalSorter(uses).static_order())


main()
