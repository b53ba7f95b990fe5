"""Usage: generate.py INCLUDE_FOLDER FILE...

Describes the public headers for the binding. A FILE that ends in .c gets the table that
native/table.h declares, and one that ends in .pyi gets the types of the module lathe._capi.
Only names are read here: the C compiler supplies every size, offset and value.
"""

import keyword
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Member:
    """A struct's field or a function's parameter."""

    name: str
    type: str  # as C spells it, with no space after a star
    is_array: bool = False


@dataclass
class Function:
    name: str
    result: str
    parameters: list[Member]


def read_members(declaration: str) -> list[Member]:
    if callback := re.search(r"\(\*(\w+)\)", declaration):
        return [Member(callback[1], "void *")]
    base, *others = re.split(r"\s*,\s*", declaration.strip())
    base, first = re.findall(r"((?:const )?(?:unsigned \w+ |\w+ ))(.*)", base)[0]
    declarators = (re.findall(r"(.*?)(\w+)(\[.*)?$", each)[0] for each in [first, *others])
    return [Member(name, (base + stars).strip(), bool(size)) for stars, name, size in declarators]


def read_parameters(text: str) -> list[Member]:
    text = re.sub(r"\)\([^)]*\)", ")", text)
    found = [] if text == "void" else [read_members(each)[0] for each in text.split(",")]
    return [Member(each.name, f"{each.type} *") if each.is_array else each for each in found]


class Api:
    """The declarations in the headers."""

    def __init__(self, folder: Path) -> None:
        self.headers = sorted(folder.glob("lathe/*.h"))
        text = "".join(header.read_text() for header in self.headers)
        text = re.sub(r"(?s)/\*.*?\*/", "", text)
        text = " ".join(re.sub(r"(?m)^#(.*\\\n)*.*", "", text).split())
        text = re.sub(r"union \{.*?\} \w+;", "", text)

        self.handles = re.findall(r"typedef struct \w+ (\w+);", text)
        self.callbacks = re.findall(r"typedef [\w *]+\(\*(\w+)\)", text)
        self.callbacks += [f"{name} *" for name in re.findall(r"typedef \w+ (\w+)\(", text)]
        self.structs = {
            name: [member for line in body.split(";")[:-1] for member in read_members(line)]
            for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text)
        }
        self.enums = {
            name: re.findall(r"(?:^|,) ?(LATHE_\w+)", body)
            for body, name in re.findall(r"typedef enum \w+ \{(.*?)\} (\w+);", text)
        }
        bodies = ",".join(re.findall(r"enum \{(.*?)\}", text))
        self.constants = re.findall(r"(?:^|,) ?(LATHE_\w+)", bodies)
        self.functions = {
            name: Function(name, result.strip(), read_parameters(parameters.strip()))
            for result, name, parameters in re.findall(
                r"LATHE_API ([^;(]*?)(lathe_\w+)\(([^;]*)\);", text
            )
        }

    def classify(self, spelling: str) -> tuple[str, str]:
        """A type's c_kind, and its name or what it points to."""
        spelling = re.sub(r"^const | ?const$", "", spelling)
        target = spelling.removesuffix("*").strip()
        if spelling in self.callbacks or (target == "void" != spelling):
            return "ADDRESS", "void *"
        if target != spelling:
            kind = "STRING" if target == "char" else "HANDLE" if target in self.handles else ""
            return kind or "POINTER", target
        for kind, names in (
            ("VOID", ["void"]),
            ("STATUS", ["lathe_status"]),
            ("BOOL", ["bool"]),
            ("FLOAT", ["float", "double"]),
            ("ENUM", list(self.enums)),
            ("STRUCT", list(self.structs)),
        ):
            if spelling in names:
                return kind, spelling
        return "INTEGER", spelling

    def outputs(self, function: Function) -> list[Member]:
        """The last parameters, if they point to something that the function may write."""
        found: list[Member] = []
        for parameter in reversed(function.parameters):
            constant = re.fullmatch(r"const \w+ \*|.*const \*", parameter.type)
            if constant or self.classify(parameter.type)[0] != "POINTER":
                break
            found.insert(0, parameter)
        return found

    def choices(self, enum: str) -> dict[str, str]:
        """Each constant with its name in Python: LATHE_ACTIVATION_SILU is "silu"."""
        constants = self.enums[enum]
        prefix = os.path.commonprefix(constants).rpartition("_")[0]
        return {constant: constant[len(prefix) + 1 :].lower() for constant in constants}


def class_name(struct: str) -> str:
    return struct.removeprefix("lathe_").title().replace("_", "")


class Table:
    """Writes the C file. A type is defined where it is first needed."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.lines = ['#include "table.h"', *(f"#include <lathe/{h.name}>" for h in api.headers)]
        self.types: dict[tuple[str, str], str] = {}

    def members(self, rows: list[str]) -> str:
        items = "".join(f"\n    {{{row}}}," for row in rows)
        return f".members = (const c_member[]){{{items} {{0}}}}, .count = {len(rows)}"

    def field(self, struct: str, member: Member) -> str:
        size = f"sizeof((({struct} *)0)->{member.name})" if member.is_array else "0"
        offset = f"offsetof({struct}, {member.name})"
        return f'"{member.name}", {self.type(member.type)}, {offset}, {size}'

    def details(self, kind: str, name: str) -> str:
        if kind == "POINTER":
            return f".target = {self.type(name)}"
        if kind == "INTEGER":
            return f".is_signed = ({name})-1 < 1"
        if kind == "ENUM":
            choices = self.api.choices(name).items()
            return self.members([f'"{ours}", NULL, {theirs}, 0' for theirs, ours in choices])
        if kind == "STRUCT":
            return self.members([self.field(name, each) for each in self.api.structs[name]])
        verbs = [verb for verb in ("retain", "release") if f"{name}_{verb}" in self.api.functions]
        return ", ".join(f".{verb} = call_{name}_{verb}" for verb in verbs if kind == "HANDLE")

    def type(self, spelling: str) -> str:
        key = kind, name = self.api.classify(spelling)
        if key not in self.types:
            details = self.details(kind, name)
            size = "0" if kind == "VOID" else f"sizeof({spelling})"
            label = class_name(name) if kind in ("HANDLE", "STRUCT") else name
            symbol = f"type_{len(self.types)}"
            self.types[key] = f"&{symbol}"
            self.lines.append(
                f'static const c_type {symbol} = {{.kind = C_{kind}, .name = "{label}", '
                f".size = {size}, {details}}};"
            )
        return self.types[key]

    def thunk(self, function: Function) -> str:
        values = (f"*({each.type} *)args[{i}]" for i, each in enumerate(function.parameters))
        store = "" if function.result == "void" else f"*({function.result} *)result = "
        return (
            f"static void call_{function.name}(void *result, void *const *args) {{\n"
            f"    (void)result, (void)args;\n    {store}{function.name}({', '.join(values)});\n}}"
        )

    def entry(self, function: Function) -> str:
        rows = [f'"{each.name}", {self.type(each.type)}, 0, 0' for each in function.parameters]
        return (
            f'{{"{function.name}", call_{function.name}, {self.type(function.result)}, '
            f"{len(self.api.outputs(function))}, {self.members(rows)}}},"
        )

    def write(self) -> list[str]:
        functions = self.api.functions.values()
        self.lines += map(self.thunk, functions)
        entries = [self.entry(function) for function in functions]
        named = [*self.api.structs, *(f"{name} *" for name in self.api.handles)]
        types = ", ".join(map(self.type, named))
        constants = (f'{{"{name}", NULL, {name}, 0}},' for name in self.api.constants)
        return [
            *self.lines,
            *("const c_function c_functions[] = {", *entries, "{0}};"),
            f"const c_type *const c_types[] = {{{types}, NULL}};",
            *("const c_member c_constants[] = {", *constants, "{0}};"),
        ]


def annotation(api: Api, spelling: str) -> str:
    """What a value becomes in Python."""
    kind, name = api.classify(spelling)
    plain = {"BOOL": "bool", "FLOAT": "float", "HANDLE": "Handle", "ENUM": "str", "STRING": "str"}
    return class_name(name) if kind == "STRUCT" else plain.get(kind, "int")


def stub(api: Api) -> Iterator[str]:
    yield "from lathe._native import Handle"
    yield from (f"{name.removeprefix('LATHE_')}: int" for name in api.constants)
    for name, members in api.structs.items():
        yield f"class {class_name(name)}:"
        for member in members:
            if member.name != "struct_size" and not keyword.iskeyword(member.name):
                one = annotation(api, member.type)
                yield f"    {member.name}: {f'tuple[{one}, ...]' if member.is_array else one}"
    for function in api.functions.values():
        outputs = api.outputs(function)
        inputs = [f"{each.name}_: object" for each in function.parameters if each not in outputs]
        inputs += [f"{each.name}_: object = ..." for each in outputs]
        results = [annotation(api, api.classify(each.type)[1]) for each in outputs]
        if function.result not in ("void", "lathe_status"):
            results.insert(0, annotation(api, function.result))
        result = f"tuple[{', '.join(results)}]" if results[1:] else "".join(results) or "None"
        yield f"def {function.name.removeprefix('lathe_')}({', '.join(inputs)}) -> {result}: ..."


if __name__ == "__main__":
    declared = Api(Path(sys.argv[1]))
    for path in map(Path, sys.argv[2:]):
        lines = Table(declared).write() if path.suffix == ".c" else stub(declared)
        path.write_text("".join(f"{line}\n" for line in lines))
